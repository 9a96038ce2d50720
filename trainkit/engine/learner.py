"""The model, the task and their optimizers, and the one step that training and every dry run take."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.order import BatchPartition
from trainkit.data.split import MicroBatch
from trainkit.engine import devices
from trainkit.engine.compilation import Stepped, compiled
from trainkit.engine.events import Events
from trainkit.engine.loss_weights import LossWeights
from trainkit.engine.modes import Modes
from trainkit.engine.optimization import GivenOptimizer, GivenSchedule, Optimization, optimizations_for
from trainkit.engine.optimizer_modes import OptimizerModes
from trainkit.engine.optimizer_state import match_layout
from trainkit.engine.parallel import Parallel
from trainkit.engine.passes import Passes, Setup
from trainkit.engine.progress import Progress
from trainkit.engine.recomputation import recompute_activations
from trainkit.engine.results import Outcome, PartResult, StepResult, UpdateResult, for_the_log, read_numbers
from trainkit.engine.settings import Settings
from trainkit.engine.undo import SavedBuffers
from trainkit.foundations import out_of_memory, stacks
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.tasks.base import Task
from trainkit.tasks.frozen import frozen_models

_SMALLEST_LOSS_SCALE = 2.0**-14


class Learner:
    """Outside `training()` a step is a dry run: each rank takes it alone, uncompiled, and no optimizer steps."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        optimizer: GivenOptimizer,
        schedule: GivenSchedule,
        batch_size: int,
        settings: Settings,
        parallel: Parallel,
        progress: Progress,
        events: Events,
    ) -> None:
        self.device = parallel.device
        self.precision = devices.precision_on(self.device, settings.precision)
        if settings.parallel == "fsdp":
            _refuse_built_optimizers(optimizer)
        if settings.activation_checkpointing is True:
            recompute_activations(model, settings.blocks, self.device)
        self.parallel = parallel
        self.model = parallel.place(model, task, settings)
        for frozen in frozen_models(task):
            parallel.place_frozen(frozen)
        self.task = task
        self.averaged: dict[str, nn.Module] = {}
        """Further models to evaluate and save: `ema` is logged as `val_ema/…`."""
        self.withheld: set[str] = set()
        """Those of them that are not worth evaluating or saving yet."""
        self.channels_last = False
        self.modes = Modes({"model": self.model, "task": task})

        build = task.own_optimizer(self.model) if optimizer is None else None
        self.has_the_tasks_optimizer = build is not None
        if build:
            optimizer, own_schedule = build()
            schedule = schedule or own_schedule
            _freeze_all_but(optimizer, self.model)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")
        self.optimizations, self._frozen = optimizations_for(
            self.model, task, optimizer, schedule, scaler, batch_size, progress
        )
        self.optimizer_modes = OptimizerModes(optimization.optimizer for optimization in self.optimizations)
        if settings.parallel == "fsdp":
            self.optimizer_modes.refuse_any()
        self._settings = settings
        self._progress = progress
        self._events = events
        self._loss_weights = LossWeights(self.model, task, self.device)
        self._seed = derive(settings.seed, Purpose.STEP, parallel.group.rank)

        self._alone = parallel.for_dry_runs()
        self._parallel = self._alone
        self._is_training = False
        self._full_batch_size = batch_size
        self._plain = Stepped(self.model, [optimization.update.step for optimization in self.optimizations])
        self._compiled = self._plain

        self._drops_faulty_steps = settings.on_nonfinite == "skip"
        self._must_read_outcome = self._drops_faulty_steps or self.precision == "fp16"
        # Reading a value makes the host wait for a GPU. Unless it must, a fault is found when the steps are logged.
        self._reads_at_once = self.device.type == "cpu"
        self._setup = Setup(
            self.model, task, self.device, self.precision, settings.seed, self._seed, self._reads_at_once, parallel
        )

    @out_of_memory.advising(out_of_memory.IN_TRAINING)
    @stacks.phase(stacks.TRAINING_STEP)
    def step(self, parts: list[MicroBatch], batch_size: int) -> StepResult:
        """Take the coming step on this rank's micro-batches of a global batch. Collective."""
        step = self._progress.step + 1
        if self._is_training:
            self.optimizer_modes.train()
        if self.modes.are_disturbed():
            self.modes.recover()
        parts = self._prepared(parts)
        self._parallel.begin_step(batch_size, self._progress.micro_batch_size, self._events.has_users_callbacks)
        weights = self._loss_weights.of(parts, batch_size, self._parallel.group)
        stepped = self._compiled if batch_size == self._full_batch_size else self._plain
        passes = Passes(self._setup, stepped, self._progress.step, parts, weights, batch_size, self._is_training)
        if self._parallel.is_sharded:
            passes.spare = self._parallel.spare_part(parts, batch_size)

        results = []
        worst = Outcome.UPDATED
        for optimization in self.optimizations:
            if step % optimization.update.every == 0 or not self._is_training:
                result = self._update(optimization, passes)
                results.append(result)
                if result.outcome is not Outcome.UPDATED and result.outcome.value > worst.value:
                    worst = result.outcome
        self._events.current.update = None
        return StepResult(step, batch_size, results, worst)

    def _update(self, optimization: Optimization, passes: Passes) -> UpdateResult:
        name = optimization.update.name
        self._events.current.update = name
        parameters = optimization.parameters()
        results = passes.begin_update()
        saved_buffers = SavedBuffers([self.model, self.task]) if self._drops_faulty_steps else None
        try:
            with self._parallel.training_passes():
                self._accumulate(optimization, passes)
            if not self._is_training:
                return UpdateResult(name, results, torch.zeros(()), Outcome.UPDATED)

            if self.precision == "fp16":
                optimization.unscale(parameters)
            self._events.fire("after_backward")
            norm = self._parallel.gradient_norm(parameters)
            logged_norm = for_the_log(norm, self._reads_at_once)
            outcome = self._outcome(optimization, results, logged_norm, saved_buffers)
            if outcome is Outcome.UPDATED:
                with self._parallel.updating(optimization):
                    self._apply_gradients(optimization, parameters, norm)
            elif outcome is Outcome.DROPPED and saved_buffers:
                saved_buffers.restore()
            return UpdateResult(name, results, logged_norm, outcome)
        finally:
            for parameter in parameters:
                parameter.grad = None

    def _accumulate(self, optimization: Optimization, passes: Passes) -> None:
        if optimization.spans_the_batch:
            with passes.whole_batch(optimization, self._parallel.group).forwards() as forwards:
                self._parallel.accumulate(optimization, passes.evened(optimization, forwards))
        else:
            forwards = [partial(passes.forward, optimization, number) for number in range(len(passes.parts))]
            self._parallel.accumulate(optimization, passes.evened(optimization, forwards))

    def _prepared(self, parts: list[MicroBatch]) -> list[MicroBatch]:
        events = self._events
        events.current.parts = parts
        if events.is_heard("before_step") or events.is_heard("prepare_batch"):
            seed_globals(derive(self._progress.step, start=self._seed), self.device)
            events.fire("before_step")
            parts = [MicroBatch(events.prepare(part.batch, "train"), part.indices) for part in parts]
            if self.modes.are_disturbed():
                self.modes.settle()
        elif parts:
            events.current.batch = parts[-1].batch
        return parts

    def _outcome(
        self, optimization: Optimization, results: list[PartResult], norm: Any, saved_buffers: SavedBuffers | None
    ) -> Outcome:
        """The same on every rank: they share the gradient, and agree on the rest."""
        if not self._must_read_outcome:
            is_known_to_be_faulty = self._reads_at_once and not math.isfinite(norm)
            return Outcome.FAILED if is_known_to_be_faulty else Outcome.UPDATED

        losses = [loss for result in results for loss in result.losses.values()]
        pairs = (
            [(now, before) for now, before in saved_buffers.pairs() if now.shape == before.shape]
            if saved_buffers
            else []
        )
        spoiled = [(now.isfinite() != before.isfinite()).any().float() for now, before in pairs]
        norm_value, *numbers = read_numbers([norm, *losses, *spoiled])
        overflowed = not math.isfinite(norm_value)
        # In fp16 an overflow only shows that the loss scale is too high, until the scale can go no lower.
        is_excused = overflowed and self.precision == "fp16" and optimization.scaler.get_scale() >= _SMALLEST_LOSS_SCALE
        is_faulty = (overflowed and not is_excused) or any(numbers[len(losses) :])
        is_faulty = is_faulty or not math.isfinite(sum(numbers[: len(losses)]))
        (is_faulty_anywhere,) = self._parallel.group.all_reduce_max([is_faulty])
        if is_faulty_anywhere:
            return Outcome.DROPPED if self._drops_faulty_steps else Outcome.FAILED
        return Outcome.OVERFLOWED if overflowed else Outcome.UPDATED

    def _apply_gradients(self, optimization: Optimization, parameters: Sequence[nn.Parameter], norm: Tensor) -> None:
        if self._settings.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(parameters, self._settings.clip_norm, norm)
        if self._events.is_heard("optimizer_step"):
            self._events.fire("optimizer_step")
        else:
            optimization.optimizer.step()

    # What follows happens between steps.

    def start(self) -> None:
        """Once the hooks are set up, and before any state is loaded."""
        self.modes.start(self._frozen)
        self.model.zero_grad()
        self.task.zero_grad()

    @contextmanager
    def training(self) -> Iterator[None]:
        """Within the block, steps are real: shared by the ranks, compiled, and applied."""
        self.modes.begin_training()
        group = self.parallel.group
        spans = BatchPartition(group.rank, group.size, self._progress.micro_batch_size).spans(self._full_batch_size)
        self._compiled = compiled(self._plain, self.task, self._settings, [span.stop - span.start for span in spans])
        self._parallel = self.parallel
        self._is_training = True
        self._loss_weights = LossWeights(self.model, self.task, self.device)  # dry runs agreed on nothing
        try:
            yield
        finally:
            self._compiled = self._plain
            self._parallel = self._alone
            self._is_training = False

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """For an evaluation and its events: the weights are those to evaluate, and training's modes return."""
        with self.optimizer_modes.evaluating(), self.modes.around_evaluation():
            yield

    def finish(self) -> None:
        """From here on, the weights are those to evaluate."""
        self.optimizer_modes.eval()

    def follow_schedules(self) -> None:
        """Set the rates of the coming step."""
        for optimization in self.optimizations:
            optimization.schedule.apply(self._progress.step)

    def observe(self, score: float) -> None:
        """Tell the schedules the monitored value, signed so that higher is better."""
        for optimization in self.optimizations:
            optimization.schedule.observe(score)

    def rates(self) -> list[float]:
        return [float(group["lr"]) for one in self.optimizations for group in one.optimizer.param_groups]

    def optimizer_values(self, rates: Sequence[float]) -> dict[str, float]:
        """What to log of the optimizers, for a step that had these `rates`."""
        values = {"lr": rates[0]}
        if len(rates) > 1:
            names = [name for optimization in self.optimizations for name in optimization.group_names()]
            values |= {f"lr/{name}": rate for name, rate in zip(names, rates, strict=False)}
        for optimization in self.optimizations if self.precision == "fp16" else ():
            name = optimization.qualified("loss_scale", "{update}_{name}")
            values[f"train/{name}"] = optimization.scaler.get_scale()
        return values

    def evaluated_models(self, prefix: str) -> dict[str, nn.Module]:
        """The live model under `prefix`, and each averaged one under `prefix_NAME`."""
        ready = {f"{prefix}_{name}": model for name, model in self.averaged.items() if name not in self.withheld}
        return {prefix: self.model, **ready}

    def set_layout(self, channels_last: bool) -> None:
        for model in self.model, *self.averaged.values():
            devices.set_layout(model, torch.channels_last if channels_last else torch.contiguous_format)
        for optimization in self.optimizations:
            match_layout(optimization.optimizer)
        self.channels_last = channels_last

    def stateful_parts(self) -> Mapping[str, Any]:
        """What a checkpoint holds of it, besides the weights."""
        parts: dict[str, Any] = {"modes": self.modes}
        for optimization in self.optimizations:
            parts |= optimization.stateful_parts()
        return parts


def _refuse_built_optimizers(given: GivenOptimizer) -> None:
    optimizers = given.values() if isinstance(given, Mapping) else [given]
    if any(isinstance(optimizer, torch.optim.Optimizer) for optimizer in optimizers):
        raise UsageError(
            "FSDP replaces the model's parameters, so an optimizer that was built beforehand would train none of "
            "them. Pass a recipe for it, as in OptimizerRecipe(torch.optim.AdamW, lr=1e-3)."
        )


def _freeze_all_but(optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
    """A module that gives its optimizer only some parameters means the others to stay as they are."""
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.requires_grad and parameter in held)
