"""Each micro-batch's share of the global batch's targets. Weighted by it, their losses add up to the batch's mean."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.split import MicroBatch
from trainkit.foundations.group import Group
from trainkit.tasks.base import Task

ANY_LOSS = "*"
"""Stands for each loss that has no count of its own."""

Weights = Mapping[str, Tensor | float]


class LossWeights:
    def __init__(self, model: nn.Module, task: Task, device: torch.device) -> None:
        self._model = model
        self._task = task
        self._device = device
        self._may_count = task.may_count_targets(model)
        self._known_names: list[str] = []

    def of(self, parts: list[MicroBatch], batch_size: int, group: Group) -> list[Weights]:
        """For each part, a weight by the name of the loss. Collective."""
        weights: list[Any] = [{ANY_LOSS: len(part.indices) / batch_size} for part in parts]
        if not self._may_count:
            return weights
        counts = [self._count(part) for part in parts]
        names = self._agree_on_names({name for counted in counts for name in counted}, group)
        if not names:
            return weights

        rows = [
            [counted.get(name, counted.get(ANY_LOSS, len(part.indices))) for name in names]
            for part, counted in zip(parts, counts, strict=True)
        ]
        table = torch.zeros(len(parts), len(names), device=self._device)
        for cells, row in zip(table, rows, strict=True):
            for cell, count in zip(cells, row, strict=True):
                cell.fill_(count)
        table /= group.all_reduce_sum(table.sum(0)).clamp_min(torch.finfo().tiny)

        # Where reading costs nothing, a weight of zero is seen, and its loss left out with its gradient.
        shares = table.tolist() if table.is_cpu else table
        for weight, row, row_shares in zip(weights, rows, shares, strict=True):
            for name, count, share in zip(names, row, row_shares, strict=True):
                is_known_to_be_zero = not isinstance(count, Tensor) and count == 0
                weight[name] = 0.0 if is_known_to_be_zero else share
        return weights

    def _count(self, part: MicroBatch) -> Mapping[str, Any]:
        counts = self._task.count_targets(self._model, part.batch)
        named = counts if isinstance(counts, Mapping) else {ANY_LOSS: counts}
        return {name: count for name, count in named.items() if count is not None}

    def _agree_on_names(self, own: Collection[str], group: Group) -> list[str]:
        """The losses that any rank has counted in this step. Names travel only when one is new."""
        known = self._known_names
        has_new = any(name not in known for name in own)
        is_any_new, *are_counted = group.all_reduce_max([has_new, *(name in own for name in known)])
        if not is_any_new:
            return [name for name, is_counted in zip(known, are_counted, strict=True) if is_counted]
        names = sorted(set().union(*group.gather(own)))
        self._known_names = sorted({*known, *names})
        return names


def weighted(losses: Mapping[str, Tensor], weights: Weights) -> dict[str, Tensor]:
    """A loss over no targets is NaN, and must not count."""
    result = {}
    for name, loss in losses.items():
        weight = weights[name] if name in weights else weights[ANY_LOSS]
        if not isinstance(weight, float):
            result[name] = torch.where(weight > 0, loss * weight, 0)
        elif weight == 1:
            result[name] = loss
        elif weight != 0:
            result[name] = loss.float() * weight
    return result
