"""What every source of image files has in common: its options."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainkit.data.augment import Augment
from trainkit.data.bundle import Data, Source
from trainkit.data.division import Division
from trainkit.data.image.pixel_options import PixelOptions
from trainkit.data.image.pixel_range import Extents, seen_in
from trainkit.data.info import DataInfo
from trainkit.data.inputs.images import Images
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.scanning import judge_files
from trainkit.foundations.arguments import Fraction, Positive
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclass(kw_only=True)
class ImageSource(PixelOptions, Division, Source):
    """
    Args:
        verbatim_labels: Take labels as they are written, even if they look like misspellings, missing values or split
            names.
        mean: The mean of each channel, for values from 0 to 1. By default, the pretrained weights' or ImageNet's.
        std: The standard deviation of each channel. By default, the pretrained weights' or ImageNet's.
        flip: Mirror half of the training images, left to right.
        vertical_flip: Mirror half of the training images, top to bottom.
        color_jitter: Scale brightness, contrast and saturation by 1 ± this.
        erase: The probability of random erasing, which blanks a box in the image.
        transforms: A list of torchvision v2 transforms, as `_target_`s. They run on each uint8 training crop, and must
            keep its size.
        skip_unreadable: Leave out files that cannot be used, instead of stopping.
        cache_dir: The cache folder. By default $TRAINKIT_CACHE, or ~/.cache/trainkit.
        cache_limit_gb: The size limit of the whole cache. It never takes more than half of the free disk.
    """

    expected_input: Mapping[str, Any] | None = None
    continued: DataInfo | None = None

    verbatim_labels: bool = False
    mean: Sequence[float] | None = None
    std: Sequence[Positive] | None = None
    flip: bool = True
    vertical_flip: bool = False
    color_jitter: Fraction = 0.0
    erase: Fraction = 0.0
    transforms: Sequence[Any] = ()
    skip_unreadable: bool = False
    cache_dir: str | None = None
    cache_limit_gb: Positive = 32.0

    _group = Group()
    """The ranks that load together. A script may well call `load` on only one rank of several."""
    _channels = 3
    """Of the files, which `load` counts."""

    @property
    def trained(self) -> Preprocessing | None:
        """That of the model which is being evaluated, if one is."""
        return self.saved_info.preprocessing if self.saved_info else None

    def load_on(self, group: Group) -> Data:
        self._group = group
        try:
            return self.load()
        finally:
            del self._group

    def check_options(self) -> None:
        self.holdout()
        if not all(map(callable, self.transforms)):
            raise UsageError("data.transforms: write each as {_target_: torchvision.transforms.v2.NAME}.")

    @abstractmethod
    def preprocessing(self) -> Preprocessing: ...

    def defaults(self) -> dict[str, Any]:
        """What a trained or pretrained model expects of its input."""
        stored = self.trained
        if stored is None:
            return {**_IMAGENET, "channels": self._channels, **(self.expected_input or {})}
        return vars(stored)

    def normalisation(self) -> Preprocessing:
        """Without the geometry."""
        defaults = self.defaults()
        channels, values = defaults["channels"], []
        for key, given in ("mean", self.mean), ("std", self.std):
            if given is not None and len(given) != channels:
                raise UsageError(f"data.{key} must have {channels} number(s), one for each channel.")
            chosen = tuple(map(float, given or defaults[key]))
            values.append(chosen if len(chosen) == channels else (sum(chosen) / len(chosen),) * channels)
        return Preprocessing(
            channels,
            values[0],
            values[1],
            interpolation=defaults.get("interpolation", "bilinear"),
            pixel_range=self.chosen_range(self.trained),
            bands=self.chosen_bands(self.trained),
        )

    def augment(self) -> Augment:
        return Augment(0, self.flip, self.vertical_flip, self.color_jitter, self.erase)

    def judge_problems(self, problems: Sequence[str], root: object, leaves_none: bool) -> None:
        judge_files(problems, root, self.skip_unreadable and not leaves_none)

    def with_input(self, data: Data, extents: Extents, has_val: bool) -> Data:
        assert data.info.preprocessing is not None
        data.input = Images(data.info.preprocessing, data.info.input_shape, self.max_pixels, seen_in(extents))
        data.info = dataclasses.replace(data.info, has_own_val=has_val and not self.folds)
        data.groups = self.groups
        return data
