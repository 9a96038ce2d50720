"""The optimizer and the scheduler that `configure_optimizers` returns."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainkit.foundations.errors import UsageError, suggest
from trainkit.optim.schedule import Schedule
from trainkit.tasks.lightning.logged import logged_name

Metrics = Callable[[], Mapping[str, float]]


def unpacked(given: Any, metrics: Metrics) -> tuple[torch.optim.Optimizer, Schedule]:
    """`given` is in any of Lightning's forms. `metrics` gives the latest logged values."""
    if isinstance(given, list | tuple) and len(given) == 1:
        (given,) = given
    optimizers, schedulers, monitor = [given], [], None
    if isinstance(given, Mapping):
        optimizers, monitor = [given.get("optimizer")], given.get("monitor")
        schedulers = [given["lr_scheduler"]] if given.get("lr_scheduler") else []
    elif isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], list | tuple):
        optimizers, schedulers = given
    if len(optimizers) != 1 or len(schedulers) > 1 or not isinstance(optimizers[0], torch.optim.Optimizer):
        raise UsageError(
            "configure_optimizers must return one optimizer, and at most one scheduler. For several optimizers, "
            "write a task with Task.updates; for several schedulers, use torch's SequentialLR or ChainedScheduler."
        )
    closure = inspect.signature(optimizers[0].step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise UsageError(
            f"configure_optimizers: {type(optimizers[0]).__name__} needs a closure, and trainkit computes each "
            "batch's gradient only once. Use another optimizer."
        )
    if not schedulers:
        return optimizers[0], _RatesLeftAlone()
    options = schedulers[0] if isinstance(schedulers[0], Mapping) else {"scheduler": schedulers[0]}
    return optimizers[0], ModulesSchedule({"monitor": monitor, **options}, metrics)


class _RatesLeftAlone(Schedule):
    """The module may set them itself."""

    def apply(self, steps_done: int) -> None:
        pass


class ModulesSchedule(Schedule):
    """Steps the module's own scheduler when Lightning would. A resume replays it, so any scheduler resumes exactly."""

    def __init__(self, options: Mapping[str, Any], metrics: Metrics) -> None:
        super().__init__()
        self.scheduler = options["scheduler"]
        self._interval, self._frequency = options.get("interval", "epoch"), options.get("frequency", 1)
        if self._interval not in ("epoch", "step"):
            raise UsageError(f"configure_optimizers: the interval must be 'epoch' or 'step', not {self._interval!r}.")
        self._follows_a_metric = isinstance(self.scheduler, ReduceLROnPlateau)
        if self._follows_a_metric and not options["monitor"]:
            raise UsageError("configure_optimizers: ReduceLROnPlateau needs a 'monitor', such as 'val_loss'.")
        self._monitor = options["monitor"]
        self._metrics = metrics
        self._observed: list[float] = []
        self._ticks = 0

    def bind(self, optimizer: torch.optim.Optimizer, total_steps: int, steps_per_epoch: int) -> None:
        super().bind(optimizer, total_steps, steps_per_epoch)
        self._first_settings = [dict(group) for group in optimizer.param_groups]

    def apply(self, steps_done: int) -> None:
        epochs, steps = divmod(steps_done, self._epoch)
        due = epochs // self._frequency
        if self._interval == "step":  # Lightning counts the steps anew in each epoch
            due = epochs * (self._epoch // self._frequency) + steps // self._frequency
        while self._ticks < due:
            if self._follows_a_metric and self._ticks == len(self._observed):
                self._observed.append(self._monitored())
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of")  # a replay steps no optimizer
                self.scheduler.step(*self._observed[self._ticks : self._ticks + 1])
            self._ticks += 1

    def factor(self, steps_done: int) -> float:
        return 0.0  # a scheduler cannot be asked about another step, so a longer run warns of no jump

    def state_dict(self) -> dict[str, Any]:
        return {"observed": self._observed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._observed = list(state.get("observed", ()))
        for group, first in zip(self._optimizer.param_groups, self._first_settings, strict=True):
            group.update(first)

    def _monitored(self) -> float:
        name, metrics = logged_name(self._monitor), self._metrics()
        if self._monitor.startswith("train"):
            key = "train/epoch_loss" if name == "loss" else f"train/{name}"
        else:
            key = f"val/{name}"
        if key not in metrics:
            raise UsageError(f"The scheduler follows {self._monitor}, which is not logged. {suggest(key, metrics)}")
        return metrics[key]
