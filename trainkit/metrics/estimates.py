"""Scores that can be computed again without some of their samples, and so have a confidence interval.

The jackknife leaves out one group at a time. It needs no random draws, and takes one pass over the samples.
"""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Flags, Indices
from trainkit.foundations.seeds import spread

Numbers = NDArray[np.float64]
Interval = tuple[float, float]
_Z = 1.959964
_COCO_RECALLS = np.linspace(0, 1, 101)


class Baseline(NamedTuple):
    """The score of a model that has learned nothing."""

    name: str
    value: float


@dataclass(kw_only=True)
class Estimate(ABC):
    samples: Indices
    """The index of each row's sample."""
    is_share: bool = False
    """Whether it lies between 0 and 1."""
    baseline: Baseline | None = None
    unit: str | None = None
    """What a row is, if the score does not rest on each sample of the split: "prompt", say."""

    most_blocks: ClassVar[int | None] = None
    """Where scoring is slow, the groups are dealt into this many blocks, which are left out in their place."""

    @abstractmethod
    def without_each(self, blocks: Indices, count: int) -> Numbers:
        """The score without the rows of each block in turn, and last with all rows."""

    def by_sample(self) -> Numbers | None:
        """Each row's own score, where it has one."""
        return None

    def value(self) -> float:
        return float(self.without_each(np.zeros_like(self.samples), 1)[-1])

    def interval(self, groups: NDArray[Any] | None = None, value: float | None = None) -> Interval | None:
        """The 95% interval around `value`. `groups` has a number for each sample of the split."""
        *scores, whole = self.jackknife(groups)
        value, variance = float(whole) if value is None else value, _variance(np.array(scores))
        if not math.isfinite(value + variance):
            return None
        reach = student_t(len(scores) - 1) * math.sqrt(variance)
        if self.is_share and reach > 1e-9 and 0 < value < 1:
            return _wilson(value, value * (1 - value) * (_Z / reach) ** 2)
        if self.is_share:  # the samples all agree, so only their number limits the certainty
            return _wilson(value, len(np.unique(self._groups_of_rows(groups))))
        if min(value, *scores) > 0 and reach < 3 * value:  # errors and losses have a long upper tail
            return value * math.exp(-reach / value), value * math.exp(reach / value)
        return value - reach, value + reach

    def jackknife(self, groups: NDArray[Any] | None) -> Numbers:
        distinct, blocks = np.unique(self._groups_of_rows(groups), return_inverse=True)
        count = min(len(distinct), self.most_blocks or len(distinct))
        return self.without_each(blocks % count, count)

    def _groups_of_rows(self, groups: NDArray[Any] | None) -> NDArray[Any]:
        return spread(0, self.samples) if groups is None else groups[self.samples]


@dataclass(kw_only=True)
class Ratio(Estimate):
    """For each column, the sum of its parts over that of its wholes; and then the mean of those that are defined."""

    parts: NDArray[Any]
    wholes: NDArray[Any]

    def without_each(self, blocks: Indices, count: int) -> Numbers:
        return _mean_ratio(_totals_without(self.parts, blocks, count), _totals_without(self.wholes, blocks, count))

    def by_sample(self) -> Numbers:
        return _mean_ratio(*(terms.reshape(len(terms), -1) for terms in (self.parts, self.wholes)))


@dataclass(kw_only=True)
class Ranked(Estimate):
    """Mean average precision. All arrays but `positives` have an entry for each answer, such as a found box."""

    rows: Indices
    labels: Indices
    confidences: Numbers
    is_hit: Flags
    is_false: Flags
    """These two have a column for each standard of a hit, such as an IoU."""
    positives: NDArray[Any]
    """For each row and class, how many there are to find."""
    threshold: float
    """The confidence from which an answer is given."""
    is_coco: bool = False
    """Whether precision is interpolated at 101 recalls."""
    answers_every_class: bool = False
    """Whether each row has an answer for each class, as a classifier's has. A class that all rows have is left out."""

    most_blocks = 40

    def __post_init__(self) -> None:
        if self.answers_every_class:
            shares = self.positives.mean(0)
            shares = shares[(shares > 0) & (shares < 1)]
            self.baseline = Baseline("a constant answer", float(shares.mean())) if len(shares) else None

    def without_each(self, blocks: Indices, count: int) -> Numbers:
        positives = _totals_without(self.positives, blocks, count)
        if self.answers_every_class:
            positives[positives == _totals_without(np.ones(len(blocks)), blocks, count)] = 0
        areas = np.zeros_like(positives)
        for label in np.flatnonzero(positives.any(0)):
            own = np.flatnonzero(self.labels == label)
            for is_hit, is_false in zip(self.is_hit[own].T, self.is_false[own].T, strict=True):
                areas[:, label] += self._areas(own[is_hit], own[is_false], blocks, positives[:, label].clip(1))
        return _mean_ratio(areas, (positives > 0) * self.is_hit.shape[1])

    def by_sample(self) -> Numbers:
        """F1, at the threshold and by the first standard."""
        is_given = self.confidences >= self.threshold
        hits, false = (
            np.bincount(self.rows, is_given & one[:, 0], len(self.samples)) for one in (self.is_hit, self.is_false)
        )
        whole = hits + false + self.positives.sum(1)
        return np.where(whole > 0, 2 * hits / whole.clip(1), 1.0)

    def _areas(self, hits: Indices, false: Indices, blocks: Indices, positives: Numbers) -> Numbers:
        """Precision matters only at the confidences of hits, so the answers are counted between those."""
        levels = np.unique(-self.confidences[hits])

        def counted(answers: Indices) -> NDArray[Any]:
            cells = blocks[self.rows[answers]] * (len(levels) + 1) + np.searchsorted(levels, -self.confidences[answers])
            by_block = np.bincount(cells, minlength=len(positives) * (len(levels) + 1)).reshape(len(positives), -1)
            return (by_block.sum(0) - by_block)[:, :-1].cumsum(1)

        found = counted(hits)
        precision, recall = found / (found + counted(false)).clip(1), found / positives[:, None]
        if self.is_coco:
            precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            recall = np.searchsorted(_COCO_RECALLS, recall, side="right") / len(_COCO_RECALLS)
        return (precision * np.diff(recall, axis=1, prepend=0)).sum(1)


@dataclass(kw_only=True)
class Recomputed(Estimate):
    """Any score, from a function that takes a flag for each row that counts."""

    score: Callable[[Flags], float]

    most_blocks = 10

    def without_each(self, blocks: Indices, count: int) -> Numbers:
        return np.array(
            [self.score(blocks != block) if (blocks != block).any() else np.nan for block in range(count + 1)]
        )


def mean_of(samples: Indices, values: Any, is_share: bool = False) -> Ratio:
    return Ratio(samples=samples, parts=np.asarray(values, float), wholes=np.ones(len(samples)), is_share=is_share)


def joined(estimates: Sequence[Any]) -> Estimate:
    """One `Ratio` or `Ranked` over the rows of several, which are numbered anew."""
    first, sizes = estimates[0], [len(one.samples) for one in estimates]
    arrays = [name for name, value in vars(first).items() if isinstance(value, np.ndarray)]
    changes: dict[str, Any] = {name: np.concatenate([getattr(one, name) for one in estimates]) for name in arrays}
    changes["samples"] = np.arange(sum(sizes))
    if isinstance(first, Ranked):
        changes["rows"] += np.repeat(np.cumsum([0, *sizes[:-1]]), [len(one.rows) for one in estimates])
    if all(one.baseline for one in estimates):
        mean = np.average([one.baseline.value for one in estimates], weights=sizes)
        changes["baseline"] = first.baseline._replace(value=float(mean))
    return dataclasses.replace(first, **changes)


def difference(one: Estimate, other: Estimate, groups: Sequence[NDArray[Any] | None]) -> Interval | None:
    """The 95% interval of `other` minus `one`, on the same samples. `groups` are those of each, numbered alike."""
    *scores, whole = other.jackknife(groups[1]) - one.jackknife(groups[0])
    # Where few samples differ, their spread says too little. Agresti and Min add half a sample to each side.
    variance = _variance(np.array(scores)) + one.is_share / len(one.samples) ** 2
    if not math.isfinite(whole + variance):
        return None
    reach = student_t(len(scores) - 1) * math.sqrt(variance)
    widest = 1.0 if one.is_share else math.inf
    return max(float(whole - reach), -widest), min(float(whole + reach), widest)


def student_t(degrees: int) -> float:
    """The 97.5% quantile, by its series in 1/degrees. Importing SciPy would take longer than all the rest."""
    series = _Z + 2.372272 / degrees + 2.822499 / degrees**2 + 2.555850 / degrees**3 + 1.589534 / degrees**4
    return {1: 12.706, 2: 4.303}.get(degrees, series)


def _variance(scores: Numbers) -> float:
    defined = scores[np.isfinite(scores)]
    return float(defined.var() * (len(defined) - 1)) if len(defined) > 1 else math.nan


def _wilson(share: float, count: float) -> Interval:
    """As if `count` independent samples had given the share."""
    middle, weight = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    reach = _Z * math.sqrt(max(share * (1 - share), 0) / count + (_Z / (2 * count)) ** 2)
    return max(min((middle - reach) / weight, share), 0.0), min(max((middle + reach) / weight, share), 1.0)


def _totals_without(terms: NDArray[Any], blocks: Indices, count: int) -> Numbers:
    """A row for each block, and a last one from which nothing is left out."""
    by_block = np.stack([np.bincount(blocks, column, count + 1) for column in terms.reshape(len(terms), -1).T], 1)
    return by_block.sum(0) - by_block


def _mean_ratio(parts: NDArray[Any], wholes: NDArray[Any]) -> Numbers:
    is_defined = wholes > 1e-9
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(is_defined, parts / wholes, 0).sum(1) / is_defined.sum(1)
