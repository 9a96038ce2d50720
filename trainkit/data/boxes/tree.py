"""The files under the root, and which image a label file or a written path means.

Exports name their folders in many ways, and hold the paths of other computers. So nothing is looked for at a fixed
place: an image is found by its name, and among namesakes by the folders that it shares with whoever asks.
"""

import operator
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from trainkit.data.boxes import predictions
from trainkit.data.readers.scanning import Scanner, is_image_name
from trainkit.data.spelling import composed
from trainkit.data.splits import split_in_name
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError

_ROLE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "labels", "label", "annotations", "annotation", "xml"}
_VOC_MASK_FOLDERS = {"segmentationclass", "segmentationobject"}
_PLAIN_WORDS = re.compile("|".join([*_ROLE_FOLDERS, "obj", "data", "set", "instances", "coco", r"\d*"]))


class Tree:
    """Paths are relative to the root, with forward slashes."""

    def __init__(self, root: Path, heic: bool = True) -> None:
        self.root = root
        self.images: list[str] = []
        self._others: list[str] = []
        self._walk(Scanner(heic), root, above=())
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for image in self.images:
            self._by_stem[_stem(image)].append(image)
        self._image_places = set(map(_place, self.images))
        self._image_folders = {name for place in self._image_places for name in place}
        self._label_places = set(map(_place, self.files(".txt", ".xml")))
        names = {name for image in self.images for name in image.split("/")[:-1]}
        names |= {PurePosixPath(path).stem for path in self.files(".json")}
        self._names_several_splits = len({found[0] for name in names if (found := split_in_name(name))}) > 1

    def files(self, *endings: str) -> list[str]:
        """Those that are not images."""
        return [path for path in self._others if path.lower().endswith(endings)]

    def image_beside(self, label_file: str) -> str | None:
        """The image of `labels/a.txt` or of `labels/a.jpg.txt`."""
        name = label_file.rpartition(".")[0]
        namesakes = self._by_stem.get(_stem(label_file)) or self._named(name)
        split, place = self.split_of(label_file), _place(label_file)

        def is_anothers(image: str) -> bool:
            """A namesake does not stand in for an image that is missing."""
            there = _place(image)
            has_own_labels = bool(place and there) and there != place and there in self._label_places
            is_of_another_split = split is not None and self.split_of(image) not in (split, None)
            return has_own_labels or is_of_another_split or self._is_elsewhere(image, place)

        fitting = [image for image in namesakes if not is_anothers(image)]
        return _best(fitting, label_file, lambda image: _likeness(image, label_file))

    def image_called(self, written: str, asker: str) -> str | None:
        """The image that the file `asker` means by a path, which may lack its extension."""
        path = written.strip().replace("\\", "/")
        split = self.split_of(asker, with_name=True)
        namesakes = self._named(path) or self._by_stem.get(_folded(path.rpartition("/")[2]), [])
        # CVAT's instances_day.json is for the folder `day`.
        folder = _parts(path)[-2] if "/" in path else _stem(asker).partition("_")[2]
        if folder in self._image_folders:
            namesakes = [image for image in namesakes if folder in _place(image)]
        else:
            namesakes = [image for image in namesakes if not self._is_elsewhere(image, _place(asker))]

        def fit(image: str) -> tuple[int, ...]:
            shared_folders = _shared_ending(_parts(image)[:-1], _parts(path)[:-1])
            is_in_an_image_folder = not _ROLE_FOLDERS.isdisjoint(_parts(image)[:-1])
            return shared_folders, self.split_of(image) == split, *_likeness(image, asker), is_in_an_image_folder

        return _best(namesakes, f"{asker}: {written}", fit)

    def place_called(self, written: str, folder: str) -> str | None:
        """The longest ending of a path that is a file or a folder in `folder`."""
        parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        endings = (PurePosixPath(folder, *parts[start:]).as_posix() for start in range(len(parts)))
        place = next((ending for ending in endings if os.path.exists(self.root / ending)), None)  # noqa: PTH110
        if place is None or _place(f"{place}/") != _place(f"{folder}/" if folder else ""):
            return place
        # Of another computer's `train/images`, a bare `images` is not the training set.
        return None if any(map(split_in_name, parts[-2:])) else place

    def split_of(self, path: str, with_name: bool = False) -> str | None:
        """The split that a file's folders name, as `valid` and `obj_train_data` do. The innermost counts.

        Among other words, as in `test_tube`, a split's name counts only where the root names several splits.
        """
        parts = path.rpartition(".")[0].split("/") if with_name else path.split("/")[:-1]
        named = list(filter(None, map(split_in_name, reversed(parts))))
        plain = [found for found in named if all(map(_PLAIN_WORDS.fullmatch, found[1].split("_")))]
        return next((split for split, _ in plain or (named if self._names_several_splits else [])), None)

    def _is_elsewhere(self, image: str, place: tuple[str, ...]) -> bool:
        """Whether the labels at `place` have a folder of images to themselves, which lacks this one."""
        return bool(place) and place in self._image_places and _place(image)[: len(place)] != place

    def _named(self, path: str) -> list[str]:
        name = _folded(path.rpartition("/")[2])
        namesakes = self._by_stem.get(_stem(path), []) if is_image_name(path) else []
        # Images are often converted after they were labelled.
        return [image for image in namesakes if _parts(image)[-1] == name] or namesakes

    def _walk(self, scanner: Scanner, folder: Path, above: tuple[Path, ...]) -> None:
        pulse.tick()
        if folder.resolve() in above or folder.name.lower() in _VOC_MASK_FOLDERS or predictions.is_untouched(folder):
            return
        folders, images = scanner.entries(folder)
        prefix = "" if folder == self.root else f"{folder.relative_to(self.root).as_posix()}/"
        self.images += [prefix + name for name in images]
        self._others += [prefix + name for name in scanner.other_files(folder)]
        for name in folders:
            self._walk(scanner, folder / name, (*above, folder.resolve()))


def _place(path: str) -> tuple[str, ...]:
    """The folders that tell one part of a set from another: `images/day/a.jpg` and `labels/day/a.txt` share theirs."""
    return tuple(name for name in _parts(path)[:-1] if name not in _ROLE_FOLDERS)


def _best(images: Sequence[str], asker: str, fit: Callable[[str], tuple[int, ...]]) -> str | None:
    if len(images) < 2:
        return images[0] if images else None
    first, second, *_ = sorted(images, key=fit, reverse=True)
    if fit(first) == fit(second):
        raise UsageError(f"{asker} could belong to {first} or to {second}. Rename or remove one of them.")
    return first


def _likeness(image: str, label_file: str) -> tuple[int, ...]:
    own, other = (_parts(path)[:-1] for path in (image, label_file))
    is_in_step = _place(image) == _place(label_file)
    has_its_spelling = PurePosixPath(image).stem == PurePosixPath(label_file).stem
    return is_in_step, _shared_start(own, other), _shared_ending(own, other), has_its_spelling


def _shared_ending(one: list[str], other: list[str]) -> int:
    return _shared_start(one[::-1], other[::-1])


def _shared_start(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(bool, map(operator.eq, one, other))))


def _parts(path: str) -> list[str]:
    return _folded(path).split("/")


def _stem(path: str) -> str:
    return _folded(path.rpartition("/")[2].rpartition(".")[0])


def _folded(name: str) -> str:
    """Labels made on Windows or macOS may spell a name in another case."""
    return composed(name).casefold()
