"""What folders, label tables and masks have in common."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainkit.data.augment import Augment
from trainkit.data.bundle import Data, Source
from trainkit.data.files import cache as caching
from trainkit.data.files import copies
from trainkit.data.files.listing import Listing
from trainkit.data.files.node import Node
from trainkit.data.files.packed import PackedStrings
from trainkit.data.files.pixel_options import PixelOptions
from trainkit.data.files.pixel_range import seen_in
from trainkit.data.files.store import ImageFiles, Store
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


@dataclass(frozen=True)
class ClassesOfFiles:
    names: list[str]
    memberships: Indices
    """A row of (file, class) for each class that a file has."""
    strata: Indices
    """For each file, one number that stands for its rarest class."""


@dataclass(kw_only=True)
class FileSource(PixelOptions, Source):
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
        cache: Keep the decoded images on disk. It changes the speed, not the results.
        cache_dir: Where. By default $TRAINKIT_CACHE, or ~/.cache/trainkit.
        cache_limit_gb: A larger set is decoded each epoch, as is one above half of the free disk.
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
    cache: bool = True
    cache_dir: str | None = None
    cache_limit_gb: Positive = 32.0

    _group = Group()
    """The ranks that load together. A script may well call `load` on only one rank of several."""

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

    def load(self) -> Data:
        self._holdout = Holdout(self.val_fraction, self.split_seed, self.fold, self.folds)
        if not all(map(callable, self.transforms)):
            raise UsageError("data.transforms: write each as {_target_: torchvision.transforms.v2.NAME}.")
        node = Node(self._group, Path(getattr(self, "root", "")).expanduser())
        found = copies.agreed_listing(node, self._checked_listing)
        masks = PackedStrings(found.masks) if found.masks else None
        self._channels = self.count_channels((found.root / name for name in found.images), self.trained)
        measures_range = self.pixel_range == "auto" and not self.trained
        images = PackedStrings(found.images)
        files = ImageFiles(found.root, images, masks, self.preprocessing(), self.max_pixels, self.heic, measures_range)
        folder = Path(self.cache_dir).expanduser() if self.cache_dir else caching.default_folder()
        identity = type(self).__name__, getattr(self, "labels", None)
        store = caching.open_store(files, identity, folder, self.cache * self.cache_limit_gb * 1e9, node)
        copies.refuse_other_contents(node, store)
        readable = self._readable(store)
        self.report_pixels(store, self.trained)
        data = self.assemble(found, store, readable)
        assert data.info.preprocessing is not None
        seen = seen_in(store.survey.readable_extents())
        data.input = Images(data.info.preprocessing, data.info.input_shape, self.max_pixels, seen)
        data.info = dataclasses.replace(data.info, has_own_val="val" in found.splits and not self.folds)
        return data

    @abstractmethod
    def list_files(self) -> Listing: ...

    def check_listing(self, found: Listing) -> None:
        """Mistakes that show in the names alone are found here, before anything is decoded."""

    @abstractmethod
    def preprocessing(self) -> Preprocessing: ...

    @abstractmethod
    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data: ...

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

    def divide(
        self, found: Listing, store: Store, readable: Indices, classes: ClassesOfFiles
    ) -> tuple[dict[str, Indices], str]:
        """The files of each split, and the fingerprint of the whole set."""
        fingerprint = checksum(np.sort(store.survey.checksums[readable, 0]))
        names: NDArray[Any] = np.array([split or "train" for split in found.splits], "U5")[readable]
        if self.known and self.known.fingerprint != fingerprint and not any(found.splits):
            terminal.warn(
                f"These files differ from the run's and have no splits, so all {len(readable):,} are evaluated. "
                "If the model was trained on some of them, the scores are too high."
            )
            names[:] = "val"
        elif self.folds or "val" not in names:
            pool = np.flatnonzero(names != "test")
            if len(pool):
                names[pool] = np.where(self._held_out(found, store, readable[pool], classes), "val", "train")
        return {name: readable[names == name] for name in ("train", "val", "test") if name in names}, fingerprint

    def _checked_listing(self) -> Listing:
        found = self.list_files()
        self.check_listing(found)
        return found

    def _held_out(self, found: Listing, store: Store, pool: Indices, classes: ClassesOfFiles) -> NDArray[np.bool_]:
        groups = [found.groups[file] for file in pool] if found.groups else []
        if self.split_by == "position":
            return self._holdout.choose(classes.strata[pool], np.array(groups) if groups else None)
        memberships = classes.memberships[np.isin(classes.memberships[:, 0], pool)]
        memberships[:, 0] = np.searchsorted(pool, memberships[:, 0])
        held = choose_by_content(self._holdout, store.survey.checksums[pool, 0], memberships, groups)
        if not self.known and (self.folds or self.val_fraction):
            validated = set(memberships[held[memberships[:, 0]], 1].tolist())
            absent = [classes.names[number] for number in np.unique(memberships[:, 1]) if number not in validated]
            _point_out_uneven_split(held, 1 / self.folds if self.folds else self.val_fraction, absent)
        return held

    def _readable(self, store: Store) -> Indices:
        problems = store.survey.problems
        lines = "".join(f"\n  {problem}" for problem in list(problems.values())[:10]) + "\n  …" * (len(problems) > 10)
        if problems and (not self.skip_unreadable or len(problems) == len(store.files.images)):
            raise UsageError(
                f"{len(problems)} file(s) in {store.files.root} cannot be used:{lines}\n"
                "Repair or remove them, or set data.skip_unreadable=true."
            )
        if problems:
            terminal.warn(f"Skipping {len(problems)} unreadable file(s):{lines}")
        return np.setdiff1d(np.arange(len(store.files.images)), list(problems)).astype(np.int64)


def _point_out_uneven_split(held: NDArray[np.bool_], wanted_share: float, absent_classes: list[str]) -> None:
    fix = "Another data.split_seed, or data.split_by=position, gives another split."
    if not held.any():
        terminal.warn("Nothing is held out for validation, as no class has an image or a group to spare.")
    elif len(held) >= _ENOUGH_FOR_AN_EVEN_SPLIT and not wanted_share / 3 <= held.mean() <= wanted_share * 2:
        terminal.warn(f"{held.mean():.0%} of the images are held out, where {wanted_share:.0%} were asked for. {fix}")
    elif absent_classes:
        terminal.say(f"No validation image is of the class {listing(absent_classes)}. {fix}")
