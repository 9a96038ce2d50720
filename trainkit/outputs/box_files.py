"""What `predict` writes for a detector. The name of `--output` chooses the format."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.data.boxes import predictions
from trainkit.data.boxes.coco_ids import CocoIds
from trainkit.data.inputs.base import Item
from trainkit.foundations import files, output_files, row_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.outputs.base import Output
from trainkit.outputs.destination import Destination, PictureNames, Write
from trainkit.outputs.prelabels import writing_prelabels

if TYPE_CHECKING:
    from trainkit.outputs.boxes import Boxes, Detected


@contextmanager
def writing_boxes(output: "Boxes", destination: Destination) -> Iterator[Write]:
    path = destination.path
    writers: dict[str, Any] = {".jsonl": Output.writer, ".csv": Output.writer, ".json": _coco}
    writer = writing_prelabels if destination.prelabels else writers.get(path.suffix.lower(), _yolo)
    with ExitStack() as stack:
        writes = [stack.enter_context(writer(output, destination))]
        if destination.overlays:
            folder = path / "overlays" if writer is _yolo else path.with_name(f"{path.stem}-overlays")
            pictures = dataclasses.replace(destination, path=folder).pictures(output.plot)
            writes.append(stack.enter_context(pictures))
            if not (folder.is_dir() and any(folder.iterdir())):  # the mark would hide a user's images from training
                files.write_text(folder / predictions.MARK, "")
            terminal.say(f"Pictures go to {folder}, with the boxes from confidence {output.threshold:.2f}.")

        def write(item: Item, result: "Detected") -> None:
            for write_one in writes:
                write_one(item, result)

        yield write


@contextmanager
def _coco(output: "Boxes", destination: Destination) -> Iterator[Write]:
    path = destination.path
    row_files.check_destination(path, "--output", (".json",))
    ids = CocoIds(destination.sources, _numbers(output, "coco", "yolo"))
    with ExitStack() as stack:
        file: Any = None
        separator = "\n"

        def write(item: Item, result: "Detected") -> None:
            nonlocal file, separator
            if item.row is not None:
                raise UsageError(f"COCO's results have no place for the frames of {item.source}. Write a .jsonl file.")
            if file is None:  # as with rows, a file that exists is kept if no image can be read
                file = stack.enter_context(stack.enter_context(output_files.replacing(path)).open("w"))
                file.write("[")
                stack.callback(file.write, "\n]\n")
            image_id, categories = ids.of(item.source)
            for box in result.boxes:
                left, top, right, bottom = box.xyxy
                extent = [left, top, round(right - left, 2), round(bottom - top, 2)]
                entry = {"image_id": image_id, "category_id": categories[box.label], "bbox": extent}
                file.write(separator + json.dumps(entry | {"score": box.confidence}))
                separator = ",\n"

        yield write


@contextmanager
def _yolo(output: "Boxes", destination: Destination) -> Iterator[Write]:
    """A folder with `<stem>.txt` for each image, and classes.txt. The confidence is each line's sixth number."""
    folder = destination.path
    if folder.is_file() or (folder.suffix[1:].isalpha() and not folder.is_dir()):
        raise UsageError(
            f"--output must be a .jsonl, .csv or COCO .json file, or a folder for YOLO text, not {folder}."
        )
    files.check_writable(folder, "--output")
    names = PictureNames(destination.sources)
    numbers = _numbers(output, "yolo")

    def path_of(item: Item) -> Path:
        return folder / names.of(item).with_suffix(".txt")

    _refuse_to_overwrite_labels(folder, [path_of(Item(source)) for source in destination.sources])
    by_number = {number: name for name, number in numbers.items()}
    listed = (by_number.get(number, predictions.UNUSED_CLASS) for number in range(max(by_number) + 1))
    files.write_text(folder / predictions.MARK, "")
    output_files.write_text(folder / predictions.CLASS_LIST, "".join(f"{name}\n" for name in listed))

    def write(item: Item, result: "Detected") -> None:
        lines = (f"{numbers[box.label]} {box.in_shares_of(result.size)} {box.confidence}\n" for box in result.boxes)
        output_files.write_text(path_of(item), "".join(lines), syncs=False)

    yield write


def _refuse_to_overwrite_labels(folder: Path, paths: list[Path]) -> None:
    if folder / predictions.CLASS_LIST in paths:
        raise UsageError("An image is called classes, as YOLO's list of names is. Rename it, or write a .jsonl file.")
    if not (folder / predictions.MARK).exists():  # the mark would hide any labels or images in it from training
        paths = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    for path in [*paths, folder / predictions.CLASS_LIST]:
        output_files.refuse_to_replace(path, "--output")


def _numbers(output: "Boxes", *formats: str) -> Mapping[str, int]:
    """The training labels' own number for each class, if they had one of these formats. Otherwise its position."""
    for numbers in filter(None, map(output.class_numbers.get, formats)):
        if numbers.keys() >= set(output.classes):
            return numbers
    return {name: position for position, name in enumerate(output.classes)}
