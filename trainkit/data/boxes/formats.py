"""Recognises the format under a root, reads it, and lists each image with its split."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from trainkit.data.boxes import coco, voc, yolo
from trainkit.data.boxes.labels import Annotations, Finding, LabelledImage
from trainkit.data.boxes.listed_splits import ListedSplits, listed_splits
from trainkit.data.boxes.tree import Tree
from trainkit.data.readers.listing import Listing
from trainkit.data.readers.scanning import existing_folder
from trainkit.data.spelling import composed
from trainkit.foundations.errors import UsageError, listing

Format = Literal["yolo", "coco", "voc"]
Unlabelled = Literal["background", "skip"]
TITLES = {"yolo": "YOLO text", "coco": "COCO JSON", "voc": "Pascal VOC XML"}
_BACKGROUND_FOLDER = re.compile(r"(^|/)(backgrounds?|negatives?)(/|$)", re.IGNORECASE)
_FORMAT_OF_A_FILE: dict[str, Format] = {".yaml": "yolo", ".yml": "yolo", ".json": "coco"}


@dataclass
class BoxListing(Listing):
    format: Format = "yolo"
    annotations: Annotations = field(default_factory=Annotations)
    """It has an entry for each of `images`."""


@dataclass(frozen=True)
class Reading:
    format: Format | None
    names: Mapping[int, str]
    """For YOLO's numbers, instead of those in the files."""
    fallback_names: Mapping[int, str]
    """For YOLO's numbers, where no file has any."""
    encoding: str | None
    heic: bool
    unlabelled: Unlabelled | None = None


def read_boxes(given: str, reading: Reading) -> BoxListing:
    root, chosen = _root_and_file(given)
    tree = Tree(root, reading.heic)
    wanted = _FORMAT_OF_A_FILE[Path(chosen).suffix.lower()] if chosen else reading.format
    if reading.format not in (None, wanted):
        raise UsageError(f"data.format={reading.format} does not go with {chosen} as data.root. Drop it.")

    read: dict[Format, Annotations] = {}
    described: tuple[str, Mapping[str, object]] = "", {}
    if wanted in (None, "coco"):
        read["coco"] = coco.read(
            tree, coco.documents(root, [chosen] if chosen else tree.files(".json"), reading.encoding)
        )
    if wanted in (None, "voc"):
        read["voc"] = voc.read(tree, voc.label_files(tree), reading.encoding)
    if wanted in (None, "yolo") and (paths := yolo.label_files(tree)):
        described = yolo.description(tree, reading.encoding, chosen)
        names = reading.names or yolo.class_names(tree, described, reading.encoding) or reading.fallback_names
        read["yolo"] = yolo.read(tree, paths, names, "kpt_shape" in described[1], reading.encoding)

    kind = _the_one_format(tree, read)
    if reading.names and kind != "yolo":
        raise UsageError(f"data.classes names YOLO's numbers, but {TITLES[kind]} has the names itself. Drop it.")
    found = read[kind]
    listed = ListedSplits() if kind == "coco" else listed_splits(tree, described, found, reading.encoding)
    return _listing(tree, kind, found, listed, reading.unlabelled)


def _root_and_file(given: str) -> tuple[Path, str | None]:
    path = Path(given).expanduser().absolute()
    if not path.is_file():
        return existing_folder(given, "data.root"), None
    if path.suffix.lower() not in _FORMAT_OF_A_FILE:
        raise UsageError(f"data.root must be a folder, a data.yaml or a COCO JSON file, not {path}.")
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    return root, path.relative_to(root).as_posix()


def _the_one_format(tree: Tree, read: Mapping[Format, Annotations]) -> Format:
    # A text file beside each image may as well be a caption.
    with_boxes = [kind for kind, found in read.items() if any(image.labels for image in found.images.values())]
    present = with_boxes or [kind for kind, found in read.items() if found.images]
    if len(present) > 1:
        raise UsageError(
            f"{tree.root} has labels as {' and as '.join(TITLES[kind] for kind in present)}. "
            f"Choose with {' or '.join(f'data.format={kind}' for kind in present)}."
        )
    if present:
        return present[0]
    if problems := [problem for found in read.values() for problem in found.problems]:
        raise UsageError(f"The labels in {tree.root} cannot be read: {listing(problems, most=3)}")
    if orphans := [line for found in read.values() for line in found.findings.get(Finding.NO_IMAGE, [])]:
        raise UsageError(
            f"None of the labels in {tree.root} has its image there: {listing(orphans, most=3)}. "
            "Give a folder that holds both, or export again with the images."
        )
    raise UsageError(
        f"data.root: {tree.root} has {len(tree.images):,} image(s), but no boxes as {', '.join(TITLES.values())}. "
        "Export the labels in one of these formats."
    )


def _listing(
    tree: Tree, kind: Format, found: Annotations, listed: ListedSplits, unlabelled: Unlabelled | None
) -> BoxListing:
    labelled_folders = {image.rpartition("/")[0] for image in found.images} if unlabelled != "skip" else set()

    def is_background(image: str) -> bool:
        """Any other folder without labels holds masks, say, or a test set. And COCO lists its background images."""
        folder = image.rpartition("/")[0]
        return kind != "coco" and (folder in labelled_folders or bool(_BACKGROUND_FOLDER.search(folder)))

    splits: dict[str, str | None] = {}
    for image in tree.images:
        labelled = found.images.get(image)
        of_labels = labelled and tree.split_of(labelled.source, with_name=kind == "coco")
        by_folder = of_labels or tree.split_of(image)
        if listed.leaves_out(image, by_folder) or not (labelled or is_background(image)):
            found.note(Finding.UNLABELLED, image)
        else:
            splits[image] = listed.of_image.get(image, by_folder)
    lacking = [image for image in splits if image not in found.images]
    doubtful = [image for image in lacking if not _BACKGROUND_FOLDER.search(image.rpartition("/")[0])]
    if unlabelled is None and len(doubtful) > len(splits) - len(lacking):
        raise UsageError(
            f"{len(doubtful):,} of the {len(splits):,} images in {tree.root} have no label file: "
            f"{listing(doubtful, most=3)}. If they are not labelled yet, set data.unlabelled=skip. "
            "If they show no object, set data.unlabelled=background."
        )
    for split, stated in listed.not_found.items():
        if split in listed.names or split not in splits.values():
            found.note(Finding.NO_SUCH_PLACE, stated)
    # By name, so that the order is the same in every layout.
    images = sorted(splits, key=lambda image: (composed(image.rpartition("/")[2]), composed(image)))
    found.images = {image: found.images.get(image) or LabelledImage("") for image in images}
    # By these, nodes see whether they have the same labels.
    digests: list[tuple[str, ...]] = [(str(zlib.crc32(ascii(one.labels).encode())),) for one in found.images.values()]
    table = Listing.of(tree.root, image=images, split=[splits[image] for image in images], label=digests).table
    return BoxListing(tree.root, table, format=kind, annotations=found)
