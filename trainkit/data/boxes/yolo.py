"""YOLO text: a file for each image, and in it a line of `class x y width height`, in shares of the image's sides."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from trainkit.data.boxes.labels import (
    Annotations,
    Finding,
    Label,
    LabelledImage,
    Malformed,
    around,
    class_name,
    numbers_in,
)
from trainkit.data.boxes.predictions import UNUSED_CLASS
from trainkit.data.boxes.tree import Tree
from trainkit.data.readers.class_list import read_names_by_position
from trainkit.data.splits import SPLIT_NAMES
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, in_brief
from trainkit.foundations.text_files import read_text

_CLASS_LISTS = ("classes.txt", ".names", ".labels")
_NO_LABELS = re.compile("|".join(["classes|labels|labelmap|readme.*|licen[cs]e|trainval", *SPLIT_NAMES]), re.I)
_LARGEST_SHARE = 2
"""A box may reach past its image, but a larger number than this is in pixels."""


def label_files(tree: Tree) -> list[str]:
    """Also those whose image is missing, if they lie among the others."""
    texts = tree.files(".txt")
    paired = {path for path in texts if tree.image_beside(path)}
    folders = {path.rpartition("/")[0] for path in paired}

    def is_orphan(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        is_among_labels = folder in folders or "labels" in folder.lower().split("/") or bool(tree.split_of(path))
        return is_among_labels and not _NO_LABELS.fullmatch(name[: -len(".txt")])

    return [path for path in texts if path in paired or is_orphan(path)]


def description(tree: Tree, encoding: str | None, chosen: str | None) -> tuple[str, Mapping[str, Any]]:
    """The name and the content of data.yaml, whatever it is called. Both are empty if there is none."""
    found = {}
    paths = [chosen] if chosen else tree.files(".yaml", ".yml")
    # An archive often unpacks into a folder of its own.
    texts = {path: read_text(tree.root / path, encoding, "data.encoding") for path in paths if path.count("/") < 2}
    paths = [path for path, text in texts.items() if "names" in text]
    for path in [path for path in paths if "/" not in path] or paths:
        try:
            content = yaml.load(texts[path], yaml.BaseLoader)  # without types, so a class may be called `no` or `007`
        except (yaml.YAMLError, RecursionError) as error:
            raise UsageError(f"{tree.root / path} is not valid YAML: {in_brief(error)}") from None
        if isinstance(content, dict) and "names" in content:
            found[path] = content
    if len(found) > 1 and "data.yaml" not in found:
        raise UsageError(f"{' and '.join(found)} all name classes. Give the right one as data.root.")
    path = "data.yaml" if "data.yaml" in found else next(iter(found), "")
    return path, found.get(path, {})


def class_names(tree: Tree, described: tuple[str, Mapping[str, Any]], encoding: str | None) -> dict[int, str]:
    """By number. Empty if no file names them."""
    path, content = described
    if content:
        names = content["names"]
        by_number = dict(enumerate(names)) if isinstance(names, list) else names
        is_plain = isinstance(by_number, dict) and all(isinstance(name, str) for name in by_number.values())
        if not is_plain or not all(str(number).isdecimal() for number in by_number):
            raise UsageError(f"{path}: write `names` as a list, such as [cat, dog], or as lines like `0: cat`.")
        return {int(number): class_name(name) or str(number) for number, name in by_number.items()}
    names_by_number: dict[int, str] = {}
    paths = tree.files(*_CLASS_LISTS)
    for path in paths:
        for number, name in enumerate(map(class_name, read_names_by_position(tree.root / path, encoding))):
            if names_by_number.get(number, UNUSED_CLASS) == UNUSED_CLASS:
                names_by_number[number] = name
            elif name not in (names_by_number[number], UNUSED_CLASS):
                raise UsageError(
                    f"{paths[0]} and {path} name different classes. Remove the wrong one, or set data.classes."
                )
    return names_by_number


def read(
    tree: Tree, paths: Sequence[str], names: Mapping[int, str], has_keypoints: bool, encoding: str | None
) -> Annotations:
    found = Annotations(numbers={name: number for number, name in names.items()}, in_fractions=True)
    for path in paths:
        pulse.tick()
        image = tree.image_beside(path)
        if image is None:
            found.note(Finding.NO_IMAGE, path)
            continue
        labelled = found.add(image, LabelledImage(path))
        try:
            lines = read_text(tree.root / path, encoding, "data.encoding").split("\n")
        except UsageError as error:
            labelled.problems.append(str(error))
            continue
        for number, line in enumerate(lines, start=1):
            try:
                if fields := _fields(line):
                    labelled.labels.append(_label(fields, names, has_keypoints, f"{path}:{number}"))
            except Malformed as error:
                labelled.problems.append(f"{path}:{number}: {error}")
    if not names:
        found.numbers = {label.name: int(label.name) for image in found.images.values() for label in image.labels}
    return found


def _fields(line: str) -> list[str]:
    """Commas separate the numbers, unless something else does."""
    line = line.partition("#")[0]
    fields = [field.strip(',"') for field in re.split(r"[\s;]+", line) if field.strip(',"')]
    return fields if len(fields) != 1 else [field.strip('"') for field in fields[0].split(",")]


def _ends_in_keypoints(values: list[float]) -> bool:
    """Each is x, y and a visibility of 0, 1 or 2. No polygon reaches 2."""
    visibilities = set(values[6::3])
    return len(values) % 3 == 1 and 2 in visibilities and visibilities <= {0, 1, 2}


def _label(fields: list[str], names: Mapping[int, str], has_keypoints: bool, place: str) -> Label:
    number, *values = numbers_in(fields[:5] if has_keypoints else fields)
    if _ends_in_keypoints(values):
        values = values[:4]
    if len(values) == 5:
        raise Malformed("it has a sixth number, as predictions do; a label is `class x y width height`")
    if len(values) < 4:
        raise Malformed(f"it has {len(fields)} number(s), where a label is `class x y width height`")
    if number < 0 or not number.is_integer():
        raise Malformed(f"the class {fields[0]} is not a whole number from 0")
    if names and int(number) not in names:
        raise Malformed(f"the class {int(number)} has no name; those run from {min(names)} to {max(names)}")
    if max(values) > _LARGEST_SHARE:
        raise Malformed(f"{max(values):g} looks like pixels; divide by the image's width and height")
    name = names.get(int(number), str(int(number)))
    if len(values) > 4:
        return Label(name, around(values), place)
    x, y, width, height = values
    return Label(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), place)
