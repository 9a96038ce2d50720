"""Averages of the losses and statistics of training steps, over all ranks."""

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from trainkit.engine.results import Outcome, PartResult, StepResult, UpdateResult, read_in_place
from trainkit.foundations.group import Group
from trainkit.runs.monitor import name_of_loss
from trainkit.tasks.base import DEFAULT_UPDATE

_MOST_UNREAD_STEPS = 200


class Summary(NamedTuple):
    latest: float
    mean: float
    """With `median`, over the steps since the last regular log step."""
    median: float
    run_mean: float


class NonFinite(Exception):
    def __init__(self, step: int, what: str, indices: list[int]) -> None:
        self.step = step
        self.what = what
        self.indices = indices


class TrainingAverages:
    """Sums are taken on the host, in step and rank order, so they do not depend on when they are read."""

    def __init__(self, group: Group, steps_per_epoch: int) -> None:
        self._group = group
        self._steps_per_epoch = steps_per_epoch
        self._unread: list[StepResult] = []
        self._window: dict[str, list[tuple[float, int]]] = {}
        """A value and a batch size for each step."""
        self._run: dict[str, tuple[float, int]] = {}
        """A weighted sum and its samples."""
        self._epoch = (0, 0.0, 0)
        """Its number, then the same for its loss."""

    def add(self, step: StepResult) -> bool:
        """Returns whether it is time to `read`."""
        self._unread.append(step)
        return step.outcome is Outcome.FAILED or len(self._unread) >= _MOST_UNREAD_STEPS

    def read(self) -> None:
        """Wait for the device and take in the steps. Raises `NonFinite` for the first that went wrong. Collective."""
        steps, self._unread = self._unread, []
        if not steps:
            return
        read_in_place(steps)
        for step, *of_other_ranks in zip(*self._group.gather(steps), strict=True):
            for other in of_other_ranks:
                for update, theirs in zip(step.updates, other.updates, strict=True):
                    update.parts += theirs.parts
            if step.outcome is not Outcome.DROPPED:
                self._include(step)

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

    def logged_values(self) -> dict[str, float]:
        summaries = self.summaries()
        means = {f"train/{name}": summary.mean for name, summary in summaries.items()}
        return means | {f"train_latest/{name}": summary.latest for name, summary in summaries.items()}

    def epoch_loss(self) -> float:
        _, total, samples = self._epoch
        return total / samples if samples else math.nan

    def start_window(self) -> None:
        self._window = {}

    def state_dict(self) -> dict[str, Any]:
        return {"window": self._window, "run": self._run, "epoch": self._epoch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._window = state["window"]
        self._run = state["run"]
        self._epoch = state["epoch"]

    def _include(self, step: StepResult) -> None:
        values = step_values(step)
        if step.outcome is Outcome.FAILED or not math.isfinite(sum(values.values())):
            for update in step.updates:
                _raise_if_non_finite(step.step, update)
        size = step.batch_size
        for name, value in values.items():
            self._window.setdefault(name, []).append((value, size))
            total, samples = self._run.get(name, (0.0, 0))
            self._run[name] = total + value * size, samples + size
        epoch = (step.step - 1) // self._steps_per_epoch
        _, total, samples = self._epoch if self._epoch[0] == epoch else (epoch, 0.0, 0)
        self._epoch = epoch, total + values["loss"] * size, samples + size


def step_values(step: StepResult) -> dict[str, float]:
    """What a step that has been read logs, without the `train/` in front."""
    values = {"loss": 0.0}
    for update in step.updates:
        prefix = "" if update.name == DEFAULT_UPDATE else f"{update.name}_"
        for part in update.parts:
            for name, loss in part.losses.items():
                values["loss"] += loss
                if prefix:
                    values[f"{prefix}loss"] = values.get(f"{prefix}loss", 0.0) + loss
                if name not in ("loss", f"{prefix}loss"):
                    values[name_of_loss(name)] = values.get(name_of_loss(name), 0.0) + loss
        if update.parts[0].statistics or len(update.parts) > 1:
            values |= _mean_statistics(update.parts)
        if update.outcome is Outcome.UPDATED:
            values[f"{prefix}grad_norm"] = update.gradient_norm
    return values


def _raise_if_non_finite(step: int, update: UpdateResult) -> None:
    """An update whose outcome was not read at the time counts as `UPDATED`, and is found out here."""
    guilty = [part for part in update.parts if not math.isfinite(sum(part.losses.values()))]
    is_spoiled = update.outcome is Outcome.UPDATED and not math.isfinite(update.gradient_norm)
    if guilty or is_spoiled or update.outcome is Outcome.FAILED:
        indices = [int(index) for part in guilty or update.parts for index in part.indices]
        raise NonFinite(step, "loss" if guilty else "gradient", indices)


def _mean_statistics(parts: list[PartResult]) -> dict[str, float]:
    """By sample. A part on which a statistic is undefined, as AUC is on one class, is left out."""
    sums: dict[str, tuple[float, int]] = {}
    for part in parts:
        for name, value in part.statistics.items():
            if math.isfinite(value):
                total, samples = sums.get(name, (0.0, 0))
                sums[name] = total + value * len(part.indices), samples + len(part.indices)
    return {name: total / samples for name, (total, samples) in sums.items()}
