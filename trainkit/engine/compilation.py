"""`trainer.compile`. It applies to training steps; the trainer's own `model` stays bare."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from trainkit.engine.settings import Settings
from trainkit.foundations.errors import UsageError, suggest
from trainkit.tasks.base import Task

StepFunctions = list[Callable[[Any, Any], Any]]


def compiled(model: nn.Module, task: Task, steps: StepFunctions, settings: Settings) -> tuple[Any, StepFunctions]:
    """The model and the step functions to train with."""
    if not settings.compile:
        return model, steps
    backend = backend_of(settings)
    if task.calls_forward:
        return torch.compile(model, backend=backend), steps
    return model, [torch.compile(step, backend=backend) for step in steps]


def backend_of(settings: Settings) -> str:
    backend = settings.compile if isinstance(settings.compile, str) else "inductor"
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        choices = [*torch.compiler.list_backends(), "aot_eager"]
        raise UsageError(f"trainer.compile must be true, false or a backend. {suggest(backend, choices)}")
    return backend
