"""The three kinds of finding. Their scores go from 0 to 1, and rank them together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.foundations.errors import listing
from trainkit.workflows.audit import judges
from trainkit.workflows.audit.neighbours import Neighbours, nearest
from trainkit.workflows.audit.subjects import Subject

_NEIGHBOURS = 8
_NEIGHBOURS_COMPARED = 4
_LEAST_SIMILARITY = 0.5
_OUTLIER_DEVIATIONS = 2.5
_WRONG_VALUE_DEVIATIONS = 4.0
_FEWEST_FOR_OUTLIERS = 20
_ROWS_AT_ONCE = 8192
_SIDES_TO_KEEP = ("test", "val", "train")


@dataclass(frozen=True)
class Finding:
    row: int
    issue: Literal["label", "duplicate", "outlier"]
    score: float
    note: str
    suggested: str = ""
    original: int | None = None
    """The copy that is not listed, and so stays."""


class Auditor:
    def __init__(self, subject: Subject, features: Tensor, contents: Indices, targets: Tensor) -> None:
        self._subject = subject
        self._info = subject.info
        self._features = features
        self._contents = contents
        self._targets = targets

    def findings(self) -> list[Finding]:
        """Worst first."""
        neighbours = nearest(self._features, _NEIGHBOURS)
        groups, likeness = self._groups_of_copies(neighbours)
        blank = set(self._subject.blank().tolist())
        outliers = list(self._outliers(neighbours, groups, blank))
        labels = [finding for finding in self._wrong_labels(groups) if finding.row not in blank]
        duplicates = self._duplicates(groups, likeness, {finding.row for finding in labels})
        return sorted([*labels, *duplicates, *outliers], key=lambda finding: (-round(finding.score, 4), finding.row))

    def label_of(self, row: int) -> str:
        return self._described(self._targets[row])

    def _described(self, target: Tensor) -> str:
        if self._info.target_names:
            values = zip(self._info.target_names, target.tolist(), strict=True)
            return "; ".join(f"{name} {value:.6g}" for name, value in values if value == value)  # not NaN
        numbers = target.nonzero()[:, 0].tolist() if target.ndim else [int(target)]
        return ";".join(self._info.classes[number] for number in numbers) if self._info.classes else ""

    def _groups_of_copies(self, neighbours: Neighbours) -> tuple[Tensor, Tensor]:
        """A number that copies share, and each sample's likeness to its closest copy."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        count = len(self._features)
        rows, places = (neighbours.similarities[:, :_NEIGHBOURS_COMPARED] > _LEAST_SIMILARITY).nonzero().T
        candidates = torch.stack([rows, neighbours.rows[rows, places]], 1).sort(1).values.unique(dim=0)
        likeness = self._subject.likeness(candidates.numpy()) if len(candidates) else torch.zeros(0)
        is_copy = likeness >= self._subject.least_likeness

        _, firsts, of_content = np.unique(self._contents, return_index=True, return_inverse=True)
        equal = torch.from_numpy(np.stack([np.arange(count), firsts[of_content]], 1))
        equal = equal[equal[:, 0] != equal[:, 1]]
        pairs = torch.cat([candidates[is_copy], equal])
        likeness = torch.cat([likeness[is_copy].clamp(max=1), torch.ones(len(equal))])
        _, groups = connected_components(
            coo_array((np.ones(len(pairs)), tuple(pairs.T.numpy())), (count, count)), False
        )
        closest = torch.zeros(count).scatter_reduce_(0, pairs.flatten(), likeness.repeat_interleave(2), "amax")
        return torch.from_numpy(groups).long(), closest

    def _duplicates(self, groups: Tensor, likeness: Tensor, doubted: set[int]) -> Iterator[Finding]:
        """All but one of each group. The one to stay has an undoubted label, and is evaluated if any of them is."""
        sides = self._subject.pool.sides
        members: dict[int, list[int]] = {}
        for row in (groups.bincount()[groups] > 1).nonzero()[:, 0].tolist():
            members.setdefault(int(groups[row]), []).append(row)
        for rows in members.values():
            kept = min(
                rows, key=lambda row: (row in doubted, _SIDES_TO_KEEP.index(sides[row]), -self._subject.size(row))
            )
            for row in (row for row in rows if row != kept):
                harms = [f"in {sides[kept]}"] * (sides[row] != sides[kept])
                harms += [f"labelled {self.label_of(kept)}"] * (self.label_of(row) != self.label_of(kept))
                note = f"its copy is {' and '.join(harms)}" if harms else "its copy has the same split and label"
                # A copy that agrees with the original only counts it twice.
                yield Finding(row, "duplicate", float(likeness[row]) * (1 if harms else 0.2), note, original=kept)

    def _outliers(self, neighbours: Neighbours, groups: Tensor, blank: set[int]) -> Iterator[Finding]:
        yield from (Finding(row, "outlier", 1.0, "it is blank") for row in blank)
        if len(groups) < _FEWEST_FOR_OUTLIERS:
            return
        if self._info.classes and not self._info.multi_label:
            distances = 1 - _similarity_to_a_class(self._features, self._targets)
            note = "it is unlike every class"
        else:
            is_other = groups[neighbours.rows] != groups[:, None]
            distances = 1 - (neighbours.similarities * is_other).sum(1) / is_other.sum(1)  # NaN among many copies
            note = f"it is unlike the other {self._subject.noun}s"
        deviations = _deviations(distances - distances.nanmedian())
        for row in (deviations > _OUTLIER_DEVIATIONS).nonzero()[:, 0].tolist():
            if row not in blank:
                # A rare sample may well be a right one, so these rank below the surest of the other findings.
                yield Finding(row, "outlier", 0.8 * _score(float(deviations[row]), _OUTLIER_DEVIATIONS), note)

    def _wrong_labels(self, groups: Tensor) -> Iterator[Finding]:
        if self._info.target_names:
            return self._wrong_values(judges.folds_of(groups, torch.zeros_like(groups)), self._info.target_names)
        if not self._info.classes:
            return iter(())
        if self._info.multi_label:
            return self._wrong_flags(judges.folds_of(groups, torch.zeros_like(groups)))
        return self._wrong_classes(judges.folds_of(groups, self._targets), self._info.classes)

    def _wrong_classes(self, folds: Tensor, classes: Sequence[str]) -> Iterator[Finding]:
        labels = self._targets
        probabilities = judges.class_probabilities(self._features, labels, len(classes), folds)
        best, suggested = probabilities.max(1)
        given = probabilities.gather(1, labels[:, None])[:, 0]
        in_folds = (
            (labels * judges.FOLDS + folds).bincount(minlength=len(classes) * judges.FOLDS).view(-1, judges.FOLDS)
        )
        is_judged = (in_folds > 0).sum(1)[labels] > 1
        if not is_judged.all():
            alone = listing(classes[number] for number in labels[~is_judged].unique().tolist())
            terminal.warn(f"Labels cannot be judged in a class of one {self._subject.noun} and its copies: {alone}.")
        for row in ((suggested != labels) & is_judged).nonzero()[:, 0].tolist():
            name = classes[int(suggested[row])]
            note = f"{best[row]:.0%} {name}, {given[row]:.0%} {self.label_of(row)}"
            yield Finding(row, "label", float(best[row] - given[row]), note, name)

    def _wrong_flags(self, folds: Tensor) -> Iterator[Finding]:
        flags = self._targets > 0.5
        estimates = judges.held_out_estimates(self._features, flags, torch.ones(len(flags)), folds)
        # Estimates shrink towards a label's frequency, so each is placed between the usual ones with and without it.
        with_it, without_it = (estimates.where(side, torch.nan).nanmedian(0).values for side in (flags, ~flags))
        places = (estimates - without_it) / (with_it - without_it)
        doubts = (2 * torch.where(flags, 1 - places, places) - 1).where(with_it > without_it, 0).clamp(0, 1)
        for row in doubts.amax(1).nonzero()[:, 0].tolist():
            worst = int(doubts[row].argmax())
            note = f"it seems {'not ' * bool(flags[row, worst])}to be {(self._info.classes or [])[worst]}"
            yield Finding(
                row, "label", float(doubts[row, worst]), note, self._described(flags[row] ^ (doubts[row] > 0))
            )

    def _wrong_values(self, folds: Tensor, names: Sequence[str]) -> Iterator[Finding]:
        columns = []
        for values in self._targets.T:
            middle = values.nanmedian()
            bounded = values.clamp(*values.nanquantile(torch.tensor([0.02, 0.98])))  # or one slip would bend the model
            offsets = (bounded - middle).nan_to_num()[:, None]
            columns.append(middle + judges.held_out_estimates(self._features, offsets, values.isfinite(), folds)[:, 0])
        estimates = torch.stack(columns, 1)
        deviations = torch.stack(
            [_deviations(errors).abs() for errors in (self._targets - estimates).T], 1
        ).nan_to_num()
        for row in (deviations.amax(1) > _WRONG_VALUE_DEVIATIONS).nonzero()[:, 0].tolist():
            worst = int(deviations[row].argmax())
            note = f"its {names[worst]} is {deviations[row, worst]:.1f} times as far from the estimate as is usual"
            suggested = self._described(estimates[row].where(deviations[row] > _WRONG_VALUE_DEVIATIONS, torch.nan))
            yield Finding(row, "label", _score(float(deviations[row, worst]), _WRONG_VALUE_DEVIATIONS), note, suggested)


def _similarity_to_a_class(features: Tensor, labels: Tensor) -> Tensor:
    """The cosine to the nearest class's mean, without the sample itself. Strays that are alike cannot hide from it."""
    units = F.normalize(features, dim=1)
    sums = torch.zeros(int(labels.max()) + 1, units.shape[1]).index_add_(0, labels, units)
    highest = []
    for block, own in zip(units.split(_ROWS_AT_ONCE), labels.split(_ROWS_AT_ONCE), strict=True):
        to_its_own = F.cosine_similarity(block, sums[own] - block)
        highest.append((block @ F.normalize(sums, dim=1).T).scatter_(1, own[:, None], to_its_own[:, None]).amax(1))
    return torch.cat(highest)


def _deviations(differences: Tensor) -> Tensor:
    """In standard deviations, as the median gives those for normal values. The extremes cannot inflate that."""
    return differences / (1.4826 * differences.abs().nanmedian()).clamp_min(1e-12)


def _score(deviations: float, threshold: float) -> float:
    """A tenth at the threshold, and towards 1 beyond it."""
    return 1 - 0.9 * (threshold / deviations) ** 3
