"""The losses and statistics of training steps: left on the device, then read and pooled in bulk."""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainkit.data.split import Indices
from trainkit.foundations.group import Group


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

    def __init__(self, group: Group, steps_per_epoch: int) -> None:
        self._group, self._steps_per_epoch = group, steps_per_epoch
        self.unread: list[StepResult] = []
        self._window: dict[str, list[tuple[float, int]]] = {}
        self._run: dict[str, tuple[float, int]] = {}
        self._epoch = (0, 0.0, 0)

    def read(self) -> None:
        """Take in the unread steps; raises `NonFinite` for the first one that went wrong. Collective."""
        if not self.unread:
            return
        steps, self.unread = self.unread, []
        numbers = _as_floats([value for step in steps for value in _values(step)])
        own = [(next(numbers), [_refilled(part, numbers) for part in step.parts]) for step in steps]
        for step, by_rank in zip(steps, zip(*self._group.gather(own), strict=True), strict=True):
            if step.outcome != "dropped":
                self._add(step, by_rank[0][0], [part for _, parts in by_rank for part in parts])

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

    def _add(self, step: StepResult, norm: float, parts: list[PartResult]) -> None:
        values: dict[str, float] = {}
        for part in parts:
            for name, loss in part.losses.items():
                values[name] = values.get(name, 0.0) + loss
        values = {"loss": 0.0} | values | {"loss": sum(values.values(), 0.0)}
        if (
            not math.isfinite(values["loss"])
            or step.outcome == "failed"
            or (step.outcome == "updated" and not math.isfinite(norm))
        ):
            guilty = [part for part in parts if not math.isfinite(sum(part.losses.values()))]
            indices = [int(index) for part in guilty or parts for index in part.indices]
            raise NonFinite(step.step, "loss" if guilty else "gradient", indices)
        for name in dict.fromkeys(name for part in parts for name in part.statistics):
            known = [
                (p.statistics[name], len(p.indices)) for p in parts if math.isfinite(p.statistics.get(name, math.nan))
            ]
            if known:
                values[name] = sum(value * size for value, size in known) / sum(size for _, size in known)
        if step.outcome == "updated":
            values["grad_norm"] = norm

        size, epoch = step.batch_size, (step.step - 1) // self._steps_per_epoch
        for name, value in values.items():
            self._window.setdefault(name, []).append((value, size))
            total, seen = self._run.get(name, (0.0, 0))
            self._run[name] = total + value * size, seen + size
        _, total, seen = self._epoch if self._epoch[0] == epoch else (epoch, 0.0, 0)
        self._epoch = epoch, total + values["loss"] * size, seen + size


def _values(step: StepResult) -> Iterator[Any]:
    yield step.gradient_norm
    for part in step.parts:
        yield from part.losses.values()
        yield from part.statistics.values()


def _refilled(part: PartResult, numbers: Iterator[float]) -> PartResult:
    return PartResult(
        part.indices, {n: next(numbers) for n in part.losses}, {n: next(numbers) for n in part.statistics}
    )


def _as_floats(values: list[Any]) -> Iterator[float]:
    """With a single copy from the device."""
    remote = [isinstance(value, Tensor) and not value.is_cpu for value in values]
    tensors = [value.float() for value, far in zip(values, remote, strict=True) if far]
    fetched = iter(torch.stack(tensors).tolist() if tensors else ())
    return (next(fetched) if far else float(value) for value, far in zip(values, remote, strict=True))
