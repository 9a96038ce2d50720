"""Tells what `predict` wrote into a data folder from labels."""

from pathlib import Path

MARK = ".trainkit-predictions"
"""A file in each folder that `predict` wrote."""
CLASS_LIST = "classes.txt"
UNUSED_CLASS = "unused"
_FIELDS_OF_A_RESULT = 6


def holds_results(path: Path) -> bool:
    """Results that were corrected in a labelling tool have lost their confidence, and are labels."""
    return all(len(line.split()) == _FIELDS_OF_A_RESULT for line in path.read_bytes().splitlines())


def is_untouched(folder: Path) -> bool:
    """Whether `predict` wrote it, and nothing in it has been corrected since."""
    texts = (path for path in folder.rglob("*.txt") if path.name != CLASS_LIST)
    return (folder / MARK).exists() and all(map(holds_results, texts))
