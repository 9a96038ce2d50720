"""What weights files and checkpoints hold, and whether a run can continue from one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.bundle import Data
from trainkit.engine import faults, resumption
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.events import Events
from trainkit.engine.hook_set import HookSet
from trainkit.engine.interface import Interface
from trainkit.engine.learner import Learner
from trainkit.engine.origin import Origin
from trainkit.engine.parallel import Parallel
from trainkit.engine.progress import Progress
from trainkit.engine.settings import Settings
from trainkit.foundations import dtensors, terminal


@dataclass(kw_only=True)
class Contents:
    origin: Origin
    settings: Settings
    data: Data
    parallel: Parallel
    progress: Progress
    events: Events
    hooks: HookSet
    learner: Learner
    evaluator: Evaluator
    interface: Interface
    parts: Mapping[str, Any]
    """By their key in a checkpoint. Each has `state_dict` and `load_state_dict`."""

    def __post_init__(self) -> None:
        self._never_finite = self._non_finite()

    def weights(self, model: nn.Module) -> dict[str, Any] | None:
        """On rank 0, all that `eval`, `predict` and `export` need."""
        state = self.parallel.whole_state(model)
        if self.parallel.group.rank != 0:
            return None
        spoiled = faults.non_finite_tensors(self._with_the_tasks(state))
        faults.refuse_non_finite(spoiled, self._never_finite, self.progress.step)
        preparing = self.hooks.among(self.events.owners("prepare_batch"))
        hooks = {name: hook.state_dict() for name, hook in preparing.items()}
        kept = {name: part.state_dict() for name, part in self.parts.items() if name == "precomputed"}
        return self._common(model, state) | kept | {"averaged": model is not self.learner.model, "hooks": hooks}

    def checkpoint(self) -> dict[str, Any]:
        """What is sharded stays so. Collective."""
        faults.refuse_non_finite(self._non_finite(), self._never_finite, self.progress.step)
        return {
            **{name: part.state_dict() for name, part in self.parts.items()},
            **self._common(self.learner.model, self.learner.model.state_dict()),
            "processes": self.parallel.group.size,
            "seed": self.settings.seed,
            "identity": self.data.identity(),
        }

    def output_of(self, model: nn.Module) -> Mapping[str, Any] | None:
        """As it would be stored with this model now."""
        return self.interface.stored(self._scores_of(model))["output"]

    def sharded_parameter(self) -> Tensor | None:
        """Any one, to show how the ranks share out a tensor's rows."""
        return next(filter(dtensors.is_sharded, self.learner.model.parameters()), None)

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Continue from a checkpoint, or refuse what has changed too much for that."""
        progress = self.progress
        resumption.check_data(stored, self.settings.seed, self.data.identity(), self.origin.accepted)
        resumption.check_length(stored, progress.total_steps)
        resumption.load_module("model", self.learner.model, stored)
        resumption.load_module("task", self.learner.task, stored)
        fresh = resumption.changed_optimizers(stored, self.parts, self.origin.accepted)
        for name, part in self.parts.items():
            if name not in fresh:
                part.load_state_dict(stored[name])
        self.interface.continue_from(stored)
        resumption.note_other_partition(stored, self.parallel.group.size, self.learner.device)

        has_other_length = stored["total_steps"] != progress.total_steps
        has_other_hooks = stored["config"].get("hooks") != self.origin.config.get("hooks")
        if progress.step < progress.total_steps and (has_other_length or has_other_hooks):
            progress.reopen()
        if has_other_length and progress.rates and not progress.finished:
            self._note_rate_jump(stored["total_steps"])

    def _note_rate_jump(self, earlier_total: int) -> None:
        """Most schedules are stretched over the whole run, so a new length moves the rate at once."""
        schedule = self.learner.optimizations[0].schedule
        before = self.progress.rates[0]
        had_it_been_so_long = schedule.base_rates[0] * schedule.factor(self.progress.step - 1)
        after = schedule.base_rates[0] * schedule.factor(self.progress.step)
        if had_it_been_so_long > 1.25 * before and after > before:
            terminal.warn(
                f"The schedule now spans {self.progress.total_steps:,} steps instead of {earlier_total:,}, so the "
                f"rate goes from {before:.3g} to {after:.3g}. For a gentler continuation, lower the optimizer's lr."
            )

    def _common(self, model: nn.Module, model_state: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "model": model_state,
            "task": self.learner.task.state_dict(),
            "config": self.origin.config,
            **({"code": self.origin.sources.digests()} if self.origin.sources.files else {}),
            "data": self.data.info.to_dict(),
            **self.interface.stored(self._scores_of(model)),
            "step": self.progress.step,
            "epoch": self.progress.epoch,
            "total_steps": self.progress.total_steps,
            "steps_per_epoch": self.progress.steps_per_epoch,
            # Each of these can change how a forward pass rounds.
            "evaluated_with": {
                "batch_size": self.evaluator.batch_size,
                "channels_last": self.learner.channels_last,
                "device": self.learner.device.type,
                "precision": self.evaluator.precision,
                "threads": torch.get_num_threads(),
            },
        }

    def _scores_of(self, model: nn.Module) -> dict[str, float]:
        splits = [split for split, evaluated in self.learner.evaluated_models("val").items() if evaluated is model]
        logged = ((*key.partition("/"), value) for key, value in self.progress.metrics.items())
        return {name: value for split, _, name, value in logged if split in splits}

    def _non_finite(self) -> set[str]:
        """The names of such tensors in the live model and the task, as they would be saved. Collective."""
        group = self.parallel.group
        if group.rank != 0 and not self.parallel.is_sharded:
            return set()
        found = faults.non_finite_tensors(self._with_the_tasks(self.learner.model.state_dict()))
        return set().union(*group.gather(found)) if self.parallel.is_sharded else found

    def _with_the_tasks(self, model_state: Mapping[str, Any]) -> dict[str, Any]:
        return {**model_state, **self.learner.task.state_dict(prefix="task.")}
