"""What each sample's label should be, by linear models that have seen neither it nor its copies.

They are ridge regressions. Those have a closed form, so a fold costs little more than its own samples, and their
squared loss lets a wrong label pull on them less than cross-entropy would.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.foundations import pulse

FOLDS = 10
PENALTY = 1.0  # times the number of features
_ROWS_AT_ONCE = 8192
_SHARPNESSES = [2 ** (power / 2) for power in range(2, 15)]


def folds_of(groups: Tensor, strata: Tensor) -> Tensor:
    """Each group's members share a fold. The groups are dealt out by class, so that a class is in several folds."""
    group_strata = torch.zeros(int(groups.max()) + 1, dtype=torch.long).scatter_reduce_(0, groups, strata, "amax")
    shuffled = torch.randperm(len(group_strata), generator=torch.Generator().manual_seed(0))
    dealt = shuffled[group_strata[shuffled].argsort(stable=True)]
    return (dealt.argsort() % FOLDS)[groups]


def held_out_estimates(features: Tensor, targets: Tensor, weights: Tensor, folds: Tensor) -> Tensor:
    """N×T estimates of N×T `targets`, each from the other folds. A sample without weight is only estimated."""
    variance, mean = torch.var_mean(features, 0, correction=0)
    scale = (variance + variance.mean()).sqrt().clamp_min(1e-8)

    def design(rows: Tensor) -> Tensor:
        return F.pad((features[rows] - mean) / scale, (0, 1), value=1.0)

    def moments(rows: Tensor) -> Tensor:
        """XᵀWX beside XᵀWY."""
        pulse.tick()
        total = torch.zeros(len(mean) + 1, len(mean) + 1 + targets.shape[1], dtype=torch.float64)
        for block in rows.split(_ROWS_AT_ONCE):
            inputs = design(block)
            total += (inputs * weights[block, None]).T @ torch.cat([inputs, targets[block].float()], 1)
        return total

    members = [(folds == fold).nonzero()[:, 0] for fold in range(FOLDS)]
    of_folds = list(map(moments, members))
    of_all = sum(of_folds)
    penalty = torch.full((len(mean) + 1,), PENALTY * len(mean), dtype=torch.float64)
    penalty[-1] = 1e-6  # the bias is free
    estimates = torch.empty(targets.shape)
    for rows, own in zip(members, of_folds, strict=True):
        gram, cross = (of_all - own).tensor_split([len(penalty)], dim=1)
        estimates[rows] = design(rows) @ torch.linalg.solve(gram + penalty.diag(), cross).float()
    return estimates


def class_probabilities(features: Tensor, labels: Tensor, classes: int, folds: Tensor) -> Tensor:
    """Every class weighs the same, or the members of a rare one would all look wrong."""
    counts = labels.bincount(minlength=classes)
    weights = len(labels) / (counts > 0).sum() / counts[labels]
    scores = held_out_estimates(features, labels[:, None] == torch.arange(classes), weights, folds)
    scores[:, counts == 0] = -torch.inf
    some = slice(None, None, 1 + len(labels) // _ROWS_AT_ONCE)
    sharpness = min(_SHARPNESSES, key=lambda factor: float(F.cross_entropy(factor * scores[some], labels[some])))
    return scores.mul_(sharpness).softmax(1)
