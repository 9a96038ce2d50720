"""One optimizer step over one global batch."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from trainkit.data.order import Division
from trainkit.data.split import Part
from trainkit.engine import devices, wrapping
from trainkit.engine.normalisation import tolerating_one_sample
from trainkit.engine.scalars import PartResult, StepResult
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.tasks.base import is_scalar, split_output

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

_ANY_LOSS = "*"
_SMALLEST_LOSS_SCALE = 2.0**-14
Shares = Mapping[str, Tensor | float]


class Stepper:
    def __init__(self, trainer: "Trainer") -> None:
        self._trainer, self._settings, self._device = trainer, trainer.settings, trainer.device
        self._wrapped = wrapping.wrap(trainer.model, trainer.task, self._settings.compile, self._device, trainer.group)
        self._parameters = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
        self._seed = derive(self._settings.seed, Purpose.STEP, trainer.rank)
        self._origin = f"{type(trainer.task).__name__}.train_step"
        self._counted: list[str] | None = None
        self._skips, self._scales = self._settings.on_nonfinite == "skip", trainer.scaler.is_enabled()
        self._on_cpu, self._autocasts = self._device.type == "cpu", trainer.precision != "fp32"
        self._seeded_device = None if self._on_cpu else self._device
        # On the CPU a number is cheaper to keep than a tensor; on a GPU, reading it would mean waiting.
        self._keep = Tensor.item if self._on_cpu else Tensor.detach
        self._optimizer_step = _without_profiler_label(trainer.optimizer)
        # Looking at a step's outcome makes the host wait for a GPU. Otherwise it is left to `Scalars`.
        self.looks_each_step = self._skips or self._scales or self._on_cpu

    def __call__(self, parts: list[Part], batch_size: int) -> StepResult:
        trainer, callbacks = self._trainer, self._trainer.hooks.callbacks
        if callbacks["before_step"] or callbacks["prepare_batch"]:
            seed_globals(derive(trainer.step, start=self._seed), self._seeded_device)
            trainer.emit("before_step")
            parts = [Part(trainer.prepared(part.batch, "train"), part.indices) for part in parts]
        buffers = [(b, b.clone()) for b in (*trainer.model.buffers(), *trainer.task.buffers())] if self._skips else []

        results = self._accumulate(parts, batch_size)
        if self._scales and any(parameter.grad is not None for parameter in self._parameters):
            trainer.scaler.unscale_(trainer.optimizer)
            trainer.scaler.update()
        if callbacks["after_backward"]:
            trainer.emit("after_backward")

        norm = self._gradient_norm()
        outcome = self._outcome(results, norm, buffers) if self.looks_each_step else "updated"
        if outcome == "updated":
            self._update(norm)
        elif outcome == "dropped":
            for buffer, before in buffers:
                buffer.copy_(before)
        for parameter in self._parameters:
            parameter.grad = None
        return StepResult(trainer.step + 1, batch_size, results, norm, outcome)

    def _accumulate(self, parts: list[Part], batch_size: int) -> list[PartResult]:
        """Leave the gradient of the global batch's mean loss in the parameters."""
        shares = self._shares(parts, batch_size)
        if (ranks := self._trainer.world_size) > 1:
            rounds = Division(0, ranks, self._trainer.progress.micro_batch_size).rounds(batch_size)
            self._wrapped.begin_step(has_lone_sample=batch_size < 2 * ranks * rounds)
        if not parts:  # this rank must still take part in the all-reduce
            self._backward(self._wrapped.forward(lambda: (None, None))[0])
            return []
        last, results = len(parts) - 1, []
        for number in range(last):
            with self._wrapped.accumulating():
                results.append(self._pass(parts[number], shares[number], number))
        results.append(self._pass(parts[last], shares[last], last))
        return results

    def _pass(self, part: Part, shares: Shares, number: int) -> PartResult:
        seed_globals(derive(self._trainer.progress.step, number, start=self._seed), self._seeded_device)
        loss, result = self._wrapped.forward(self._forward, part, shares)
        self._backward(loss)
        return result

    def _forward(self, part: Part, shares: Shares) -> tuple[Tensor | None, PartResult]:
        trainer = self._trainer
        if self._autocasts or len(part.indices) == 1:
            guard = tolerating_one_sample(trainer.model) if len(part.indices) == 1 else nullcontext()
            with guard, devices.autocast(self._device, trainer.precision):
                output = self._wrapped.train_step(part.batch)
        else:
            output = self._wrapped.train_step(part.batch)
        losses, scalars = split_output(output, self._origin, needs_loss=True)
        total, weighted = None, {}
        for name, loss in losses.items():
            share = shares.get(name, shares[_ANY_LOSS])
            # A mean over no targets is NaN, and must not count.
            if not isinstance(share, float):
                loss = torch.where(share > 0, loss * share, 0)
            elif share == 0:
                continue
            elif share != 1:
                loss = loss.float() * share
            total, weighted[name] = loss if total is None else total + loss, self._keep(loss)
        if total is not None and not total.requires_grad and trainer.step == 0:
            raise UsageError(f"The loss from {self._origin} does not depend on any trainable parameter.")
        for name, value in scalars.items():
            if not is_scalar(value):
                raise UsageError(f"{self._origin} returned {name!r}, which is not a scalar and cannot be logged.")
            scalars[name] = self._keep(value) if isinstance(value, Tensor) else float(value)
        if total is not None and trainer.world_size > 1:
            total = total * trainer.world_size  # DDP averages, and the shares are meant to be summed
        return total, PartResult(part.indices, weighted, scalars)

    def _backward(self, loss: Tensor | None) -> None:
        if loss is not None and loss.requires_grad:
            (self._trainer.scaler.scale(loss) if self._scales else loss).backward()

    def _shares(self, parts: list[Part], batch_size: int) -> list[Shares]:
        """Each part's share of the global batch's targets, for each loss. Collective."""
        trainer = self._trainer
        shares: list[Any] = [{_ANY_LOSS: len(part.indices) / batch_size} for part in parts]
        if self._counted == []:
            return shares
        counts = [self._count(part) for part in parts]
        if self._counted is None:  # rank 0 always has samples
            self._counted = trainer.group.on_main(lambda: list(counts[0]))
            if not self._counted:
                return shares
        table = torch.zeros(len(parts), len(self._counted), device=self._device)
        for row, counted in zip(table, counts, strict=True):
            if list(counted) != self._counted:
                raise UsageError("count_targets must count the same losses for every batch.")
            for cell, count in zip(row, counted.values(), strict=True):
                cell.fill_(count)
        table /= trainer.group.add_up(table.sum(0)).clamp_min(torch.finfo().tiny)
        for share, counted, row in zip(shares, counts, table.tolist() if table.is_cpu else table, strict=True):
            for (name, count), value in zip(counted.items(), row, strict=True):
                share[name] = value if isinstance(count, Tensor) or count else 0.0
        return shares

    def _count(self, part: Part) -> Mapping[str, Any]:
        counts = self._trainer.task.count_targets(self._trainer.model, part.batch)
        return {} if counts is None else counts if isinstance(counts, Mapping) else {_ANY_LOSS: counts}

    def _gradient_norm(self) -> Tensor | float:
        gradients = [g.coalesce().values() if g.is_sparse else g for p in self._parameters if (g := p.grad) is not None]
        if not gradients:
            return 0.0
        norms = torch._foreach_norm(gradients)
        if self._on_cpu:
            return math.hypot(*map(Tensor.item, norms))
        return torch.linalg.vector_norm(torch.stack(norms))

    def _outcome(self, results: list[PartResult], norm: Tensor | float, buffers: list[tuple[Tensor, Tensor]]) -> str:
        """`updated`, `overflow` (normal in fp16), `dropped` or `failed`; the same on every rank."""
        trainer = self._trainer
        faulty = overflow = not math.isfinite(norm)
        if self._scales:
            faulty = overflow and trainer.scaler.get_scale() < _SMALLEST_LOSS_SCALE
        if self._skips or self._scales:
            values = [loss for result in results for loss in result.losses.values()]
            values += [
                (now.isfinite() == before.isfinite()).all().log() for now, before in buffers if now.is_floating_point()
            ]
            faulty = bool(trainer.group.highest([faulty or not math.isfinite(sum(values))])[0])
        if faulty:
            return "dropped" if self._skips else "failed"
        return "overflow" if overflow else "updated"

    def _update(self, norm: Tensor | float) -> None:
        trainer = self._trainer
        if self._settings.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self._settings.clip_norm, torch.as_tensor(norm))
        if trainer.hooks.callbacks["optimizer_step"]:
            trainer.emit("optimizer_step")
        else:
            self._optimizer_step()


def _without_profiler_label(optimizer: torch.optim.Optimizer) -> Callable[[], object]:
    """torch wraps `step` to run step hooks and label it for the profiler, which costs a tenth of a tiny step."""
    bare = getattr(type(optimizer).step, "__wrapped__", None)
    if bare is None or "step" in vars(optimizer) or not type(optimizer).__module__.startswith("torch.optim."):
        return optimizer.step
    module = sys.modules[torch.optim.Optimizer.__module__]
    hooks = [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
    hooks += [module._global_optimizer_pre_hooks, module._global_optimizer_post_hooks]
    return lambda: optimizer.step() if any(hooks) else bare(optimizer)
