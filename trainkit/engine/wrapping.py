"""Wraps the model for training: compilation and DDP. The trainer's own `model` stays bare."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.group import Group
from trainkit.tasks.base import Task

Work = Callable[..., tuple[Tensor | None, Any]]
_WRITE_ONLY = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class Local:
    """Runs the forward pass on one process."""

    def __init__(self, model: nn.Module, task: Task, compile: bool | str) -> None:
        self._model: Any = model
        self._train_step: Any = task.train_step
        if compile and task.calls_forward:
            self._model = torch.compile(model, backend=compile_backend(compile))
        elif compile:
            self._train_step = torch.compile(task.train_step, backend=compile_backend(compile))

    def begin_step(self, has_lone_sample: bool) -> None:
        """`has_lone_sample`: some rank may get a micro-batch of one, on which BatchNorm reads its statistics."""

    def train_step(self, batch: Any) -> Any:
        return self._train_step(self._model, batch)

    def forward(self, work: Work, *arguments: Any) -> tuple[Tensor | None, Any]:
        """`work` returns the loss to call backward on, if there is one, and anything else."""
        return work(*arguments)

    def accumulating(self) -> AbstractContextManager[None]:
        """For every micro-batch but a step's last."""
        return nullcontext()


class Distributed(Local):
    def __init__(self, model: nn.Module, task: Task, compile: bool | str, device: torch.device) -> None:
        super().__init__(model, task, compile)
        self._coupled = _Coupled(model, task, device)
        # Looking for unused parameters lets a rank with no samples take part, and stops DDP regrouping
        # its buckets after the first step, which would round a resumed run differently.
        self._ddp = DistributedDataParallel(self._coupled, find_unused_parameters=True)
        # A checkpoint holds rank 0's buffers alone, so a step may depend on no other rank's. DDP sends them
        # before each step, which is needless while they are only statistics that training does not read.
        holders = [module for module in self._coupled.modules() if list(module.buffers(recurse=False))]
        self._norms = [module for module in holders if type(module) in _WRITE_ONLY]
        self._always_sends = any(type(module) not in _WRITE_ONLY for module in holders)

    def begin_step(self, has_lone_sample: bool) -> None:
        reads_buffers = self._always_sends or has_lone_sample or not all(m.training for m in self._norms)
        self._ddp.require_forward_param_sync = reads_buffers

    def forward(self, work: Work, *arguments: Any) -> tuple[Tensor | None, Any]:
        return self._ddp(lambda: work(*arguments)), self._coupled.extras

    def accumulating(self) -> AbstractContextManager[None]:
        return self._ddp.no_sync()


class _Coupled(nn.Module):
    """Model and task as one module, so that DDP sees whatever a step does with either."""

    def __init__(self, model: nn.Module, task: Task, device: torch.device) -> None:
        super().__init__()
        self.model, self.task = model, task
        # Gives a rank with no loss something to call backward on. It is in no optimizer or file.
        self.anchor = nn.Parameter(torch.zeros((), device=device))
        self.extras: Any = None

    def forward(self, work: Work) -> Tensor:
        loss, self.extras = work()
        self.anchor.grad = None
        return self.anchor * 0 if loss is None else loss + self.anchor


def wrap(model: nn.Module, task: Task, compile: bool | str, device: torch.device, group: Group) -> Local:
    return Local(model, task, compile) if group.size == 1 else Distributed(model, task, compile, device)


def compile_backend(setting: bool | str) -> str:
    backend = setting if isinstance(setting, str) else "inductor"
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        choices = [*torch.compiler.list_backends(), "aot_eager"]
        raise UsageError(f"trainer.compile must be true, false or a backend. {suggest(backend, choices)}")
    return backend
