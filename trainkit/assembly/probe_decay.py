"""`optimizer.weight_decay=auto`: how strongly a probe is regularised, by cross-validation on its training features.

The optimizer keeps one decay, and the head divides the features by a strength. Under AdamW that is a decay so many
times as high at a rate so many times as low, so it is stable at any strength. A checkpoint holds it with the head.
"""

import copy
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.data.bundle import Data
from trainkit.data.info import DataInfo
from trainkit.data.split import Indices
from trainkit.foundations import pulse
from trainkit.foundations.seeds import derive, permutation
from trainkit.optim.groups import OptimizerRecipe
from trainkit.optim.schedule import Schedule

DECAY = 10.0
"""At a strength of 1."""
STRENGTHS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e6)
"""The last leaves only the bias, and so predicts the mean."""
_FOLDS = 5
_ENOUGH_HELD_OUT = 2000  # samples, after which further folds are not worth their time
_MOST_STEPS = 500  # a head has settled by then


@dataclass
class Training:
    """How the run will train its head."""

    optimizer: OptimizerRecipe
    schedule: Schedule
    steps: int


def best_strength(features: Tensor, targets: Tensor, outputs: int, data: Data, training: Training) -> float:
    """One of those whose held-out error is within two standard errors of the lowest. `features` are standardised.

    For numbers it is the strongest, since a head that overfits does worse than the mean. For classes it is the nearest
    to 1, since a head that is held back too much gives every sample the largest class.
    """
    groups = data.groups_in("train")
    groups = np.unique(np.arange(len(features)) if groups is None else groups, return_inverse=True)[1]
    if not groups.any():
        return 1.0
    folds = _folds_of(groups, targets)
    errors = torch.zeros(int(groups.max()) + 1, len(STRENGTHS))
    for fold in np.unique(folds):
        held_out = np.flatnonzero(folds == fold)
        heads = _trained(
            _Heads(features.shape[1], outputs), features, targets, np.flatnonzero(folds != fold), data, training
        )
        with torch.no_grad():
            found = _errors(heads(features[held_out]), targets[held_out], data.info)
        errors.index_add_(0, torch.from_numpy(groups[held_out]), found)
        if (folds <= fold).sum() >= _ENOUGH_HELD_OUT:
            break
    errors = errors[np.unique(groups[folds <= fold])]
    gaps = errors - errors[:, [int(errors.mean(0).nan_to_num(math.inf).argmin())]]
    is_as_good = gaps.mean(0) <= 2 * gaps.std(0, correction=0) / math.sqrt(len(gaps))
    good = list(itertools.compress(STRENGTHS, is_as_good)) or [1.0]
    return max(good) if data.info.target_names else min(good, key=lambda strength: abs(math.log(strength)))


def _folds_of(groups: Indices, targets: Tensor) -> Indices:
    """Of each sample. A group stays in one fold, and each class is spread over all."""
    firsts = np.unique(groups, return_index=True)[1]
    order = permutation(0, len(firsts))
    if targets.ndim == 1:
        order = order[np.argsort(targets.numpy()[firsts[order]], kind="stable")]
    return (np.argsort(order) % _FOLDS)[groups]


class _Heads(nn.Linear):
    """One for each strength, side by side, so that they train in one matrix product."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs * len(STRENGTHS), device="meta")
        self.weight = nn.Parameter(torch.zeros(self.weight.shape))
        self.bias = nn.Parameter(torch.zeros(self.bias.shape))
        self._strengths = torch.tensor(STRENGTHS).repeat_interleave(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return (F.linear(features, self.weight) / self._strengths + self.bias).unflatten(1, (len(STRENGTHS), -1))


def _trained(heads: _Heads, features: Tensor, targets: Tensor, rows: Indices, data: Data, training: Training) -> _Heads:
    optimizer, _ = training.optimizer.build(heads, nn.Module(), data.batch_size)
    steps, per_epoch = min(training.steps, _MOST_STEPS), math.ceil(len(rows) / data.batch_size)
    schedule = copy.deepcopy(training.schedule)
    schedule.bind(optimizer, steps, per_epoch)
    for step in range(steps):
        pulse.tick()
        if step % per_epoch == 0:
            batches = torch.from_numpy(rows[permutation(derive(step), len(rows))]).tensor_split(per_epoch)
        batch = batches[step % per_epoch]
        schedule.apply(step)
        _losses(heads(features.index_select(0, batch)), targets[batch], data.info).mean(0).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return heads


def _errors(scores: Tensor, targets: Tensor, info: DataInfo) -> Tensor:
    """For classes, the mistakes. Their loss would reward confidence, which is calibrated afterwards anyway."""
    if info.target_names:
        return _losses(scores, targets, info)
    if targets.ndim == 1:
        return (scores.argmax(2) != targets[:, None]).float()
    return ((scores > 0) != targets[:, None].bool()).float().mean(2)


def _losses(scores: Tensor, targets: Tensor, info: DataInfo) -> Tensor:
    """For each sample and strength: the cross-entropy, or the squared error of standardised numbers."""
    if targets.ndim == 1:
        return F.cross_entropy(scores.mT, targets.long()[:, None].expand(scores.shape[:2]), reduction="none")
    wanted = targets.float()[:, None].expand_as(scores)
    if not info.target_names:
        return F.binary_cross_entropy_with_logits(scores, wanted, reduction="none").mean(2)
    wanted = (wanted - torch.tensor(info.target_means)) / torch.tensor(info.target_stds)
    return ((scores - wanted.nan_to_num()).square() * wanted.isfinite()).mean(2)
