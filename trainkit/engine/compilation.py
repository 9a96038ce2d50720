"""`trainer.compile`. It applies to training steps on full batches; the trainer's own `model` stays bare.

An epoch's short last batch runs uncompiled. A second graph for it would then serve the full batches too, and
a resumed run, which begins with the first graph again, would round differently.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from trainkit.engine.settings import Settings
from trainkit.foundations.errors import UsageError, suggest
from trainkit.tasks.base import Task

_MODES_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")


class Stepped(NamedTuple):
    """What a step calls."""

    model: Any
    functions: list[Callable[[Any, Any], Any]]
    """One for each update."""
    is_compiled: bool = False


def compiled(plain: Stepped, task: Task, settings: Settings, micro_batch_sizes: Sequence[int]) -> Stepped:
    """`micro_batch_sizes` are those of this rank in a full batch."""
    if not settings.compile:
        return plain
    options: dict[str, Any] = {"backend": _backend_of(settings), "mode": settings.compile_mode}
    if len(set(micro_batch_sizes)) > 1 or task.has_varying_shapes:
        options["dynamic"] = True  # one graph for all sizes, from the start
    if task.calls_forward:
        model: nn.Module = plain.model
        return Stepped(torch.compile(model, **options), plain.functions, is_compiled=True)
    return Stepped(plain.model, [torch.compile(function, **options) for function in plain.functions], is_compiled=True)


def check(settings: Settings, device: torch.device, passes: int) -> None:
    """`passes` counts the backward passes of a step."""
    if settings.compile:
        _backend_of(settings)
    if settings.compile_mode in _MODES_WITH_CUDA_GRAPHS and device.type == "cuda" and passes > 1:
        raise UsageError(
            f"trainer.compile_mode={settings.compile_mode} uses CUDA graphs, in which one micro-batch overwrites the "
            "gradients of the last. Use max-autotune-no-cudagraphs, or trainer.micro_batch_size=null."
        )


def _backend_of(settings: Settings) -> str:
    backend = settings.compile if isinstance(settings.compile, str) else "inductor"
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        choices = [*torch.compiler.list_backends(), "aot_eager"]
        raise UsageError(f"trainer.compile must be true, false or a backend. {suggest(backend, choices)}")
    return backend
