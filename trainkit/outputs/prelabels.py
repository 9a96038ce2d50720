"""`predict --prelabels`: images with their confident boxes, as a data set to correct and then train on."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from trainkit.data.inputs.base import Item
from trainkit.data.pictures import to_pil
from trainkit.foundations import files, output_files
from trainkit.foundations.errors import UsageError
from trainkit.outputs.destination import Destination, PictureNames, Write

if TYPE_CHECKING:
    from trainkit.outputs.boxes import Box, Boxes, Detected

_Labelled = tuple[str, tuple[int, int], "list[Box]"]
"""An image's name, its height and width, and its boxes."""


@contextmanager
def writing_prelabels(output: "Boxes", destination: Destination) -> Iterator[Write]:
    folder = destination.path
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UsageError(f"--prelabels needs a new or empty folder as --output, and {folder} may hold corrections.")
    if folder.suffix.lower() in (".csv", ".jsonl", ".json"):
        raise UsageError("--prelabels writes a folder with the images and their labels. Name one with --output.")
    files.check_writable(folder, "--output")
    names = PictureNames(destination.sources)
    labelled: list[_Labelled] = []

    def write(item: Item, result: "Detected") -> None:
        is_a_file = item.row is None
        name = "_".join(names.of(item).with_suffix(Path(item.source).suffix if is_a_file else ".jpg").parts)
        with files.atomic_path(folder / "images" / name, syncs=False) as temporary:
            if is_a_file:
                shutil.copyfile(os.path.expanduser(item.source), temporary)  # noqa: PTH111
            elif item.original:
                to_pil(item.original()).save(temporary, "JPEG", quality=95)
        labelled.append((name, result.size, result.confident))

    yield write
    if labelled:
        (_write_coco if destination.prelabels == "coco" else _write_yolo)(folder, output.classes, labelled)


def _write_coco(folder: Path, classes: list[str], labelled: Sequence[_Labelled]) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, (name, (height, width), boxes) in enumerate(labelled, start=1):
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for box in boxes:
            left, top, right, bottom = box.xyxy
            extent = [left, top, round(right - left, 2), round(bottom - top, 2)]
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": classes.index(box.label) + 1}
            area = round(extent[2] * extent[3], 2)
            annotations.append(ids | {"bbox": extent, "area": area, "segmentation": [], "iscrowd": 0})
    categories = [{"id": number, "name": name, "supercategory": ""} for number, name in enumerate(classes, start=1)]
    document = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
    output_files.write_text(folder / "annotations.json", json.dumps(document))


def _write_yolo(folder: Path, classes: list[str], labelled: Sequence[_Labelled]) -> None:
    for name, size, boxes in labelled:
        lines = (f"{classes.index(box.label)} {box.in_shares_of(size)}\n" for box in boxes)
        files.write_text(folder / "labels" / f"{Path(name).stem}.txt", "".join(lines))
    described = {"path": ".", "train": "train.txt", "names": dict(enumerate(classes))}
    files.write_text(folder / "data.yaml", yaml.safe_dump(described, allow_unicode=True, sort_keys=False))
    files.write_text(folder / "train.txt", "".join(f"images/{name}\n" for name, _, _ in labelled))
    files.write_text(folder / "classes.txt", "".join(f"{name}\n" for name in classes))
