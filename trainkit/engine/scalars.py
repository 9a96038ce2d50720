"""The losses and statistics of training steps: left on the device, then read and pooled in bulk."""

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainkit.data.split import Indices
from trainkit.foundations.group import Group
from trainkit.foundations.nested import map_tensors


class PartResult(NamedTuple):
    indices: Indices
    losses: dict[str, Any]
    """Each already multiplied by the part's share, so that they add up to the global batch's."""
    statistics: dict[str, Any]


class StepResult(NamedTuple):
    step: int
    batch_size: int
    parts: list[PartResult]
    gradient_norm: Tensor | float
    outcome: str


class Summary(NamedTuple):
    latest: float
    mean: float
    """With `median`, over the steps since the last regular log step."""
    median: float
    run_mean: float


class NonFinite(Exception):
    def __init__(self, step: int, what: str, indices: list[int]) -> None:
        self.step, self.what, self.indices = step, what, indices


class Scalars:
    """Sums are taken on the host, in step and rank order, so they do not depend on when they are read."""

    def __init__(self, group: Group, steps_per_epoch: int, on_cpu: bool) -> None:
        self._group, self._steps_per_epoch, self._on_cpu = group, steps_per_epoch, on_cpu
        self.unread: list[StepResult] = []
        self._window: dict[str, list[tuple[float, int]]] = {}
        self._run: dict[str, tuple[float, int]] = {}
        self._epoch = (0, 0.0, 0)

    def read(self) -> None:
        """Take in the unread steps; raises `NonFinite` for the first one that went wrong. Collective."""
        if not self.unread:
            return
        steps, self.unread = self.unread, []
        steps = steps if self._on_cpu else _fetched(steps)
        for step, *others in zip(*self._group.gather(steps), strict=True):
            if step.outcome != "dropped":
                self._add(step, step.parts + [part for other in others for part in other.parts])

    def summaries(self) -> dict[str, Summary]:
        return {
            name: Summary(
                latest=entries[-1][0],
                mean=sum(value * size for value, size in entries) / sum(size for _, size in entries),
                median=statistics.median(value for value, _ in entries),
                run_mean=self._run[name][0] / self._run[name][1],
            )
            for name, entries in self._window.items()
        }

    def epoch_loss(self) -> float:
        _, total, size = self._epoch
        return total / size if size else math.nan

    def start_window(self) -> None:
        self._window = {}

    def state_dict(self) -> dict[str, Any]:
        return {"window": self._window, "run": self._run, "epoch": self._epoch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._window, self._run, self._epoch = state["window"], state["run"], state["epoch"]

    def _add(self, step: StepResult, parts: list[PartResult]) -> None:
        values, norm, updated = {"loss": 0.0}, float(step.gradient_norm), step.outcome == "updated"
        for part in parts:
            for name, loss in part.losses.items():
                values["loss"] += loss
                if name != "loss":
                    values[name] = values.get(name, 0.0) + loss
        if not math.isfinite(values["loss"]) or step.outcome == "failed" or (updated and not math.isfinite(norm)):
            guilty = [part for part in parts if not math.isfinite(sum(part.losses.values()))]
            indices = [int(index) for part in guilty or parts for index in part.indices]
            raise NonFinite(step.step, "loss" if guilty else "gradient", indices)
        if parts[0].statistics or len(parts) > 1:
            values |= _mean_statistics(parts)
        if updated:
            values["grad_norm"] = norm

        size, epoch = step.batch_size, (step.step - 1) // self._steps_per_epoch
        for name, value in values.items():
            self._window.setdefault(name, []).append((value, size))
            total, seen = self._run.get(name, (0.0, 0))
            self._run[name] = total + value * size, seen + size
        _, total, seen = self._epoch if self._epoch[0] == epoch else (epoch, 0.0, 0)
        self._epoch = epoch, total + values["loss"] * size, seen + size


def _mean_statistics(parts: list[PartResult]) -> dict[str, float]:
    """By sample. A part on which a statistic is undefined, as AUC is on one class, is left out."""
    sums: dict[str, tuple[float, int]] = {}
    for part in parts:
        for name, value in part.statistics.items():
            if math.isfinite(value):
                total, size = sums.get(name, (0.0, 0))
                sums[name] = total + value * len(part.indices), size + len(part.indices)
    return {name: total / size for name, (total, size) in sums.items()}


def _fetched(steps: list[StepResult]) -> list[StepResult]:
    """With numbers in place of tensors, by a single copy from the device."""
    tensors: list[Tensor] = []
    map_tensors(steps, tensors.append)
    remote = [tensor.float() for tensor in tensors if not tensor.is_cpu]
    numbers = iter(torch.stack(remote).tolist() if remote else ())
    return map_tensors(steps, lambda tensor: tensor.item() if tensor.is_cpu else next(numbers))
