"""The settings that torch keeps globally. Each is put back afterwards."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch

from trainkit.engine.settings import Settings


@contextmanager
def configured(device: torch.device, settings: Settings) -> Iterator[None]:
    with ExitStack() as undo:
        if settings.threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(settings.threads)
        if settings.deterministic:
            undo.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        if device.type == "cuda":
            undo.enter_context(_flag_set(torch.backends.cudnn, "benchmark", not settings.deterministic))
        undo.enter_context(with_tf32(device, settings.tf32))
        yield


@contextmanager
def with_tf32(device: torch.device, allowed: bool) -> Iterator[None]:
    with ExitStack() as undo:
        if device.type == "cuda":
            cudnn: Any = torch.backends.cudnn
            undo.enter_context(_tf32_set(cudnn, [cudnn.conv, cudnn.rnn], allowed))
            undo.enter_context(_tf32_set(torch.backends.cuda.matmul, [torch.backends.cuda.matmul], allowed))
        yield


def without_kernel_search() -> AbstractContextManager[None]:
    """cuDNN searches anew for each input size. That pays over many steps, not over a set of images of all sizes."""
    return _flag_set(torch.backends.cudnn, "benchmark", False)


@contextmanager
def _tf32_set(backend: Any, operations: Sequence[Any], allowed: bool) -> Iterator[None]:
    """torch has an old and a new switch. Reading the old one raises when they disagree, so both are set."""
    with ExitStack() as undo:
        for operation in operations:
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        with suppress(RuntimeError):  # they disagree already, so the user's code has only the new one
            undo.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
        backend.allow_tf32 = allowed
        for operation in operations:
            operation.fp32_precision = "tf32" if allowed else "ieee"
        yield


@contextmanager
def _flag_set(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
