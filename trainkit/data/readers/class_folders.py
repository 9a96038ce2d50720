"""A folder for each class, with or without train, val and test folders above or below them."""

from collections.abc import Iterator
from pathlib import Path

from trainkit.data.readers.scanning import Scanner
from trainkit.data.splits import SPLIT_NAMES, split_in_name

ClassFolder = tuple[str | None, str, Path]
"""Split, class and folder."""
LOOSE = "file(s) outside any class folder"


def class_folders(scanner: Scanner, root: Path, verbatim: bool) -> Iterator[ClassFolder]:
    for split, folder in _split_folders(scanner, root, verbatim).items():
        if not verbatim:
            folder = _unwrapped(scanner, folder)
        classes, loose = scanner.entries(folder)
        scanner.passed_over[LOOSE] += len(loose)
        splits_are_below = split is None and not verbatim and _hold_splits(scanner, folder, classes)
        for name in classes:
            if splits_are_below:
                yield from ((inner, name, path) for inner, path in scanner.splits_in(folder / name).items())
            else:
                yield split, name, folder / name


def _split_folders(scanner: Scanner, root: Path, verbatim: bool) -> dict[str | None, Path]:
    names = scanner.entries(root)[0]
    trains = [name for name in names if SPLIT_NAMES.get(name.lower()) == "train"]
    others = [name for name in names if name.lower() not in SPLIT_NAMES]
    if trains and others and not scanner.entries(root / trains[0])[0] and len(trains + others) == len(names):
        return {None: root}  # beside bus and car, a train is a vehicle
    if not trains and not verbatim and (splits := _splits_with_longer_names(scanner, root)):
        scanner.passed_over.update(f"folder {name}" for name in names if root / name not in splits.values())
        return splits
    return scanner.splits_in(root)


def _splits_with_longer_names(scanner: Scanner, root: Path) -> dict[str | None, Path]:
    """Such as seg_train and seg_test, or training_set and test_set, with class folders inside."""
    families: dict[str, dict[str | None, Path]] = {}
    for name in scanner.entries(root)[0]:
        if (parts := split_in_name(name)) and scanner.entries(root / name)[0]:
            split, rest = parts
            if families.setdefault(rest, {}).setdefault(split, root / name).name != name:
                return {}
    complete = [family for family in families.values() if "train" in family and len(family) > 1]
    return complete[0] if len(complete) == 1 else {}


def _unwrapped(scanner: Scanner, folder: Path) -> Path:
    """Unpacking an archive often gives train/train."""
    folders, images = scanner.entries(folder)
    if folders == [folder.name] and not images and scanner.entries(folder / folder.name)[0]:
        return folder / folder.name
    return folder


def _hold_splits(scanner: Scanner, parent: Path, classes: list[str]) -> bool:
    """As in cat/train, cat/val, dog/train and dog/val."""
    for name in classes:
        folders, images = scanner.entries(parent / name)
        splits = {SPLIT_NAMES.get(folder.lower()) for folder in folders}
        if images or "train" not in splits or None in splits:
            return False
    return len(classes) > 1
