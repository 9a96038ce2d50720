"""Choosing validation samples. The choice has its own seed, so that runs with different `seed`s compare."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Indices
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import derive, permutation


@dataclass(frozen=True)
class Holdout:
    val_fraction: float
    split_seed: int = 0
    fold: int | None = None
    folds: int | None = None

    def __post_init__(self) -> None:
        if self.fold is not None and self.folds is None:
            raise UsageError("data.fold needs data.folds, the number of folds.")
        if self.folds is not None and (self.folds < 2 or self.fold is None or self.fold >= self.folds):
            raise UsageError("data.folds must be at least 2, with data.fold from 0 to one less than it.")

    def choose(self, labels: Indices, groups: NDArray[Any] | None = None) -> NDArray[np.bool_]:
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
