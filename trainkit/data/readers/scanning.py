"""Finds image files and split folders, and counts what it passes over."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainkit.data.spelling import composed
from trainkit.data.splits import SPLIT_NAMES
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError

_HEIC_EXTENSIONS = (".heic", ".heif", ".hif")
EXTENSIONS = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".jpe",
    ".jfif",
    ".ppm",
    ".pgm",
    ".avif",
    *_HEIC_EXTENSIONS,
)
_SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def existing_folder(path: str, key: str) -> Path:
    folder = Path(path).expanduser().absolute()
    if not folder.is_dir():
        raise UsageError(f"{key}: there is no folder {folder}.")
    return folder


def judge_files(problems: Sequence[str], root: object, skips: bool) -> None:
    """Stops at the files that cannot be used, or says that they are skipped."""
    lines = "".join(f"\n  {problem}" for problem in problems[:10]) + "\n  …" * (len(problems) > 10)
    if problems and not skips:
        raise UsageError(
            f"{len(problems)} file(s) in {root} cannot be used:{lines}\n"
            "Repair or remove them, or set data.skip_unreadable=true."
        )
    if problems:
        terminal.warn(f"Skipping {len(problems)} file(s) that cannot be used:{lines}")


class Scanner:
    def __init__(self, heic: bool = True, extensions: tuple[str, ...] = EXTENSIONS) -> None:
        """It finds images, or else the files with these `extensions`."""
        self._wanted = tuple(one for one in extensions if heic or one not in _HEIC_EXTENSIONS)
        self.passed_over: Counter[str] = Counter()
        self._listings: dict[Path, tuple[list[str], list[str]]] = {}
        self._other_files: dict[Path, list[str]] = {}

    def entries(self, folder: Path) -> tuple[list[str], list[str]]:
        """The names of the sub-folders and of the images, sorted."""
        if folder not in self._listings:
            self._listings[folder] = self._list(folder)
        return self._listings[folder]

    def other_files(self, folder: Path) -> list[str]:
        """The names of the files that are neither images nor hidden, sorted."""
        self.entries(folder)
        return sorted(self._other_files.get(folder, ()), key=composed)

    def images_under(self, folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[str]:
        """Relative paths, at any depth. Links are followed, but not in a circle."""
        if (real := folder.resolve()) in _above:
            return
        folders, images = self.entries(folder)
        yield from images
        for name in folders:
            yield from (f"{name}/{inner}" for inner in self.images_under(folder / name, (*_above, real)))

    def splits_in(self, folder: Path) -> dict[str | None, Path]:
        """The split folders by their usual name, or else `folder` itself under None."""
        names = self.entries(folder)[0]
        found: dict[str | None, Path] = {}
        for name in names:
            split = SPLIT_NAMES.get(name.lower())
            if split and found.setdefault(split, folder / name).name != name:
                raise UsageError(f"{folder} has both {found[split].name} and {name}. Merge them, or rename one.")
        if not found or ("train" not in found and len(found) < len(names)):  # a class may be called "test"
            return {None: folder}
        self.passed_over.update(f"folder {name}" for name in names if name.lower() not in SPLIT_NAMES)
        return found

    def report(self) -> None:
        if counts := ", ".join(f"{count:,} {what}" for what, count in self.passed_over.most_common() if count):
            terminal.say(f"Passed over: {counts}.")

    def _list(self, folder: Path) -> tuple[list[str], list[str]]:
        folders, images = [], []
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise UsageError(f"Cannot read the folder {folder}: {error.strerror}.") from None
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
                self.passed_over["hidden or system file(s)"] += 1
            elif entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(self._wanted):
                images.append(entry.name)
            else:
                self._other_files.setdefault(folder, []).append(entry.name)
                if entry.name != "classes.txt":
                    self.passed_over[f"{Path(entry.name).suffix.lower() or 'extensionless'} file(s)"] += 1
        return sorted(folders, key=composed), sorted(images, key=composed)
