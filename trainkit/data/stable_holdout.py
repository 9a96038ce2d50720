"""Choosing validation samples by what they hold, so that each keeps its side as the set changes.

A sample's side follows from a hash of its content, or of its group's name, and from nothing else.
Sets too small for that are the exception: every class must train, and something must validate.
"""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainkit.data.holdout import Holdout
from trainkit.data.split import Indices
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Seeds, derive, spread

_ALWAYS_TRAINS = -1


def choose_by_content(
    holdout: Holdout, contents: NDArray[np.int64], memberships: Indices, groups: Sequence[str] = ()
) -> NDArray[np.bool_]:
    """Which samples are for validation.

    Args:
        contents: A checksum of each sample. Equal ones stay together.
        memberships: A row of (sample, class) for each class that a sample has.
        groups: The group of each sample, or none at all. A group stays together.
    """
    if holdout.folds is None and holdout.val_fraction == 0:
        return np.zeros(len(contents), bool)
    seed = derive(holdout.split_seed)
    hashes = _group_hashes(seed, groups, contents) if groups else spread(seed, contents)
    if holdout.folds is None and not groups:
        held = hashes / 2.0**64 < holdout.val_fraction
        if held.any() and _every_class_trains(held, memberships):  # as in any large set, which is slow to sort
            return held
    # A unit is what cannot be divided. Units are numbered in the order of their hashes.
    unit_hashes, unit_of = np.unique(hashes, return_inverse=True)
    if groups and len(unit_hashes) < (holdout.folds or 2):
        raise UsageError(
            f"{len(unit_hashes)} group(s) are too few to split; those that share an image count as one. "
            "Check data.group_column."
        )
    classes = _units_by_class(unit_of[memberships[:, 0]], memberships[:, 1])
    if holdout.folds is None:
        return _held_out(unit_hashes, classes, holdout.val_fraction)[unit_of]
    return _folds(unit_hashes, classes, holdout.folds)[unit_of] == holdout.fold


def _every_class_trains(held: NDArray[np.bool_], memberships: Indices) -> bool:
    samples, classes = memberships.T
    trained = np.bincount(classes[~held[samples]])
    return not held.all() and np.count_nonzero(trained) == np.count_nonzero(np.bincount(classes))


def _held_out(hashes: Seeds, classes: list[Indices], fraction: float) -> NDArray[np.bool_]:
    held = hashes / 2.0**64 < fraction
    untrained = [units for units in classes if held[units].all()]
    for units in untrained:
        held[units[-1]] = False
    if held.all():
        held[-1] = False
    if not held.any():
        held[_spare_units(len(hashes), classes)[:1]] = True
    return held


def _folds(hashes: Seeds, classes: list[Indices], count: int) -> Indices:
    folds = (hashes % np.uint64(count)).astype(np.int64)
    spare = _spare_units(len(hashes), classes)
    if len(spare) < count:
        raise UsageError(f"Only {len(spare)} image(s) or group(s) can be held out. Lower data.folds from {count}.")
    folds[np.setdiff1d(np.arange(len(folds)), spare)] = _ALWAYS_TRAINS
    for units in classes:
        if _in_one_fold(folds[units]):
            folds[units[-1]] = (folds[units[-1]] + 1) % count
    for fold in range(count):
        if fold not in folds:
            fullest = np.bincount(folds[spare]).argmax()
            folds[np.flatnonzero(folds == fullest)[-1]] = fold
    for units in classes:  # where samples have several classes, helping one class can undo another
        if _in_one_fold(folds[units]):
            folds[units[-1]] = _ALWAYS_TRAINS
    return folds


def _in_one_fold(folds: Indices) -> bool:
    return bool(folds[0] != _ALWAYS_TRAINS and (folds == folds[0]).all())


def _spare_units(count: int, classes: list[Indices]) -> Indices:
    """Those that are not the only one of a class, or of the set."""
    needed = [units[0] for units in (*classes, np.arange(count)) if len(units) == 1]
    return np.setdiff1d(np.arange(count), needed)


def _units_by_class(units: Indices, classes: Indices) -> list[Indices]:
    order = np.argsort(classes, kind="stable")
    starts = np.flatnonzero(np.diff(classes[order])) + 1
    return [np.unique(members) for members in np.split(units[order], starts) if len(members)]


def _group_hashes(seed: int, groups: Sequence[str], contents: NDArray[np.int64]) -> Seeds:
    """Groups that share an image take the highest of their hashes, so none moves from training to validation."""
    # A table that has been through pandas may spell 12 as 12.0.
    names, group_of = np.unique([re.sub(r"^(\d+)\.0$", r"\1", name) for name in groups], return_inverse=True)
    digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in names)
    hashes = spread(seed, np.frombuffer(digests, "<u8"))[group_of]
    content_of = np.unique(contents, return_inverse=True)[1]
    while True:
        joined = _highest_within(group_of, _highest_within(content_of, hashes))
        if (joined == hashes).all():
            return hashes
        hashes = joined


def _highest_within(sets: Indices, hashes: Seeds) -> Seeds:
    highest = np.zeros(sets.max() + 1, np.uint64)
    np.maximum.at(highest, sets, hashes)
    return highest[sets]
