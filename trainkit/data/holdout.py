"""Draws the validation samples. What cannot be divided, such as a group or a sample's copies, is called a unit."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Flags, Indices
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Seeds, derive, permutation

SplitBy = Literal["stratified", "content", "position"]
_ALWAYS_TRAINS = -1
_GOLDEN_RATIO = 1.618033988749895  # its multiples spread evenly between the whole numbers


@dataclass(frozen=True)
class Holdout:
    """Which samples validate. The choice has its own seed, so that runs with different `seed`s compare."""

    val_fraction: float
    split_seed: int = 0
    fold: int | Literal["all"] | None = None
    folds: int | None = None
    split_by: SplitBy = "stratified"

    def __post_init__(self) -> None:
        if self.fold is not None and self.folds is None:
            raise UsageError("data.fold needs data.folds, the number of folds.")
        if self.folds is not None and (self.folds < 2 or self.fold not in (*range(self.folds), "all")):
            raise UsageError("data.folds must be at least 2, with data.fold from 0 to one less than it, or all.")

    @property
    def share(self) -> float:
        return 0 if self.fold == "all" else 1 / self.folds if self.folds else self.val_fraction

    def by_hash(self, units: Seeds, memberships: Indices, is_barred: Flags) -> Flags:
        """Which samples are for validation. Every class keeps some to train on.

        Args:
            units: A hash for each sample. Equal ones stay together, and the lowest are held out first.
            memberships: A row of (sample, class) for each class that a sample has.
            is_barred: Which samples must train.
        """
        hashes, unit_of = np.unique(units, return_inverse=True)
        may_validate = np.bincount(unit_of, is_barred) == 0
        classes = _by_class(unit_of[memberships[:, 0]], memberships[:, 1])
        if self.split_by == "content":
            own = [one.units for one in classes]
            held = (
                _dealt(hashes % np.uint64(self.folds), own, self.folds) == self.fold
                if self.folds
                else (_below(hashes, own, self.share))
            )
        else:
            without = np.flatnonzero(np.bincount(memberships[:, 0], minlength=len(units)) == 0)
            strata = sorted(classes, key=lambda one: one.sizes.sum()) + _by_class(unit_of[without], 0 * without)
            if self.folds:
                drawn = _stratified_folds(len(hashes), strata, self.folds)
                held = _dealt(drawn, [one.units for one in classes], self.folds) == self.fold
            else:
                held = _stratified(strata, may_validate, self.share)
        return (held & may_validate)[unit_of]

    def by_position(self, labels: Indices, groups: NDArray[Any] | None = None) -> NDArray[np.bool_]:
        """Which samples are for validation: the same share of every class, and whole groups only."""
        if groups is not None:
            return self._choose_groups(labels, groups)
        shuffled = permutation(derive(self.split_seed), len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        chosen = np.zeros(len(labels), bool)
        if self.folds is not None:
            chosen[by_class[int(self.fold or 0) :: self.folds]] = True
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
        # Fractions such as 0.3 are not one fold of any number, so take several of a finer division.
        candidates = range(2, min(20, len(distinct)) + 1)
        folds = self.folds or min(candidates, key=self._distance_from_fraction)
        taken = [int(self.fold or 0)] if self.folds else range(self._folds_to_take(folds))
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


class _Stratum(NamedTuple):
    units: Indices
    """Those that hold a class, in the order of their hashes."""
    sizes: Indices
    """How many of its samples each has."""
    number: int


def _by_class(units: Indices, classes: Indices) -> list[_Stratum]:
    order = np.argsort(classes, kind="stable")
    starts = np.flatnonzero(np.diff(classes[order])) + 1
    by_class = (own for own in np.split(order, starts) if len(own))
    return [_Stratum(*np.unique(units[own], return_counts=True), int(classes[own[0]])) for own in by_class]


def _stratified(strata: list[_Stratum], may_validate: Flags, share: float) -> Flags:
    """The rarest class chooses first. A new sample displaces at most the last one that its class took."""
    held, is_free = np.zeros_like(may_validate), may_validate.copy()
    is_free[[units[-1] for units, *_ in strata if may_validate[units].all()]] = False  # so that each class trains
    for units, sizes, _ in strata:
        wanted = share * sizes.sum()
        # A unit is taken if that brings the class nearer to its share. One that is too large is passed over.
        while (fits := is_free[units] & (sizes / 2 <= (lack := wanted - sizes[held[units]].sum()))).any():
            taken = units[fits][np.cumsum(sizes[fits]) - sizes[fits] / 2 <= lack]
            held[taken], is_free[taken] = True, False
        if wanted >= 0.5 and not held[units].any() and (free := is_free[units]).any():
            smallest = units[free][sizes[free].argmin()]
            held[smallest], is_free[smallest] = True, False
    if not held.any():
        held[np.flatnonzero(is_free)[:1]] = True
    return held


def _stratified_folds(count: int, strata: list[_Stratum], folds: int) -> Indices:
    """Each class's units are laid round a circle, of which a fold takes an arc for what it still lacks."""
    drawn = np.full(count, -1)
    for units, sizes, number in strata:
        if (is_open := drawn[units] < 0).any():
            lack = (sizes.sum() / folds - np.bincount(drawn[units[~is_open]], sizes[~is_open], folds)).clip(0)
            own = sizes[is_open]
            places = ((np.cumsum(own) - own / 2) / own.sum() + number * _GOLDEN_RATIO) % 1
            drawn[units[is_open]] = np.searchsorted(np.cumsum(lack)[:-1] / lack.sum(), places, side="right")
    return drawn


def _below(hashes: Seeds, classes: list[Indices], fraction: float) -> Flags:
    held = hashes / 2.0**64 < fraction
    untrained = [units for units in classes if held[units].all()]
    for units in untrained:
        held[units[-1]] = False
    if held.all():
        held[-1] = False
    if not held.any():
        held[_spare_units(len(hashes), classes)[:1]] = True
    return held


def _dealt(drawn: NDArray[Any], classes: list[Indices], count: int) -> Indices:
    """The drawn folds, mended so that none is empty and every class trains in each."""
    folds = drawn.astype(np.int64)
    spare = _spare_units(len(folds), classes)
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
