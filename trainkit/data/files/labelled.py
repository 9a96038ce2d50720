"""Images with one or several labels each, however they were listed."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainkit.data.bundle import Data
from trainkit.data.columns.class_label import ClassLabel
from trainkit.data.division import Undivided
from trainkit.data.files.image_source import ImageSource
from trainkit.data.files.source import FileSource
from trainkit.data.image.framing import Framing, Size, as_size
from trainkit.data.image.splits import RandomCrops, WholeImages
from trainkit.data.image.store import ImageStore, Store
from trainkit.data.info import DataInfo
from trainkit.data.labels import Encoded, LabelEncoder, Labels, point_out_untrained
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.listing import Listing
from trainkit.data.split import Flags, Indices
from trainkit.data.splits import TRAIN, VAL, Membership
from trainkit.foundations.arguments import Must, PositiveInt, Range
from trainkit.foundations.errors import UsageError

_HEADROOM = 1.25  # so that a random crop is seldom enlarged much


@dataclass(kw_only=True)
class LabelledSource(ImageSource):
    """
    Args:
        classes: The class names, in order. By default, those of the training images, sorted.
        image_size: The model's input size, as a side or as [height, width]. By default, the pretrained weights' or 224.
        train_size: The shorter side of the training crops, if it should differ. Random crops magnify what they show, so
            smaller ones match evaluation just as well at half the cost. `auto` takes 5/7 of an image_size above 160,
            unless the model has a fixed input size.
        crop_fraction: Evaluation crops this share of the shorter side from the centre. By default, the pretrained
            weights' or 0.875.
        crop_area: The smallest and largest share of the image that a training crop covers.
        crop_aspect: The smallest and largest ratio of a training crop's width to its height.
        resolution: Larger images are first reduced to this shorter side. `auto` is a quarter above the input size; null
            keeps every pixel.
    """

    classes: Sequence[str | float] | None = None
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    train_size: PositiveInt | Literal["auto"] | None = None
    crop_fraction: Annotated[float, Must("a number above 0, at most 1", lambda x: 0 < x <= 1)] | None = None
    crop_area: Range = (0.35, 1.0)
    crop_aspect: Range = (0.75, 1.3333)
    resolution: PositiveInt | Literal["auto"] | None = "auto"

    def preprocessing(self) -> Preprocessing:
        stored = self.trained
        if stored and stored.resize is None and not self.image_size:
            return stored  # a model from another source, which stretches its inputs
        # A run that continues keeps the framing that it began with, whatever is published now.
        begun = self.continued.preprocessing if self.continued and self.expected_input else None
        earlier = stored or (begun if begun and begun.resize else None)
        framing = Framing.of_trained(earlier) if earlier else Framing.of_pretrained(self.expected_input or {})
        size = as_size(self.image_size or framing.size)
        resize = framing.resize_for(size, self.crop_fraction)
        if self.resolution != "auto":
            resolution = self.resolution
        elif stored and stored.resize == resize:
            resolution = stored.resolution
        else:
            resolution = max(*as_size(resize), round(_HEADROOM * max(self._train_size(size))))
        return dataclasses.replace(
            self.normalisation(), size=size, resize=resize, crop_mode=framing.mode, resolution=resolution
        )

    def encode(
        self,
        labels: Labels,
        is_usable: Flags,
        given: NDArray[np.int8],
        place: Callable[[int], str],
        declared: Sequence[str],
    ) -> Encoded:
        """`given` has the split that each sample came with."""
        encoder = LabelEncoder(
            self.label_type(), self.classes, self.saved_info, self.continued, place, "images", declared
        )
        return encoder.encode(labels, is_usable, given <= (VAL if self.folds else TRAIN))

    def label_type(self) -> ClassLabel:
        return ClassLabel(multi_label=False, verbatim=self.verbatim_labels)

    def labelled_data(self, store: ImageStore, images: Undivided, classes: list[str], targets: NDArray[Any]) -> Data:
        files, fingerprint = self.divide(images)
        preprocessing = store.preprocessing
        assert preprocessing.size is not None
        splits: dict[str, Any] = {name: WholeImages(store, chosen, targets) for name, chosen in files.items()}
        if "train" in files:
            size = self._train_size(preprocessing.size)
            splits["train"] = RandomCrops(
                store,
                files["train"],
                targets,
                size,
                self.crop_area,
                self.crop_aspect,
                self.transforms,
                self.augment(),
            )
            if classes and not self.saved_info:
                point_out_untrained(classes, splits["train"].class_counts(len(classes)))
        shape = (preprocessing.channels, *preprocessing.size)
        info = DataInfo(classes or None, None, targets.ndim > 1, shape, preprocessing, fingerprint=fingerprint)
        return Data(splits.get("train"), splits.get("val"), splits.get("test"), info=info)

    def _train_size(self, size: Size) -> Size:
        scale = self._shorter_train_side(min(size)) / min(size)
        return round(size[0] * scale), round(size[1] * scale)

    def _shorter_train_side(self, size: int) -> int:
        if self.train_size != "auto":
            return self.train_size or size
        takes_any_size = (self.expected_input or {}).get("takes_any_size", False)
        return max(160, 16 * round(size * 5 / 7 / 16)) if takes_any_size and size > 160 else size


@dataclass(kw_only=True)
class LabelledImages(LabelledSource, FileSource):
    def check_listing(self, found: Listing) -> None:
        self._classes: list[str] = []
        self._targets = np.zeros(len(found.table), np.int64)
        if "label" in found.table:
            labels = Labels.of(found.table["label"])
            if None in labels.distinct:
                raise UsageError(
                    f"{found.place(labels.numbers.tolist().index(labels.distinct.index(None)))} has no label."
                )
            everything = np.ones(len(found.table), bool)
            self._classes, targets = self.encode(labels, everything, found.given, found.place, found.declared_classes)
            self._targets = targets[labels.numbers]

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        images = self.undivided(found, store, readable, Membership.of(self._classes, self._targets))
        return self.labelled_data(store, images, self._classes, self._targets)
