"""The names of the splits, in files and folders; and the classes by which samples are divided."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Indices
from trainkit.foundations.errors import UsageError

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NO_SPLIT, TRAIN, VAL, TEST = range(-1, 3)
"""Splits as numbers, of which millions take little room."""


def split_numbers(names: Iterable[str | None]) -> NDArray[np.int8]:
    numbers = {None: NO_SPLIT} | {name: number for number, name in enumerate(SPLITS)}
    return np.fromiter(map(numbers.__getitem__, names), np.int8)


def split_in_name(name: str) -> tuple[str, str] | None:
    """The split that a name such as seg_train, TestSet or train2017 holds, and the rest of the name."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+", name)]
    splits = {word: split for word in words if (split := SPLIT_NAMES.get(word.removesuffix("set")))}
    if len(set(splits.values())) != 1:
        return None
    return min(splits.values()), "_".join(word for word in words if word not in splits)


def split_of_path(path: str) -> tuple[str, str | None]:
    """The folder that holds a file's split, and that split. A whole name counts before a word in a longer one."""
    *folders, name = path.split("/")
    parts = [*folders, name.partition(".")[0]]
    for depth, part in enumerate(parts):
        if part.lower() in SPLIT_NAMES:
            return "/".join(parts[:depth]), SPLIT_NAMES[part.lower()]
    found = {split[0]: depth for depth, part in enumerate([*folders, name]) if (split := split_in_name(part))}
    if len(found) > 1:
        raise UsageError(f"{path} could belong to the {' or the '.join(found)} split. Put it in a folder of that name.")
    return next((("/".join(parts[:depth]), split) for split, depth in found.items()), ("", None))


class Membership(NamedTuple):
    """The classes of some samples."""

    names: Sequence[str]
    pairs: Indices
    """A row of (sample, class) for each class that a sample has."""
    strata: Indices
    """For each sample, one number that stands for its rarest class."""

    @staticmethod
    def of(names: Sequence[str], targets: NDArray[Any]) -> "Membership":
        """From a class number for each sample, or a row of flags."""
        if targets.ndim == 1:
            return Membership(names, np.stack([np.arange(len(targets)), targets], 1), targets)
        by_rarity = np.argsort(np.count_nonzero(targets, 0), kind="stable")
        strata = np.where(targets.any(1), targets[:, by_rarity].argmax(1), targets.shape[1])
        return Membership(names, np.argwhere(targets), strata)
