"""The forward and backward passes of one step, over this rank's micro-batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainkit.data.split import Indices, MicroBatch
from trainkit.engine import devices
from trainkit.engine.compilation import Stepped
from trainkit.engine.loss_weights import ANY_LOSS, Weights, weighted
from trainkit.engine.normalisation import tolerating_one_sample
from trainkit.engine.optimization import Optimization
from trainkit.engine.parallel import Forward, Parallel
from trainkit.engine.results import PartResult, for_the_log
from trainkit.engine.whole_batch import WholeBatch
from trainkit.engine.zero_loss import zero_loss
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import tensors_in
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.tasks.base import Task, is_scalar, split_output, split_samples


class Setup(NamedTuple):
    """What stays the same from step to step."""

    model: nn.Module
    task: Task
    device: torch.device
    precision: str
    run_seed: int
    rank_seed: int
    reads_at_once: bool
    parallel: Parallel


@dataclass(slots=True)
class Passes:
    setup: Setup
    stepped: Stepped
    steps_done: int
    parts: list[MicroBatch]
    weights: list[Weights]
    batch_size: int
    is_training: bool
    spare: MicroBatch | None = None
    """Under FSDP, on a rank with fewer micro-batches than the others: samples for a pass without weight."""
    _results: list[PartResult] = field(init=False)

    def begin_update(self) -> list[PartResult]:
        """Returns the list to which its passes add what they log."""
        self._results = []
        return self._results

    def forward(self, optimization: Optimization, number: int) -> Tensor | None:
        """Run the `number`th micro-batch. Returns its weighted loss."""
        output = self._run(optimization, number)
        return self._count(output, self.parts[number].indices, self.weights[number], optimization.origin)

    def evened(self, optimization: Optimization, forwards: Sequence[Forward]) -> Sequence[Forward]:
        """With the spare pass, if this rank needs one."""
        if self.spare is None:
            return forwards
        if self.parts:
            return [*forwards, partial(self._spare_pass, optimization, ())]
        return [partial(self._spare_pass, optimization, forwards)]

    def _spare_pass(self, optimization: Optimization, afterwards: Sequence[Forward]) -> Tensor | None:
        """`afterwards` is the part that a rank without samples has in a loss over the whole batch."""
        output = self._run(optimization, len(self.parts))
        samples, scalars = split_samples(output) if optimization.spans_the_batch else ((), output)
        losses, _ = split_output(scalars, optimization.origin, needs_loss=False)
        for forward in afterwards:
            forward()
        return zero_loss(tensors_in([samples, losses]))

    def _run(self, optimization: Optimization, number: int) -> Any:
        """What the update's step gives for the `number`th micro-batch, or after the last for the spare one."""
        setup = self.setup
        pulse.tick()
        seed = derive(self.steps_done, number, start=setup.rank_seed)
        if optimization.number:  # the first update keeps the seed that a task with only one has
            seed = derive(optimization.number, start=seed)
        seed_globals(seed, setup.device)

        part = self.spare if self.spare and number == len(self.parts) else self.parts[number]
        train_step = self.stepped.functions[optimization.number]
        with devices.autocast(setup.device, setup.precision):
            if len(part.indices) > 1:
                return train_step(self.stepped.model, part.batch)
            with tolerating_one_sample(setup.model, setup.task):
                return train_step(self.stepped.model, part.batch)

    def _count(
        self, output: Any, indices: Indices, weights: Weights, origin: str, has_loss: bool = True
    ) -> Tensor | None:
        """Keep a step's losses and statistics for the log. Returns its weighted loss."""
        losses, statistics = split_output(output, origin, needs_loss=has_loss)
        total = None
        kept = {}
        for name, loss in weighted(losses, weights).items():
            total = loss if total is None else total + loss
            kept[name] = for_the_log(loss, self.setup.reads_at_once)
        if len(kept) < len(losses) and self.setup.parallel.is_sharded:  # every rank must go backward through all
            nothing = zero_loss([loss for name, loss in losses.items() if name not in kept])
            total = nothing if total is None else total + nothing
        if self.steps_done == 0 and self.is_training and total is not None and not total.requires_grad:
            raise UsageError(f"The loss from {origin} does not depend on any trainable parameter.")
        for name, value in statistics.items():
            if not is_scalar(value):
                raise UsageError(f"{origin} returned {name!r}, which is not a scalar and cannot be logged.")
            is_tensor = isinstance(value, Tensor)
            statistics[name] = for_the_log(value, self.setup.reads_at_once) if is_tensor else float(value)
        self._results.append(PartResult(indices, kept, statistics))
        return total

    def whole_batch(self, optimization: Optimization, group: Group) -> WholeBatch:
        setup = self.setup

        def count_part(number: int, scalars: Mapping[str, Any]) -> Tensor | None:
            return self._count(scalars, self.parts[number].indices, self.weights[number], optimization.origin, False)

        def whole_loss(outputs: Any, indices: Indices) -> Tensor:
            seed_globals(derive(setup.run_seed, Purpose.WHOLE_BATCH, self.steps_done), setup.device)
            origin = f"{type(setup.task).__name__}.whole_batch_loss"
            loss = self._count(setup.task.whole_batch_loss(outputs), indices, {ANY_LOSS: 1.0}, origin)
            if loss is None:
                raise UsageError(f"{origin} must return a loss.")
            if group.rank != 0:  # the ranks' results are added up, and all have this one
                self._results[-1].losses = {name: loss * 0 for name, loss in self._results[-1].losses.items()}
                self._results[-1].statistics = {}
            return loss

        return WholeBatch(
            parts=self.parts,
            batch_size=self.batch_size,
            group=group,
            device=setup.device,
            origin=optimization.origin,
            roots=[setup.model, setup.task],
            parameters=optimization.parameters(),
            is_compiled=self.stepped.is_compiled,
            gathered=partial(setup.parallel.gathered, setup.model),
            run_part=partial(self._run, optimization),
            count_part=count_part,
            whole_loss=whole_loss,
        )
