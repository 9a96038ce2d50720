import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from trainkit.data.boxes.formats import TITLES, BoxListing, Format, Reading, Unlabelled, read_boxes
from trainkit.data.boxes.labels import class_name
from trainkit.data.boxes.splits import Cropping, RandomBoxCrops, WholeBoxes
from trainkit.data.boxes.table import BoxTable, Orientation, tabulate
from trainkit.data.bundle import Data
from trainkit.data.files.masks import rarest_class
from trainkit.data.files.source import FileSource
from trainkit.data.image.framing import as_size
from trainkit.data.image.store import Store
from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.listing import Listing
from trainkit.data.split import Indices
from trainkit.data.splits import Membership
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Fraction, Must, Range
from trainkit.foundations.errors import UsageError, listing

Side = Annotated[int, Must("a whole number, at least 32", lambda pixels: pixels >= 32)]
_MOST_LINES_SHOWN = 5
_MOST_BOXES_SCORED = 100


@dataclass(kw_only=True)
class Boxes(FileSource):
    """Images with boxes, as YOLO text, COCO JSON or Pascal VOC XML.

    The classes are the names that have a box, in alphabetical order. An image without boxes is background. Where a
    training crop shows less than 30% of an object, that region counts as a crowd.

    Args:
        root: The folder that a labelling tool exported. It may also be a data.yaml, or one COCO file.
        format: `yolo`, `coco` or `voc`. It is needed only if the folder has labels in several formats.
        classes: The names of YOLO's class numbers, from 0. By default, those in data.yaml, classes.txt or obj.names.
        encoding: The encoding of the label files, such as cp1252, if they are not Unicode.
        unlabelled: Whether an image without a label file is `background`, or one to `skip`. By default it is
            background, but the set is refused if most images have no label file.
        orientation: Whether boxes were drawn on the `upright` image, or on the `stored` pixels without their EXIF
            orientation. `by_size` decides by the size that each label states. The default is upright, but labels that
            state the stored size of a rotated photo are refused.
        image_size: The input size in evaluation, as a side or as [height, width]. Each whole image is fitted into it.
        train_size: The size of the training crops, which show objects at the same scale. It is at most `image_size`,
            and null makes it equal to that.
        scale: The lowest and highest zoom of a training crop.
        focus: The share of the crops that are placed around a box. Rare classes are chosen more often.
        mosaic: The share of the crops that are put together from four images.
    """

    root: str
    format: Format | None = None
    classes: Sequence[str | float] | None = None
    encoding: str | None = None
    unlabelled: Unlabelled | None = None
    orientation: Orientation | None = None
    image_size: Side | tuple[Side, Side] = 512
    train_size: Side | tuple[Side, Side] | None = 256
    scale: Range = (0.6, 1.4)
    focus: Fraction = 0.7
    mosaic: Fraction = 0.2

    def list_files(self) -> Listing:
        names = dict(enumerate(map(class_name, self.classes or ())))
        trained = self.saved_info.class_numbers if self.saved_info else None
        fallback = {number: name for name, number in (trained or {}).get("yolo", {}).items()}
        return read_boxes(self.root, Reading(self.format, names, fallback, self.encoding, self.heic, self.unlabelled))

    def preprocessing(self) -> Preprocessing:
        size = as_size(self.image_size)
        geometry: dict[str, Any] = {"size": size, "resize": size, "resolution": max(size), "crop_mode": "border"}
        return dataclasses.replace(self.normalisation(), interpolation="bilinear", **geometry)

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        assert isinstance(found, BoxListing)
        known = self.saved_info.classes if self.saved_info else None
        table = tabulate(found, store.scan.full_sizes, readable, known, self.orientation, not self.verbatim_labels)
        usable = np.setdiff1d(readable, list(table.unusable)).astype(np.int64)
        problems = [*found.annotations.problems, *map(_in_one_line, table.unusable.values())]
        self.judge_problems(problems, found.root, leaves_none=not len(usable))
        _report(found, table, usable)

        owners, labels = table.rows["file"], table.rows["label"]
        memberships = np.unique(np.stack([owners, labels], 1), axis=0)
        of_files = Membership(table.classes, memberships, rarest_class(owners, labels, len(found.images)))
        files, fingerprint = self.divide(self.undivided(found, store, usable, of_files))
        findings = found.annotations.findings
        splits: dict[str, Any] = {name: WholeBoxes(store, chosen, table, findings) for name, chosen in files.items()}
        if "train" in files:
            splits["train"] = RandomBoxCrops(store, files["train"], table, findings, self._cropping())
            if not known:
                _point_out_untrained(table.classes, splits["train"].class_counts(len(table.classes)))
        numbers = {name: number for name, number in found.annotations.numbers.items() if name in table.classes}
        info = DataInfo(
            table.classes,
            input_shape=(store.preprocessing.channels, *as_size(self.image_size)),
            preprocessing=store.preprocessing,
            class_numbers={found.format: numbers},
            fingerprint=fingerprint,
        )
        return Data(splits.get("train"), splits.get("val"), splits.get("test"), info=info)

    def _cropping(self) -> Cropping:
        whole = as_size(self.image_size)
        wanted = as_size(self.train_size or whole)
        size = min(wanted[0], whole[0]), min(wanted[1], whole[1])
        return Cropping(size, self.scale, self.focus, self.mosaic, self.transforms, self.augment())


def _in_one_line(problems: list[str]) -> str:
    return problems[0] + (f" (and {len(problems) - 1} more in this file)" if len(problems) > 1 else "")


def _report(found: BoxListing, table: BoxTable, usable: Indices) -> None:
    for finding, lines in found.annotations.findings.items():
        shown = "".join(f"\n  {line}" for line in lines[:_MOST_LINES_SHOWN])
        rest = "\n  … `trainkit check` lists more." if len(lines) > _MOST_LINES_SHOWN else ""
        terminal.warn(f"{finding.value}: {len(lines):,}{shown}{rest}")
    if not len(table.rows):
        raise UsageError(f"The {TITLES[found.format]} labels in {found.root} hold no usable box.")
    if table.rows["corners"].max() <= 1 and not found.annotations.in_fractions:
        raise UsageError(
            f"No box in {found.root} reaches past the first pixel. {TITLES[found.format]} counts in pixels."
        )
    if crowded := int((np.bincount(table.rows["file"]) > _MOST_BOXES_SCORED).sum()):
        terminal.warn(
            f"{crowded:,} image(s) have more than {_MOST_BOXES_SCORED} boxes. Raise task.max_boxes, "
            "and cut images with several hundred into tiles. "
            f"COCO's scores count only the best {_MOST_BOXES_SCORED} of each class in an image."
        )
    background = len(np.setdiff1d(usable, table.rows["file"]))
    summary = f"{TITLES[found.format]}: {len(table.rows):,} boxes in {len(usable):,} images"
    terminal.say(summary + (f", with {background:,} of background alone" if background else ""))
    if unused := [name for name in found.annotations.numbers if name not in table.classes]:
        terminal.say(f"Classes without a box, which are left out: {listing(sorted(unused))}")


def _point_out_untrained(classes: list[str], counts: list[int]) -> None:
    if untrained := [name for name, count in zip(classes, counts, strict=True) if not count]:
        terminal.warn(f"No training image has a box of {listing(untrained)}. Check how the labels spell it.")
