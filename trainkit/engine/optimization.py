"""The optimizer, schedule and loss scale of each of a task's updates."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import filterfalse
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.engine.optimizer_state import OptimizerState, group_names
from trainkit.engine.progress import Progress
from trainkit.foundations import dtensors
from trainkit.foundations.errors import UsageError, listing, suggest
from trainkit.optim.groups import OptimizerRecipe, named_parameters
from trainkit.optim.schedule import Schedule
from trainkit.tasks.base import DEFAULT_UPDATE, Task, Update, has_whole_batch_loss

_OneOptimizer = torch.optim.Optimizer | OptimizerRecipe
GivenOptimizer = _OneOptimizer | Mapping[str, _OneOptimizer] | None
GivenSchedule = Schedule | Mapping[str, Schedule] | None
"""A mapping goes by the names of the updates. Its `default` serves those that it does not name."""
_NOTHING_TO_DO = nullcontext()


@dataclass(eq=False)
class Optimization:
    update: Update
    number: int
    optimizer: torch.optim.Optimizer
    optimizer_state: OptimizerState
    schedule: Schedule
    scaler: torch.amp.GradScaler
    others: Sequence[nn.Parameter]
    """The parameters that only other updates train."""
    has_shared_parameters: bool
    """Whether any two of the task's updates train the same parameter."""
    spans_the_batch: bool
    """Whether its step gives per-sample outputs for `Task.whole_batch_loss`."""
    origin: str
    """What to call its step function in messages."""

    def parameters(self) -> list[nn.Parameter]:
        """Asked each step, since a hook may add a group."""
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def backward(self, loss: Tensor | None) -> None:
        if loss is not None and loss.requires_grad:
            self.scaler.scale(loss).backward()

    def unscale(self, parameters: Sequence[nn.Parameter]) -> None:
        """Also adjusts the scale. The learner skips an update that overflowed, in place of `scaler.step`."""
        used = [parameter for parameter in parameters if parameter.grad is not None]
        # The scaler cannot take sharded and whole gradients at once, so each kind poses as an optimizer.
        kinds = [list(filter(dtensors.is_sharded, used)), list(filterfalse(dtensors.is_sharded, used))]
        stand_ins: list[Any] = [SimpleNamespace(param_groups=[{"params": kind}]) for kind in kinds if kind]
        for stand_in in stand_ins:
            self.scaler.unscale_(stand_in)
        if used:
            self.scaler.update()

    def others_frozen(self) -> AbstractContextManager[None]:
        """So that no gradient is computed for them, or left in them."""
        return _frozen(self.others) if self.others else _NOTHING_TO_DO

    def group_names(self) -> list[str]:
        return [self.qualified(name, "{update}/{name}") for name in group_names(self.optimizer)]

    def stateful_parts(self) -> dict[str, Any]:
        parts = {"optimizer": self.optimizer_state, "schedule": self.schedule, "scaler": _ScalerState(self.scaler)}
        return {self.qualified(name, "{name}/{update}"): part for name, part in parts.items()}

    def qualified(self, name: str, pattern: str) -> str:
        """The only update of an ordinary task needs no name."""
        return name if self.update.name == DEFAULT_UPDATE else pattern.format(name=name, update=self.update.name)


@dataclass
class _ScalerState:
    scaler: torch.amp.GradScaler

    def state_dict(self) -> dict[str, Any]:
        return self.scaler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:  # empty if the run was not in fp16 until now
            self.scaler.load_state_dict(state)


@contextmanager
def _frozen(parameters: Sequence[nn.Parameter]) -> Iterator[None]:
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


def optimizations_for(
    model: nn.Module,
    task: Task,
    optimizer: GivenOptimizer,
    schedule: GivenSchedule,
    scaler: torch.amp.GradScaler,
    batch_size: int,
    progress: Progress,
) -> tuple[list[Optimization], list[nn.Module]]:
    """One for each of the task's updates; and the layers that the optimizer's rules have frozen."""
    updates = _checked(type(task).updates(task, model))
    named = named_parameters(model, task)
    trained = [_parameters_of(update, named) for update in updates]
    if isinstance(optimizer, torch.optim.Optimizer) and len(updates) > 1:
        raise UsageError("This task has several updates, which need an optimizer each. Pass them by name, in a dict.")
    optimizers = []
    frozen: list[nn.Module] = []
    given_optimizers = _for_each(updates, optimizer, "optimizers")
    for given, share in zip(given_optimizers, trained, strict=True):
        if not isinstance(given, torch.optim.Optimizer):
            given, frozen_by_rules = (given or OptimizerRecipe()).build(model, task, batch_size, share)
            frozen += frozen_by_rules
        optimizers.append(given)
    _refuse_untrained(named, optimizers, is_given=optimizers == given_optimizers)

    given_schedules = [given or Schedule() for given in _for_each(updates, schedule, "schedules")]
    schedules = [given_schedules[0], *map(copy.deepcopy, given_schedules[1:])]
    everything = set().union(*trained)
    overlap = sum(map(len, trained)) > len(everything)
    optimizations = []
    for number, update in enumerate(updates):
        own = optimizers[number]
        schedules[number].bind(own, progress.total_steps, progress.steps_per_epoch)
        state = OptimizerState(own, named)
        others = list(everything - trained[number])
        origin = f"{type(task).__name__}.{getattr(update.step, '__name__', update.name)}"
        spans = has_whole_batch_loss(task) and update.step == task.train_step
        own_scaler = copy.deepcopy(scaler)
        optimizations.append(
            Optimization(update, number, own, state, schedules[number], own_scaler, others, overlap, spans, origin)
        )
    if has_whole_batch_loss(task) and not any(one.spans_the_batch for one in optimizations):
        raise UsageError("Task.whole_batch_loss goes with train_step, and no update has that as its step.")
    return optimizations, frozen


def _for_each(updates: list[Update], given: Any, key: str) -> list[Any]:
    names = [update.name for update in updates]
    if not isinstance(given, Mapping):
        return [given] * len(names)
    if unknown := [name for name in given if name not in (*names, DEFAULT_UPDATE)]:
        raise UsageError(f"{key}.{unknown[0]}: the task has no update of that name. {suggest(unknown[0], names)}")
    return [given.get(name, given.get(DEFAULT_UPDATE)) for name in names]


def _checked(updates: Any) -> list[Update]:
    if not isinstance(updates, Sequence) or not updates or not all(isinstance(one, Update) for one in updates):
        raise UsageError("Task.updates must return a list of trainkit.Update.")
    names = [update.name for update in updates]
    if len(set(names)) < len(names) or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise UsageError(f"Task.updates: each needs a name of its own, such as generator. They have {names}.")
    intervals = [update.every for update in updates]
    if not all(type(every) is int for every in intervals) or min(intervals) != 1:
        raise UsageError("Task.updates: `every` must be a whole number of steps, and 1 for at least one update.")
    return list(updates)


def _parameters_of(update: Update, named: dict[str, nn.Parameter]) -> set[nn.Parameter]:
    items = [update.trains] if isinstance(update.trains, nn.Module | Tensor) else update.trains
    found: set[Any] = {p for item in items for p in (item.parameters() if isinstance(item, nn.Module) else [item])}
    if not found <= set(named.values()):  # they would be neither moved, kept equal on the ranks, nor saved
        raise UsageError(f"The update {update.name} trains parameters that are in neither the model nor the task.")
    return found


def _refuse_untrained(named: dict[str, nn.Parameter], optimizers: list[torch.optim.Optimizer], is_given: bool) -> None:
    held = {parameter for optimizer in optimizers for group in optimizer.param_groups for parameter in group["params"]}
    if left_out := [name for name, parameter in named.items() if parameter.requires_grad and parameter not in held]:
        problem = "The optimizer lacks" if is_given else "No update trains"
        raise UsageError(f"{problem} {listing(left_out, most=3)}. Add them, or freeze them with requires_grad_(False).")
