"""The splits that lists and data.yaml give, which count before the names of folders."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainkit.data.boxes.labels import Annotations, Finding
from trainkit.data.boxes.tree import Tree
from trainkit.data.files.scanning import SPLIT_NAMES
from trainkit.foundations.text_files import read_text

_POOLED = "trainval"
_ORDER = ("train", "val", _POOLED, "test")


@dataclass
class ListedSplits:
    of_image: dict[str, str] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    """The splits that have a list."""

    def leaves_out(self, image: str, by_folder: str | None) -> bool:
        return image not in self.of_image and bool(self.names) and (by_folder is None or by_folder in self.names)


def listed_splits(
    tree: Tree, described: tuple[str, Mapping[str, Any]], found: Annotations, encoding: str | None
) -> ListedSplits:
    places = _in_description(tree, described[1]) or _usual_lists(tree)
    listed = ListedSplits()
    for name in (name for name in _ORDER if name in places):
        split = "train" if name == _POOLED else name
        for place in places[name]:
            for image in _images_in(tree, place, found, encoding):
                listed.names.add(split)
                if listed.of_image.setdefault(image, split) != split and name != _POOLED:
                    found.note(Finding.IN_TWO_SPLITS, f"{image} ({listed.of_image[image]} and {split})")
    return listed


def _in_description(tree: Tree, content: Mapping[str, Any]) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for key in content.keys() & SPLIT_NAMES.keys():
        written = content[key] if isinstance(content[key], list) else [content[key]]
        for path in (path for path in written if isinstance(path, str)):
            place = tree.place_called(path)
            # Of another computer's `train/images`, a bare `images` is not the training set.
            has_lost_its_split = place is not None and key in path.lower() and key not in place.lower()
            if place and not has_lost_its_split:
                places.setdefault(SPLIT_NAMES[key], []).append(place)
    return places


def _usual_lists(tree: Tree) -> dict[str, list[str]]:
    """Darknet's train.txt, and Pascal VOC's ImageSets/Main/train.txt."""
    places: dict[str, list[str]] = {}
    for path in tree.files(".txt"):
        folder, _, stem = path[: -len(".txt")].lower().rpartition("/")
        is_at_a_usual_place = not folder or folder.endswith(("imagesets", "imagesets/main"))
        if is_at_a_usual_place and (stem in SPLIT_NAMES or stem == _POOLED) and not tree.image_beside(path):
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
