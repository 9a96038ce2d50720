"""How the ranks share a step: placing the model, and summing gradients. The user's model is never replaced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trainkit.data.order import BatchPartition
from trainkit.data.split import MicroBatch
from trainkit.engine.copies import copy_of
from trainkit.engine.optimization import Optimization
from trainkit.engine.settings import Settings
from trainkit.engine.waits import Waits
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.models.sync_batch_norm import synchronize_batch_norms
from trainkit.optim.groups import named_parameters

Forward = Callable[[], Tensor | None]
"""Runs one micro-batch, and returns its weighted loss if it has one."""

_NOTHING_TO_DO = nullcontext()
_FEW_TENSORS = 16
_FEW_NUMBERS = 1 << 15
_WRITE_ONLY = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class Parallel:
    """One process. It also serves for dry runs, which each rank takes alone."""

    is_sharded = False

    def __init__(self, device: torch.device, group: Group | None = None) -> None:
        self.device = device
        self.group = group or Group()
        self.waits = Waits(device, self.group) if self.group.size > 1 else None

    def place(self, model: nn.Module, task: nn.Module, settings: Settings) -> nn.Module:
        """Get model and task ready, before an optimizer holds their parameters. Returns the model. Collective."""
        task.to(self.device)
        return model.to(self.device)

    def place_frozen(self, model: nn.Module) -> None:
        """After `place`, for a model that the task only consults. Collective."""
        model.to(self.device)

    def describe(self) -> str:
        return ""

    def for_dry_runs(self) -> "Parallel":
        return Parallel(self.device)

    def begin_step(self, batch_size: int, micro_batch_size: int | None, modes_may_differ: bool) -> None:
        """`modes_may_differ` between the ranks, if a hook of the user's could have set them. Collective."""

    def spare_part(self, parts: Sequence[MicroBatch], batch_size: int) -> MicroBatch | None:
        """Samples for a pass without weight, if this rank must take one to keep up with the others. Collective."""
        return None

    def training_passes(self) -> AbstractContextManager[None]:
        """Around all the forward and backward passes of an update. Collective."""
        return _NOTHING_TO_DO

    def accumulate(self, optimization: Optimization, forwards: Sequence[Forward]) -> None:
        """Leave in the parameters the sum of the gradients of all micro-batches, on all ranks. Collective."""
        with optimization.others_frozen():
            for forward in forwards:
                optimization.backward(forward())

    def gradient_norm(self, parameters: Sequence[nn.Parameter]) -> Tensor:
        gradients = [g.coalesce().values() if g.is_sparse else g for p in parameters if (g := p.grad) is not None]
        if 0 < len(gradients) <= _FEW_TENSORS and sum(map(Tensor.numel, gradients)) <= _FEW_NUMBERS:
            # For a tiny model, the calls cost more than the arithmetic.
            return torch.linalg.vector_norm(torch.cat([g if g.ndim == 1 else g.ravel() for g in gradients]))
        return torch.nn.utils.get_total_norm(gradients)

    def updating(self, optimization: Optimization) -> AbstractContextManager[None]:
        """For whatever works on all the gradients: clipping, and the optimizer."""
        return _NOTHING_TO_DO

    def gathered(self, *models: nn.Module) -> AbstractContextManager[None]:
        """For running models outside a training pass. One rank may do so alone."""
        return nullcontext()

    def whole_state(self, module: nn.Module) -> dict[str, Any]:
        """On rank 0, its state dict as one process would hold it."""
        return module.state_dict()

    def copy_of(self, model: nn.Module) -> nn.Module:
        """A second model, placed as the first is. Collective."""
        return copy_of(model)


class SharedBuffers:
    """A checkpoint holds rank 0's buffers alone, so a step may depend on no other rank's."""

    def __init__(self, roots: Sequence[nn.Module], group: Group) -> None:
        self._roots = nn.ModuleList(roots)
        self._group = group
        self._holders: list[nn.Module] | None = None

    def synchronize(self, batch_size: int, micro_batch_size: int | None, modes_may_differ: bool) -> None:
        """Sending them is needless while they are only statistics that training does not read. Collective."""
        if self._holders is None:
            self._holders = [module for module in self._roots.modules() if list(module.buffers(recurse=False))]
        if not self._holders:
            return
        passes = self._group.size * BatchPartition(0, self._group.size, micro_batch_size).rounds(batch_size)
        has_lone_sample = batch_size < 2 * passes  # on which BatchNorm reads its statistics
        only_writes = all(type(holder) in _WRITE_ONLY and holder.training for holder in self._holders)
        reads_buffers: int = has_lone_sample or not only_writes
        if modes_may_differ:
            (reads_buffers,) = self._group.all_reduce_max([reads_buffers])
        if reads_buffers:
            self._group.broadcast(self._roots.buffers())


class DataParallel(Parallel):
    """Each rank holds the whole model. DDP sums the gradients while backward is still running."""

    def place(self, model: nn.Module, task: nn.Module, settings: Settings) -> nn.Module:
        if settings.sync_bn:
            if self.device.type != "cuda":
                raise UsageError("trainer.sync_bn needs GPUs: torch has no SyncBatchNorm for the CPU. Turn it off.")
            for root in model, task:
                synchronize_batch_norms(root)
        model = super().place(model, task, settings)
        # SyncBatchNorm uses the default group during backward, and two NCCL groups at once can deadlock.
        self._process_group = None if settings.sync_bn else self.group.tensors
        self._roots = nn.ModuleList([model, task])
        self._wrapped: dict[Optimization | None, tuple[list[int], DistributedDataParallel]] = {}
        self._buffers = SharedBuffers([model, task], self.group)
        self.group.broadcast([*named_parameters(model, task).values(), *self._roots.buffers()])
        return model

    def begin_step(self, batch_size: int, micro_batch_size: int | None, modes_may_differ: bool) -> None:
        self._buffers.synchronize(batch_size, micro_batch_size, modes_may_differ)

    def accumulate(self, optimization: Optimization, forwards: Sequence[Forward]) -> None:
        ddp = self._ddp_for(optimization)
        forwards = forwards or [lambda: None]  # a rank with no samples must still take part in the all-reduce
        assert self.waits is not None
        with optimization.others_frozen():
            for forward in forwards[:-1]:
                with ddp.no_sync():
                    optimization.backward(ddp(forward, optimization.backward))
            with self.waits.timing_all_reduce(optimization.parameters()):
                optimization.backward(ddp(forwards[-1], optimization.backward))

    def _ddp_for(self, optimization: Optimization) -> DistributedDataParallel:
        """One for each update, so that only its gradients travel. But a parameter can belong to only one DDP."""
        owner = None if optimization.has_shared_parameters else optimization
        served = optimization.parameters() if owner else self._roots.parameters()
        # DDP serves the parameters that required a gradient when it was made, so unfreezing one needs a new one.
        trainable = [id(parameter) for parameter in served if parameter.requires_grad]
        if owner not in self._wrapped or self._wrapped[owner][0] != trainable:
            step = _Step(self._roots, self.device, self.group.size)
            with owner.others_frozen() if owner else nullcontext():
                # Looking for unused parameters lets a rank with no samples take part, and stops DDP regrouping
                # its buckets after the first step, which would round a resumed run differently.
                ddp = DistributedDataParallel(step, process_group=self._process_group, find_unused_parameters=True)
            self._wrapped[owner] = trainable, ddp
        return self._wrapped[owner][1]


class _Step(nn.Module):
    """Model and task as one module, so that DDP sees whatever a step does with either."""

    def __init__(self, roots: nn.ModuleList, device: torch.device, ranks: int) -> None:
        super().__init__()
        self.roots = roots
        self.ranks = ranks
        # Gives a rank with no loss something to call backward on. It is in no optimizer or file.
        self.anchor = nn.Parameter(torch.zeros((), device=device))
        self.is_reentrant: bool | None = None

    def forward(self, forward: Forward, backward: Callable[[Tensor], None]) -> Tensor:
        self.anchor.grad = None
        loss = forward()
        if loss is None:
            return self.anchor * 0
        loss = loss * self.ranks  # DDP averages, and the weighted losses are meant to be summed
        if self.is_reentrant is None:
            self.is_reentrant = _has_reentrant_checkpoint(loss)
        if self.is_reentrant:
            # DDP cannot see the parameters inside such a checkpoint. It can still sum gradients that are already there.
            backward(loss)
            return self.anchor * 0
        return loss + self.anchor

    def named_buffers(self, *_arguments: Any, **_keywords: Any) -> Iterator[tuple[str, Tensor]]:
        """None, or DDP would send them before every step. Its switch for that differs between torch releases."""
        return iter(())


def _has_reentrant_checkpoint(loss: Tensor) -> bool:
    waiting: list[Any] = [loss.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if node.name() == "CheckpointFunctionBackward":
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False
