"""The files under the root, and which image a label file or a written path means.

Exports name their folders in many ways, and hold the paths of other computers. So nothing is looked for at a fixed
place: an image is found by its name, and among namesakes by the folders that it shares with whoever asks.
"""

import operator
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from trainkit.data.files.scanning import Scanner, composed, is_image_name, split_in_name
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError

PREDICTIONS_MARK = ".trainkit-predictions"
"""A file in a folder that `predict` wrote, whose text files are therefore no labels."""
_ROLE_FOLDERS = {"images", "image", "imgs", "img", "jpegimages", "labels", "label", "annotations", "annotation", "xml"}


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

    def files(self, *endings: str) -> list[str]:
        """Those that are not images."""
        return [path for path in self._others if path.lower().endswith(endings)]

    def image_beside(self, label_file: str) -> str | None:
        """The image of `labels/a.txt` or of `labels/a.jpg.txt`."""
        name = label_file.rpartition(".")[0]
        namesakes = self._by_stem.get(_stem(label_file)) or self._named(name)
        split = split_of(label_file)
        of_its_split = [image for image in namesakes if split is None or split_of(image) in (split, None)]
        return _best(of_its_split, label_file, lambda image: _likeness(image, label_file))

    def image_called(self, written: str, asker: str) -> str | None:
        """The image that the file `asker` means by a path, which may lack its extension."""
        path = written.strip().replace("\\", "/")
        split = split_of(asker, with_name=True)
        namesakes = self._named(path) or self._by_stem.get(_folded(path.rpartition("/")[2]), [])

        def fit(image: str) -> tuple[int, ...]:
            shared_folders = _shared_ending(_parts(image)[:-1], _parts(path)[:-1])
            return shared_folders, split_of(image) == split, *_likeness(image, asker)

        return _best(namesakes, f"{asker}: {written}", fit)

    def place_called(self, written: str) -> str | None:
        """The longest ending of a path that is a file or a folder here."""
        parts = [part for part in written.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((ending for ending in endings if os.path.exists(self.root / ending)), None)  # noqa: PTH110

    def _named(self, path: str) -> list[str]:
        name = _folded(path.rpartition("/")[2])
        namesakes = self._by_stem.get(_stem(path), []) if is_image_name(path) else []
        # Images are often converted after they were labelled.
        return [image for image in namesakes if _parts(image)[-1] == name] or namesakes

    def _walk(self, scanner: Scanner, folder: Path, above: tuple[Path, ...]) -> None:
        pulse.tick()
        if folder.resolve() in above or (folder / PREDICTIONS_MARK).exists():
            return
        folders, images = scanner.entries(folder)
        prefix = "" if folder == self.root else f"{folder.relative_to(self.root).as_posix()}/"
        self.images += [prefix + name for name in images]
        self._others += [prefix + name for name in scanner.other_files(folder)]
        for name in folders:
            self._walk(scanner, folder / name, (*above, folder.resolve()))


def split_of(path: str, with_name: bool = False) -> str | None:
    """The split that a file's folders name, as `valid` and `obj_train_data` do. The innermost counts."""
    parts = path.rpartition(".")[0].split("/") if with_name else path.split("/")[:-1]
    named = filter(None, map(split_in_name, reversed(parts)))
    return next((split for split, _ in named), None)


def _best(images: Sequence[str], asker: str, fit: Callable[[str], tuple[int, ...]]) -> str | None:
    if len(images) < 2:
        return images[0] if images else None
    first, second, *_ = sorted(images, key=fit, reverse=True)
    if fit(first) == fit(second):
        raise UsageError(f"{asker} could belong to {first} or to {second}. Rename or remove one of them.")
    return first


def _likeness(image: str, label_file: str) -> tuple[int, ...]:
    own, other = (_parts(path)[:-1] for path in (image, label_file))
    is_in_step = [name for name in own if name not in _ROLE_FOLDERS] == [n for n in other if n not in _ROLE_FOLDERS]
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
