"""The splits that lists and data.yaml give, which count before the names of folders."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainkit.data.boxes.labels import Annotations, Finding
from trainkit.data.boxes.tree import Tree
from trainkit.data.splits import SPLIT_NAMES
from trainkit.foundations.text_files import read_text

_POOLED = "trainval"
_ORDER = ("train", "val", _POOLED, "test")


@dataclass
class ListedSplits:
    of_image: dict[str, str] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    """The splits that have a list."""
    not_found: dict[str, str] = field(default_factory=dict)
    """For a split whose stated place is not here, what is stated."""

    def leaves_out(self, image: str, by_folder: str | None) -> bool:
        return image not in self.of_image and (by_folder or "train") in self.names


def listed_splits(
    tree: Tree, described: tuple[str, Mapping[str, Any]], found: Annotations, encoding: str | None
) -> ListedSplits:
    places, not_found = _in_description(tree, *described)
    places = places or _usual_lists(tree)
    listed = ListedSplits(not_found=not_found)
    for name in (name for name in _ORDER if name in places):
        split = "train" if name == _POOLED else name
        for place in places[name]:
            for image in _images_in(tree, place, found, encoding):
                listed.names.add(split)
                if listed.of_image.setdefault(image, split) != split and name != _POOLED:
                    found.note(Finding.IN_TWO_SPLITS, f"{image} ({listed.of_image[image]} and {split})")
    return listed


def _in_description(tree: Tree, file: str, content: Mapping[str, Any]) -> tuple[dict[str, list[str]], dict[str, str]]:
    places: dict[str, list[str]] = {}
    not_found = {}
    for key in sorted(content.keys() & SPLIT_NAMES.keys()):
        written = content[key] if isinstance(content[key], list) else [content[key]]
        for path in (path for path in written if isinstance(path, str) and path):
            if place := tree.place_called(f"{content.get('path', '')}/{path}", file.rpartition("/")[0]):
                places.setdefault(SPLIT_NAMES[key], []).append(place)
            elif key != "test":  # Roboflow states one whether or not it has images
                not_found[SPLIT_NAMES[key]] = f"{file}: {key}: {path}"
    return places, not_found


def _usual_lists(tree: Tree) -> dict[str, list[str]]:
    """Darknet's train.txt, and Pascal VOC's ImageSets/Main/train.txt."""
    places: dict[str, list[str]] = {}
    for path in tree.files(".txt"):
        folder, _, stem = path[: -len(".txt")].lower().rpartition("/")
        if (stem not in SPLIT_NAMES and stem != _POOLED) or tree.image_beside(path):
            continue
        is_above_the_images = all(image.lower().startswith(f"{folder}/") for image in tree.images)
        if not folder or is_above_the_images or folder.endswith(("imagesets", "imagesets/main")):
            places.setdefault(SPLIT_NAMES.get(stem, stem), []).append(path)
    return places


def _images_in(tree: Tree, place: str, found: Annotations, encoding: str | None) -> Iterator[str]:
    if (tree.root / place).is_dir():
        yield from (image for image in tree.images if image.startswith(f"{place}/"))
        return
    for number, line in enumerate(read_text(tree.root / place, encoding, "data.encoding").split("\n"), start=1):
        if image := tree.image_called(line, place):
            yield image
        elif line.strip():
            found.note(Finding.NO_IMAGE, f"{place}:{number}: {line.strip():.100}")
