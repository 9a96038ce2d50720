import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.files import mask_classes
from trainkit.data.files.mask_classes import ClassValues, MaskValues
from trainkit.data.files.scanning import Scanner, composed, existing_folder
from trainkit.data.files.source import ClassesOfFiles, FileSource, Listing
from trainkit.data.files.store import Store
from trainkit.data.files.stored_split import RandomMaskCrops, WholeMasks
from trainkit.data.info import IGNORED, DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt, Range
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.text_files import read_text


@dataclass(kw_only=True)
class Masks(FileSource):
    """Folders `images` and `masks` whose files pair by name, for segmentation.

    Split folders may be above or below those two. The values in the masks become the classes, in order.

    Args:
        root: The folder.
        classes: Names for the values. By default, the lines of classes.txt in `root`.
        ignore_index: A mask value, or several, whose pixels count for nothing.
        values: Maps each value, range (1-255) or colour ('#ff0000') to a class, or to null to ignore it.
        image_size: Side, or height and width, of the training crops; less if most images are smaller.
        scale: A training crop is zoomed by a factor between these.
        resolution: Larger images are reduced to this shorter side; null keeps every pixel.
            Scores are always taken at the mask's own size.
        pad_multiple: Pad the model's input to sides that are a multiple of this. By default, what the model states.
    """

    root: str
    classes: Sequence[str] | None = None
    ignore_index: int | str | Sequence[int | str] | None = None
    values: Mapping[Any, Any] | None = None
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] = 256
    scale: Range = (0.7, 1.4)
    resolution: PositiveInt | None = 384
    pad_multiple: PositiveInt | None = None

    def list_files(self) -> Listing:
        scanner, found = Scanner(self.heic), Listing(existing_folder(self.root, "data.root"))
        for split, images, masks in _paired_folders(scanner, found.root):
            for image, mask in _pair(scanner, images, masks):
                found.images.append(f"{images.relative_to(found.root)}/{image}")
                found.masks.append(f"{masks.relative_to(found.root)}/{mask}")
                found.splits.append(split)
        scanner.report()
        if not found.images:
            raise UsageError(f"data.root: {found.root} has no images with masks, such as images/1.jpg and masks/1.png.")
        return found

    def preprocessing(self) -> Preprocessing:
        pad_multiple = self.pad_multiple or self.defaults().get("pad_multiple")
        return dataclasses.replace(
            self.normalisation(), resolution=self.resolution, interpolation="bilinear", pad_multiple=pad_multiple
        )

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        values = MaskValues.found_in(store.survey, self.known.mask_mode if self.known else None)
        owners, _, colors, _ = store.survey.mask_entries.T
        classes, ignored = self._classes(found, values, owners)
        numbers = {value: number for number, members in enumerate(classes.values()) for value in members}
        numbers |= dict.fromkeys(ignored, IGNORED)
        for value, owner in zip(values.of_entry.tolist(), owners.tolist(), strict=True):
            if value not in numbers:
                raise UsageError(
                    f"{found.masks[owner]} has the value {values.show(value)}, which is none of the training classes "
                    f"({_describe(classes, values)}). Map it with data.values, or ignore it with data.ignore_index."
                )
        if len(classes) < 2:
            raise UsageError(
                f"The masks have only the class {_describe(classes, values) or '(none)'}. Training needs two."
            )
        left_out = f"; ignored: {listing(map(values.show, sorted(ignored)))}" if ignored else ""
        terminal.say(f"Mask values ({values.mode}): {_describe(classes, values)}{left_out}")

        of_entry = np.array([numbers[value] for value in values.of_entry.tolist()], np.int16)
        memberships = np.stack([owners, of_entry], 1)[of_entry >= 0]
        of_files = ClassesOfFiles(list(classes), memberships, _rarest_class(owners, of_entry, len(found.images)))
        files, fingerprint = self.divide(found, store, readable, of_files)
        splits: dict[str, Any] = {name: WholeMasks(store, chosen, of_entry) for name, chosen in files.items()}
        crop = self._crop(store, files.get("train", readable))
        if "train" in files:
            splits["train"] = RandomMaskCrops(
                store, files["train"], of_entry, crop, self.scale, self.transforms, self.augment()
            )
        info = DataInfo(
            list(classes),
            input_shape=(store.files.preprocessing.channels, *crop),
            preprocessing=store.files.preprocessing,
            mask_values=list(classes.values()),
            mask_colors=dict(zip(values.of_entry.tolist(), colors.tolist(), strict=True)),
            mask_mode=values.mode,
            fingerprint=fingerprint,
        )
        return Data(splits.get("train"), splits.get("val"), splits.get("test"), info=info)

    def _classes(self, found: Listing, values: MaskValues, owners: Indices) -> tuple[ClassValues, set[int]]:
        given = [self.ignore_index] if isinstance(self.ignore_index, int | str) else self.ignore_index or ()
        spans = [values.parse(written, "data.ignore_index") for written in given]
        present = set(values.of_entry.tolist())
        ignored = {value for value in present if any(value in span for span in spans)}
        known = self.known.classes if self.known else None
        names = known or self.classes or _names_in(found.root / "classes.txt")
        if self.values:
            classes, nulls = mask_classes.from_mapping(self.values, names, values)
            return {name: classes.get(name, []) for name in known or classes}, ignored | nulls
        if known and self.known and self.known.mask_values:
            return dict(zip(known, self.known.mask_values, strict=True)), ignored
        if not names and not self.folds:  # a value that only validation has is more likely a slip than a class
            present = set(values.of_entry[[found.splits[owner] in ("train", None) for owner in owners]].tolist())
        return mask_classes.in_order(sorted(present - ignored), names, values) if present - ignored else {}, ignored

    def _crop(self, store: Store, files: Indices) -> tuple[int, int]:
        wanted = (self.image_size,) * 2 if isinstance(self.image_size, int) else self.image_size
        height, width = np.minimum(wanted, np.median(store.survey.shapes[files, :2], axis=0)).astype(int).tolist()
        return height, width


def _paired_folders(scanner: Scanner, root: Path) -> list[tuple[str | None, Path, Path]]:
    def child(parent: Path, name: str) -> Path | None:
        return next((parent / entry for entry in scanner.entries(parent)[0] if entry.lower() == name), None)

    if (images := child(root, "images")) and (masks := child(root, "masks")):
        mask_splits = scanner.splits_in(masks)
        candidates = [(split, folder, mask_splits.get(split)) for split, folder in scanner.splits_in(images).items()]
    else:
        candidates = [(s, child(f, "images"), child(f, "masks")) for s, f in scanner.splits_in(root).items()]  # type: ignore[misc]
    pairs = []
    for split, image_folder, mask_folder in candidates:
        if image_folder and mask_folder:
            pairs.append((split, image_folder, mask_folder))
        elif split == "test":
            scanner.passed_over["test split without masks"] += 1
        else:
            raise UsageError(f"data.root: {root} needs the folders images and masks{f' for {split}' if split else ''}.")
    return pairs


def _pair(scanner: Scanner, image_folder: Path, mask_folder: Path) -> list[tuple[str, str]]:
    images, masks = (_by_stem(scanner, folder) for folder in (image_folder, mask_folder))
    if not masks.keys() & images.keys():
        masks = {re.sub(r"[_-]mask$", "", stem): name for stem, name in masks.items()}
    for own, other, folder, lacks in (
        (images, masks, image_folder, "mask"),
        (masks, images, mask_folder, "image"),
    ):
        if alone := [name for stem, name in own.items() if stem not in other]:
            raise UsageError(
                f"{len(alone)} file(s) in {folder} have no {lacks} of the same name: {listing(alone, most=5)}. "
                "Add what is missing, or remove them."
            )
    return [(name, masks[stem]) for stem, name in images.items()]


def _by_stem(scanner: Scanner, folder: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for name in scanner.images_under(folder):
        if (other := names.setdefault(composed(str(PurePosixPath(name).with_suffix(""))), name)) != name:
            raise UsageError(f"{folder} has both {other} and {name}, so they cannot be paired by name. Rename one.")
    return names


def _names_in(path: Path) -> list[str]:
    lines = read_text(path).splitlines() if path.is_file() else ()
    return [composed(line.strip()) for line in lines if line.strip()]


def _describe(classes: ClassValues, values: MaskValues) -> str:
    shown = {
        name: "/".join(map(values.show, members[:3])) + "/…" * (len(members) > 3) for name, members in classes.items()
    }
    return listing((value if value == name else f"{value} → {name}" for name, value in shown.items()), most=40)


def _rarest_class(owners: Indices, of_entry: Any, count: int) -> Indices:
    """Stratifying by each mask's rarest class puts rare classes on both sides of the split."""
    counted = of_entry >= 0
    rarity = np.argsort(np.argsort(np.bincount(of_entry[counted]), kind="stable"))
    strata = np.full(count, len(rarity))
    np.minimum.at(strata, owners[counted], rarity[of_entry[counted]])
    return strata
