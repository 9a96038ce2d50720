"""What every source of image files has in common: its options, and dividing the images into splits."""

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainkit.data.augment import Augment
from trainkit.data.bundle import Data, Source
from trainkit.data.files.pixel_options import PixelOptions
from trainkit.data.files.pixel_range import Extents, seen_in
from trainkit.data.holdout import Holdout
from trainkit.data.info import DataInfo
from trainkit.data.inputs.images import Images
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices, checksum
from trainkit.data.stable_holdout import choose_by_content
from trainkit.foundations import terminal
from trainkit.foundations.arguments import BelowOne, Count, Fraction, Positive, PositiveInt
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.group import Group

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_ENOUGH_FOR_AN_EVEN_SPLIT = 50


class Side(IntEnum):
    """A split as a number, of which millions take little room."""

    NONE = 0
    TRAIN = 1
    VAL = 2
    TEST = 3

    @staticmethod
    def of(split: str | None) -> "Side":
        return Side[split.upper()] if split else Side.NONE


@dataclass(frozen=True)
class ClassesOfFiles:
    names: list[str]
    memberships: Indices
    """A row of (file, class) for each class that a file has."""
    strata: Indices
    """For each file, one number that stands for its rarest class."""


@dataclass(frozen=True)
class Undivided:
    """What decides each file's split."""

    given: NDArray[np.int8]
    """The `Side` that it came with."""
    is_readable: NDArray[np.bool_]
    checksums: NDArray[np.int64]
    classes: Callable[[], ClassesOfFiles]
    """Asked only where files are held out, since it is large."""
    groups: Sequence[str] = ()


@dataclass(kw_only=True)
class ImageSource(PixelOptions, Source):
    """
    Args:
        val_fraction: Share of the images that is held out when there is no validation split; 0 for none.
        split_seed: Chooses those images. It is apart from `seed`, so that runs compare.
        split_by: With `content`, an image keeps its side when files are added, removed or moved, and copies
            stay together. `position` takes exactly the same share of each class, but any change redraws it.
        fold: With `folds`, which one to validate on, from 0.
        folds: Cut the training and validation images together into this many folds.
        verbatim_labels: Take folder names, labels and mask values as they are written, even where
            they do not look like classes.
        mean: Of each channel, for values from 0 to 1. By default, the pretrained weights' or ImageNet's.
        std: Likewise.
        flip: Mirror half of the training images, left to right.
        vertical_flip: Likewise, top to bottom.
        color_jitter: Scale brightness, contrast and saturation by 1 ± this.
        erase: Probability of blanking a random box.
        transforms: torchvision v2 transforms, as `_target_`s, for each uint8 training crop.
        skip_unreadable: Leave out files that cannot be decoded, instead of stopping.
        cache_dir: Where the cache is. By default $TRAINKIT_CACHE, or ~/.cache/trainkit.
        cache_limit_gb: The most that it may take, for all data sets together.
    """

    expected_input: Mapping[str, Any] | None = None
    known: DataInfo | None = None

    val_fraction: BelowOne = 0.2
    split_seed: Count = 0
    split_by: Literal["content", "position"] = "content"
    fold: Count | None = None
    folds: PositiveInt | None = None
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
        return self.known.preprocessing if self.known else None

    def load_on(self, group: Group) -> Data:
        self._group = group
        try:
            return self.load()
        finally:
            del self._group

    def check_options(self) -> None:
        self._holdout = Holdout(self.val_fraction, self.split_seed, self.fold, self.folds)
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

    def divide(self, images: Undivided) -> tuple[dict[str, Indices], str]:
        """The files of each split, and the fingerprint of the whole set."""
        fingerprint = checksum(np.sort(images.checksums[images.is_readable]))
        sides = np.where(images.given == Side.NONE, Side.TRAIN, images.given).astype(np.int8)
        sides[~images.is_readable] = Side.NONE
        if self.known and self.known.fingerprint != fingerprint and (images.given == Side.NONE).all():
            terminal.warn(
                f"These files differ from the run's and have no splits, so all {images.is_readable.sum():,} are "
                "evaluated. If the model was trained on some of them, the scores are too high."
            )
            sides[images.is_readable] = Side.VAL
        elif self.folds or Side.VAL not in sides:
            is_pooled = images.is_readable & (sides != Side.TEST)
            if is_pooled.any():
                sides[is_pooled] = np.where(self._held_out(images, is_pooled), Side.VAL, Side.TRAIN)
        used = (side for side in (Side.TRAIN, Side.VAL, Side.TEST) if side in sides)
        return {side.name.lower(): np.flatnonzero(sides == side) for side in used}, fingerprint

    def judge_problems(self, problems: Sequence[str], root: object, leaves_none: bool) -> None:
        """Stops at the files that cannot be used, or says that they are skipped."""
        lines = "".join(f"\n  {problem}" for problem in problems[:10]) + "\n  …" * (len(problems) > 10)
        if problems and (not self.skip_unreadable or leaves_none):
            raise UsageError(
                f"{len(problems)} file(s) in {root} cannot be used:{lines}\n"
                "Repair or remove them, or set data.skip_unreadable=true."
            )
        if problems:
            terminal.warn(f"Skipping {len(problems)} unreadable file(s):{lines}")

    def with_input(self, data: Data, extents: Extents, has_val: bool) -> Data:
        assert data.info.preprocessing is not None
        data.input = Images(data.info.preprocessing, data.info.input_shape, self.max_pixels, seen_in(extents))
        data.info = dataclasses.replace(data.info, has_own_val=has_val and not self.folds)
        return data

    def _held_out(self, images: Undivided, is_pooled: NDArray[np.bool_]) -> NDArray[np.bool_]:
        classes = images.classes()
        groups = list(itertools.compress(images.groups, is_pooled))
        if self.split_by == "position":
            return self._holdout.choose(classes.strata[is_pooled], np.array(groups) if groups else None)
        memberships = classes.memberships
        if not is_pooled.all():
            memberships = memberships[is_pooled[memberships[:, 0]]]
            memberships[:, 0] = np.cumsum(is_pooled)[memberships[:, 0]] - 1
        held = choose_by_content(self._holdout, images.checksums[is_pooled], memberships, groups)
        if not self.known and (self.folds or self.val_fraction):
            files, numbers = memberships.T
            unvalidated = np.setdiff1d(np.flatnonzero(np.bincount(numbers)), numbers[held[files]])
            absent = [classes.names[number] for number in unvalidated]
            _point_out_uneven_split(held, 1 / self.folds if self.folds else self.val_fraction, absent)
        return held


def _point_out_uneven_split(held: NDArray[np.bool_], wanted_share: float, absent_classes: list[str]) -> None:
    fix = "Another data.split_seed, or data.split_by=position, gives another split."
    if not held.any():
        terminal.warn("Nothing is held out for validation, as no class has an image or a group to spare.")
    elif len(held) >= _ENOUGH_FOR_AN_EVEN_SPLIT and not wanted_share / 3 <= held.mean() <= wanted_share * 2:
        terminal.warn(f"{held.mean():.0%} of the images are held out, where {wanted_share:.0%} were asked for. {fix}")
    elif absent_classes:
        terminal.say(f"No validation image is of the class {listing(absent_classes)}. {fix}")
