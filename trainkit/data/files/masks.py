import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.files import mask_checks, mask_classes
from trainkit.data.files.mask_classes import ClassValues, MaskValues
from trainkit.data.files.source import FileSource
from trainkit.data.image.splits import RandomMaskCrops, WholeMasks
from trainkit.data.image.store import Store
from trainkit.data.info import IGNORED, DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.class_list import ClassList, read_class_list
from trainkit.data.readers.listing import Listing
from trainkit.data.readers.mask_layouts import Place, find_pairs
from trainkit.data.readers.scanning import Scanner, existing_folder
from trainkit.data.split import Indices
from trainkit.data.splits import Membership
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt, Range
from trainkit.foundations.errors import UsageError, listing


@dataclass(kw_only=True)
class Masks(FileSource):
    """Images and masks whose files pair by name, for segmentation.

    Split folders may be above or below the image and mask folders. The values in the masks become the classes, in
    order.

    Args:
        root: The folder that holds the images and the masks.
        images: The images' folder inside `root`, a pattern for their names, or both, as in `photos/*_rgb.jpg`. By
            default, a folder with a name such as `images`.
        masks: The masks' folder or pattern, in the same form. By default, a folder such as `masks` or `annotations`.
        encoding: The encoding of classes.txt, such as cp1252, if it is not Unicode.
        classes: The names of the mask values. By default, the lines of classes.txt in `root`.
        ignore_index: A mask value, or several, whose pixels are left out of the loss and the scores.
        keep_void: Train on a void value, such as 255 beside 0, 1 and 2, as a class. By default it is ignored.
        values: Maps each value, range (1-255) or colour ('#ff0000') to a class, or to null to ignore it. `sorted` says
            that the class names are in the order of their colours' hex codes.
        image_size: The size of the training crops, as a side or as [height, width]. It shrinks if most images are
            smaller.
        scale: The lowest and highest zoom of a training crop.
        resolution: Larger images are reduced to this shorter side; null keeps every pixel. Scores are always taken at
            the mask's own size.
        pad_multiple: Pad the model's input to sides that are a multiple of this. By default, the model's own
            `pad_multiple` attribute, or the stride of a model from segmentation_models_pytorch.
    """

    root: str
    images: str | None = None
    masks: str | None = None
    encoding: str | None = None
    classes: Sequence[str | float] | None = None
    ignore_index: int | str | Sequence[int | str] | None = None
    keep_void: bool = False
    values: Mapping[Any, Any] | Literal["sorted"] | None = None
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] = 256
    scale: Range = (0.7, 1.4)
    resolution: PositiveInt | None = 384
    pad_multiple: PositiveInt | None = None

    def list_files(self) -> Listing:
        scanner, root = Scanner(self.heic), existing_folder(self.root, "data.root")
        places = Place.parse(self.images, "data.images"), Place.parse(self.masks, "data.masks")
        pairs = list(find_pairs(scanner, root, *places))
        scanner.report()
        if not pairs:
            raise UsageError(f"data.root: {root} has no images with masks, such as images/1.jpg and masks/1.png.")
        splits, *paths = zip(*pairs, strict=True)
        images, masks = ([path.relative_to(root).as_posix() for path in column] for column in paths)
        return Listing.of(root, image=images, mask=masks, split=splits)

    def preprocessing(self) -> Preprocessing:
        pad_multiple = self.pad_multiple or self.defaults().get("pad_multiple")
        return dataclasses.replace(
            self.normalisation(), resolution=self.resolution, interpolation="bilinear", pad_multiple=pad_multiple
        )

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        values = MaskValues.found_in(store.scan, self.saved_info.mask_mode if self.saved_info else None)
        owners, _, colors, _ = store.scan.mask_entries.T
        classes, ignored = self._classes(found, values, store)
        numbers = {value: number for number, members in enumerate(classes.values()) for value in members}
        numbers |= dict.fromkeys(ignored, IGNORED)
        for value, owner in zip(values.of_entry.tolist(), owners.tolist(), strict=True):
            if value not in numbers:
                raise UsageError(
                    f"{found.masks[owner]} has the value {values.show(value)}, which is not among the training classes "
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
        of_files = Membership(list(classes), memberships, rarest_class(owners, of_entry, len(found.images)))
        files, fingerprint = self.divide(self.undivided(found, store, readable, of_files))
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

    def _classes(self, found: Listing, values: MaskValues, store: Store) -> tuple[ClassValues, set[int]]:
        given = [self.ignore_index] if isinstance(self.ignore_index, int | str) else self.ignore_index or ()
        spans = [values.parse(written, "data.ignore_index") for written in given]
        present = set(values.of_entry.tolist())
        ignored = {value for value in present if any(value in span for span in spans)}
        known = self.saved_info.classes if self.saved_info else None
        listed = self._class_list(found.root)
        if isinstance(self.values, Mapping) and self.values:
            # A number means the class of that name if data.classes has it, and otherwise a position.
            mapping = {key: str(to) if to in (self.classes or ()) else to for key, to in self.values.items()}
            classes, nulls = mask_classes.from_mapping(mapping, listed.names, values)
            return {name: classes.get(name, []) for name in known or classes}, ignored | nulls
        finds_void = not (self.keep_void or self.verbatim_labels)
        labelled = present - ignored
        if known and self.saved_info and self.saved_info.mask_values:
            named = [value for members in self.saved_info.mask_values for value in members]
            void = mask_classes.void_values(labelled, named, values) if finds_void else set()
            return dict(zip(known, self.saved_info.mask_values, strict=True)), ignored | void
        if not listed.names and not self.folds:  # a value that only validation has is more likely a slip than a class
            owners = store.scan.mask_entries[:, 0]
            present = set(values.of_entry[[found.splits[owner] in ("train", None) for owner in owners]].tolist())
        counted = sorted(present - ignored)
        if not counted:
            return {}, ignored
        if listed.names and values.mode == "colour" and self.values != "sorted":
            raise UsageError(
                f"Nothing says which of the colours {listing(map(values.show, counted), most=20)} has which class "
                f"name. Map each one, as in 'data.values={{0x{counted[0]:06x}:NAME,…}}'."
            )
        if not listed.names and not self.verbatim_labels:
            mask_checks.check_values(store.scan, values, ignored)
        classes = mask_classes.in_order(counted, listed.names, values, listed.values)
        unused = [name for name in listed.names if name not in classes]
        if len(unused) > len(ignored) and not self.verbatim_labels:
            terminal.warn(f"No mask has a value for {listing(unused)}. Check that each name stands by its value below.")
        if not finds_void:
            return classes, ignored
        if len(listed.names) != len(classes) or listed.names[-1] in classes:  # or the spare name may be that value's
            named = [value for name, (value,) in classes.items() if name in listed.names]
            ignored |= mask_classes.void_values(labelled, named, values)
        classes = {name: members for name, members in classes.items() if members[0] not in ignored}
        mask_classes.refuse_possible_void(classes, listed.names, values)
        return classes, ignored

    def _class_list(self, root: Path) -> ClassList:
        if names := (self.saved_info and self.saved_info.classes) or self.classes:
            return ClassList([str(name) for name in names])
        return read_class_list(root / "classes.txt", self.encoding, self.verbatim_labels)

    def _crop(self, store: Store, files: Indices) -> tuple[int, int]:
        wanted = (self.image_size,) * 2 if isinstance(self.image_size, int) else self.image_size
        height, width = np.minimum(wanted, np.median(store.scan.shapes[files, :2], axis=0)).astype(int).tolist()
        return height, width


def _describe(classes: ClassValues, values: MaskValues) -> str:
    shown = {
        name: "/".join(map(values.show, members[:3])) + "/…" * (len(members) > 3) for name, members in classes.items()
    }
    return listing((value if value == name else f"{value} → {name}" for name, value in shown.items()), most=40)


def rarest_class(owners: Indices, of_entry: Any, count: int) -> Indices:
    """Stratifying by each image's rarest class puts rare classes on both sides of the split."""
    counted = of_entry >= 0
    rarity = np.argsort(np.argsort(np.bincount(of_entry[counted]), kind="stable"))
    strata = np.full(count, len(rarity))
    np.minimum.at(strata, owners[counted], rarity[of_entry[counted]])
    return strata
