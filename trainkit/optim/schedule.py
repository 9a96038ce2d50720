"""Sets each group's learning rate, as a function of the step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from trainkit.foundations import registry
from trainkit.foundations.arguments import Fraction, PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.intervals import Interval, Length
from trainkit.foundations.sections import split_options
from trainkit.optim.curves import Progress
from trainkit.optim.torch_scheduler import TorchScheduler, is_scheduler


@dataclass(kw_only=True)
class Timing:
    """Options that every schedule has.

    Args:
        warmup: The length of the linear warm-up, such as 2epochs or 500steps. Null means none.
        warmup_factor: The factor on the learning rate at the first step of the warm-up.
        per_epoch: Hold the value from each epoch's start. A torch scheduler is then stepped by epoch.
        planned_steps: The length of the run that the curve was written for. Its epochs then pass faster or slower,
            so that this run goes through all of it.
    """

    warmup: Length | None = None
    warmup_factor: Fraction = 0.01
    per_epoch: bool = False
    planned_steps: PositiveInt | None = None


class Schedule:
    """A curve and its warm-up: `Schedule("cosine", warmup="1epochs")`.

    `target` is a registered name, a `torch.optim.lr_scheduler` class, or a class whose instances map
    a `Progress` to a factor. `options` are its arguments and `Timing`'s.
    """

    def __init__(self, target: str | Callable[..., Any] = "constant", **options: Any) -> None:
        self._target = registry.resolve("schedule", target, "schedule._target_") if isinstance(target, str) else target
        shared, self._options = split_options(options, Timing, self._target, "schedule", supplied=("optimizer",))
        self._timing = Timing(**shared)
        self._curve: Any = None if is_scheduler(self._target) else self._target(**self._options)

    def bind(self, optimizer: torch.optim.Optimizer, total_steps: int, steps_per_epoch: int) -> None:
        """Take the groups' current rates as the ones to multiply."""
        self._optimizer, self._total, self._epoch = optimizer, total_steps, steps_per_epoch
        self.base_rates = [float(group["lr"]) for group in optimizer.param_groups]
        self._warmup = Interval.parse(self._timing.warmup or "0steps").steps(steps_per_epoch)
        if is_scheduler(self._target):
            if not any(self.base_rates):
                raise UsageError("A torch scheduler needs optimizer.lr above 0.")
            self._curve = TorchScheduler(self._target, self._options, next(filter(None, self.base_rates)))

    def factor(self, steps_done: int) -> float:
        planned = self._timing.planned_steps or self._total
        place = steps_done * planned // self._total
        if self._timing.per_epoch:
            place -= place % self._epoch
            steps_done = place * self._total // planned
        if isinstance(self._curve, TorchScheduler):
            factor = self._curve.factor(place // self._epoch if self._timing.per_epoch else place)
        else:
            factor = self._curve(Progress(place / planned, place / self._epoch))
        if steps_done < self._warmup:
            done = steps_done / self._warmup
            factor *= self._timing.warmup_factor * (1 - done) + done
        return factor

    def apply(self, steps_done: int) -> None:
        self.set_factor(self.factor(steps_done))
        if isinstance(self._curve, TorchScheduler):
            for group in self._optimizer.param_groups:
                self._curve.set_momentum(group)

    def set_factor(self, factor: float) -> None:
        groups = self._optimizer.param_groups
        if len(groups) > len(self.base_rates):  # a hook has added one
            self.base_rates += [float(group["lr"]) for group in groups[len(self.base_rates) :]]
        for group, rate in zip(groups, self.base_rates, strict=True):
            group["lr"] = rate * factor

    def observe(self, score: float) -> None:
        """Tell a curve that follows the monitor its value, signed so that higher is better."""
        if hasattr(self._curve, "observe"):
            self._curve.observe(score)

    def state_dict(self) -> dict[str, Any]:
        has_state = hasattr(self._curve, "state_dict")
        return {type(self._curve).__name__: self._curve.state_dict()} if has_state else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if type(self._curve).__name__ in state:
            self._curve.load_state_dict(state[type(self._curve).__name__])
