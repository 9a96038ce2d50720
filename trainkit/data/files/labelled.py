"""Images with one or several labels each, however they were listed."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainkit.data.bundle import Data
from trainkit.data.files.framing import Framing, Size, as_size
from trainkit.data.files.image_source import ClassesOfFiles, ImageSource, Undivided
from trainkit.data.files.label_checks import check_classes
from trainkit.data.files.listing import Listing
from trainkit.data.files.scanning import composed
from trainkit.data.files.source import FileSource, undivided
from trainkit.data.files.stored_split import RandomCrops, WholeImages
from trainkit.data.image.store import ImageStore, Store
from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Must, PositiveInt, Range
from trainkit.foundations.errors import UsageError, listing, nearest

_HEADROOM = 1.25  # so that a random crop is seldom enlarged much


@dataclass(kw_only=True)
class LabelledSource(ImageSource):
    """
    Args:
        classes: The class names, in order. By default, those of the training images, sorted.
        image_size: Side, or height and width, of the model's input. By default, the pretrained weights' or 224.
        train_size: Shorter side of the training crops, where it differs. Random crops magnify what they show,
            so smaller ones match evaluation as well at half the cost: `auto` takes 5/7 of an
            image_size above 160, unless the model has a fixed input size.
        crop_fraction: Evaluation crops this share of the shorter side from the centre.
            By default, the pretrained weights' or 0.875.
        crop_area: A training crop covers between these shares of the image.
        crop_aspect: Its width over its height is between these.
        resolution: Larger images are first reduced to this shorter side. `auto` is a quarter above
            the input size; null keeps every pixel.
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
        framing = Framing.of_trained(stored) if stored else Framing.of_pretrained(self.expected_input or {})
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

    def class_names(self, trained: Sequence[str], multi_label: bool, root: object) -> list[str]:
        """`trained` has the labels of the images that may train, in order."""
        if self.known and self.known.classes:
            return self.known.classes
        classes = [composed(str(name)) for name in self.classes or trained]
        if len(set(classes)) < len(classes):
            raise UsageError("data.classes names a class twice.")
        if len(classes) < (1 if multi_label else 2):
            raise UsageError(
                f"The training images in {root} have {len(classes)} class(es): {listing(classes) or 'none'}. "
                "Training needs at least two. Is data.root the right folder?"
            )
        return classes

    def may_train(self, split: str | None) -> bool:
        return split in ("train", None) or (split == "val" and bool(self.folds))

    def checks_labels(self) -> bool:
        return not (self.verbatim_labels or self.classes or self.known)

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
            counts = splits["train"].class_counts(len(classes))
            if classes and 0 in counts and not self.known:
                absent = (name for name, count in zip(classes, counts, strict=True) if not count)
                terminal.warn(f"No training image is of the class {listing(absent)}.")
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
        if self.checks_labels():
            check_classes(found.images, found.labels, found.multi_label)

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        classes, targets = [], np.zeros(len(found.images), np.int64)
        if found.has_classes:
            labelled = zip(found.labels, found.splits, strict=True)
            trained = {name for labels, split in labelled if self.may_train(split) for name in labels}
            classes = self.class_names(sorted(trained), found.multi_label, found.root)
            targets = encode(found.labels, found.images.__getitem__, classes, found.multi_label)
        return self.labelled_data(
            store, undivided(found, store, readable, classes_of(classes, targets)), classes, targets
        )


def encode(
    labels: Sequence[Sequence[str]], image_name: Callable[[int], str], classes: list[str], multi_label: bool
) -> NDArray[Any]:
    """A class number for each image, or a row of flags."""
    numbers = {name: number for number, name in enumerate(classes)}
    for image, names in enumerate(labels):
        for name in names:
            if name not in numbers:
                guess = f" Did you mean {match!r}?" if (match := nearest(name, classes)) else ""
                raise UsageError(
                    f"{image_name(image)} is of the class {name!r}, which is not among the training classes "
                    f"({listing(classes)}).{guess} Rename or remove it."
                )
    if not multi_label:
        return np.array([numbers[names[0]] for names in labels], np.int64)
    targets = np.zeros((len(labels), len(classes)), bool)
    for row, names in zip(targets, labels, strict=True):
        row[[numbers[name] for name in names]] = True
    return targets


def classes_of(classes: list[str], targets: NDArray[Any]) -> ClassesOfFiles:
    return ClassesOfFiles(classes or ["unlabelled"], _memberships(targets), _strata(targets))


def _memberships(targets: NDArray[Any]) -> Indices:
    return np.stack([np.arange(len(targets)), targets], 1) if targets.ndim == 1 else np.argwhere(targets)


def _strata(targets: NDArray[Any]) -> Indices:
    """An image with several labels is stratified by its rarest."""
    if targets.ndim == 1:
        return targets
    by_rarity = np.argsort(targets.sum(0), kind="stable")
    return np.where(targets.any(1), targets[:, by_rarity].argmax(1), targets.shape[1])
