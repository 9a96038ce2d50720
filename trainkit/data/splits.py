"""What decides a sample's split: the names of its file and folders, a column, or else a hold-out."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.info import DataInfo
from trainkit.data.split import Indices, checksum
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.seeds import Seeds, derive, permutation, spread

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NO_SPLIT, TRAIN, VAL, TEST = range(-1, 3)
"""Splits as numbers, of which millions take little room."""

_ALWAYS_TRAINS = -1
_ENOUGH_FOR_AN_EVEN_SPLIT = 50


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
        raise UsageError(f"{path} could be of the {' or the '.join(found)} split. Put it in a folder of that name.")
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


@dataclass(frozen=True)
class Undivided:
    """What decides each sample's split."""

    given: NDArray[np.int8]
    """The split that it came with."""
    is_usable: NDArray[np.bool_]
    contents: NDArray[np.int64]
    """A hash of each."""
    classes: Callable[[], Membership] | None = None
    """Asked only where samples are held out, since it is large."""
    groups: Sequence[str] = ()


@dataclass(frozen=True)
class Holdout:
    """Which samples validate. The choice has its own seed, so that runs with different `seed`s compare."""

    val_fraction: float
    split_seed: int = 0
    fold: int | None = None
    folds: int | None = None
    split_by: Literal["content", "position"] = "content"

    def __post_init__(self) -> None:
        if self.fold is not None and self.folds is None:
            raise UsageError("data.fold needs data.folds, the number of folds.")
        if self.folds is not None and (self.folds < 2 or self.fold is None or self.fold >= self.folds):
            raise UsageError("data.folds must be at least 2, with data.fold from 0 to one less than it.")

    def by_position(self, labels: Indices, groups: NDArray[Any] | None = None) -> NDArray[np.bool_]:
        """Which samples are for validation: the same share of every class, and whole groups only."""
        if self.folds is None and self.val_fraction == 0:
            return np.zeros(len(labels), bool)
        if groups is not None:
            return self._choose_groups(labels, groups)
        shuffled = permutation(derive(self.split_seed), len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        chosen = np.zeros(len(labels), bool)
        if self.folds is not None:
            chosen[by_class[self.fold :: self.folds]] = True
            return chosen
        for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
            # At least one where the class can spare it; scikit-learn would refuse a class of one.
            count = min(max(1, round(self.val_fraction * len(members))), len(members) - 1)
            chosen[members[:count]] = True
        return chosen

    def _choose_groups(self, labels: Indices, groups: NDArray[Any]) -> NDArray[np.bool_]:
        import warnings

        from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

        distinct, groups = np.unique(groups, return_inverse=True)
        if len(distinct) < (self.folds or 2):
            raise UsageError(f"{len(distinct)} group(s) are too few to split. Check data.group_column.")
        # Fractions such as 0.3 are not one fold of any number, so take several of a finer division.
        candidates = range(2, min(20, len(distinct)) + 1)
        folds = self.folds or min(candidates, key=self._distance_from_fraction)
        taken = [self.fold or 0] if self.folds else range(self._folds_to_take(folds))
        stratified = np.bincount(labels).max() >= folds
        splitter = StratifiedGroupKFold(folds) if stratified else GroupKFold(folds)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about classes with fewer members than folds
            parts = list(splitter.split(labels, labels, permutation(derive(self.split_seed), len(distinct))[groups]))
        return np.isin(np.arange(len(labels)), np.concatenate([parts[fold][1] for fold in taken]))

    def _folds_to_take(self, folds: int) -> int:
        return min(max(1, round(self.val_fraction * folds)), folds - 1)

    def _distance_from_fraction(self, folds: int) -> float:
        return round(abs(self._folds_to_take(folds) / folds - self.val_fraction), 6)


def divide(samples: Undivided, holdout: Holdout, saved_info: DataInfo | None) -> tuple[dict[str, Indices], str]:
    """The samples of each split, and the fingerprint of the whole set. `saved_info` is that of a trained model."""
    fingerprint = checksum(np.sort(samples.contents[samples.is_usable]))
    splits = np.where(samples.is_usable, np.maximum(samples.given, TRAIN), NO_SPLIT).astype(np.int8)
    if saved_info and saved_info.fingerprint != fingerprint and (samples.given == NO_SPLIT).all():
        terminal.warn(
            f"These samples differ from the run's and have no splits, so all {samples.is_usable.sum():,} are "
            "evaluated. If the model was trained on some of them, the scores are too high."
        )
        splits[samples.is_usable] = VAL
    elif (holdout.folds or VAL not in splits) and (is_pooled := samples.is_usable & (splits != TEST)).any():
        splits[is_pooled] = np.where(_validating(samples, is_pooled, holdout, quiet=bool(saved_info)), VAL, TRAIN)
    return {name: np.flatnonzero(splits == n) for n, name in enumerate(SPLITS) if n in splits}, fingerprint


def _validating(samples: Undivided, is_pooled: NDArray[np.bool_], holdout: Holdout, quiet: bool) -> NDArray[np.bool_]:
    if holdout.folds is None and holdout.val_fraction == 0:
        return np.zeros(is_pooled.sum(), bool)
    classes = samples.classes() if samples.classes else Membership.of([], np.zeros(len(is_pooled), np.int64))
    groups = list(itertools.compress(samples.groups, is_pooled))
    if holdout.split_by == "position":
        return holdout.by_position(classes.strata[is_pooled], np.array(groups) if groups else None)
    pairs = classes.pairs
    if not is_pooled.all():
        pairs = pairs[is_pooled[pairs[:, 0]]]
        pairs[:, 0] = np.cumsum(is_pooled)[pairs[:, 0]] - 1
    held = choose_by_content(holdout, samples.contents[is_pooled], pairs, groups)
    if not quiet:
        members, numbers = pairs.T
        unvalidated = np.setdiff1d(np.flatnonzero(np.bincount(numbers)), numbers[held[members]])
        absent = [classes.names[number] for number in unvalidated if classes.names]
        _point_out_uneven_split(held, 1 / holdout.folds if holdout.folds else holdout.val_fraction, absent)
    return held


def _point_out_uneven_split(held: NDArray[np.bool_], wanted_share: float, absent_classes: list[str]) -> None:
    fix = "Another data.split_seed gives another split."
    if not held.any():
        terminal.warn("Nothing is held out for validation, as no class has a sample or a group to spare.")
    elif len(held) >= _ENOUGH_FOR_AN_EVEN_SPLIT and not wanted_share / 3 <= held.mean() <= wanted_share * 2:
        terminal.warn(f"{held.mean():.0%} of the samples are held out, where {wanted_share:.0%} were asked for. {fix}")
    elif absent_classes:
        terminal.say(f"No validation sample is of the class {listing(absent_classes)}. {fix}")


def choose_by_content(
    holdout: Holdout, contents: NDArray[np.int64], memberships: Indices, groups: Sequence[str] = ()
) -> NDArray[np.bool_]:
    """Which samples are for validation.

    A hash of its content, or of its group's name, decides a sample's split, so it stays there as the set changes.
    Sets too small for that are the exception: every class must train, and something must validate.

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
            f"{len(unit_hashes)} group(s) are too few to split; those that share a sample count as one. "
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
        raise UsageError(f"Only {len(spare)} sample(s) or group(s) can be held out. Lower data.folds from {count}.")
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
    """Groups that share a sample take the highest of their hashes, so none moves from training to validation."""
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
