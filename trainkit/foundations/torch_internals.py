"""Every private torch name that trainkit uses. Each has no public way, and a test that pins it."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.utils._python_dispatch
import torch.utils.data._utils.worker
from torch import nn
from torch.utils.data import DataLoader

COMPILER_FILES = tuple(
    str(Path(torch.__file__).parent / name) for name in ("_dynamo/convert_frame.py", "_inductor/compile_fx.py")
)
"""A stack with a frame in one of these is compiling. `torch.compiler.is_compiling` misses the backward pass."""

DispatchMode = torch.utils._python_dispatch.TorchDispatchMode
"""Sees each operator, in the backward pass too. torch's manual documents it under this path."""

CPU_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
CPU_ATTENTION_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
"""torch has no FLOP formulas for these two."""


def cpu_has_bf16() -> bool:
    """torch 2.9 has no public query for this instruction set."""
    return torch.cpu._is_avx512_bf16_supported()


def with_module_versions(state: Mapping[str, Any], module: nn.Module) -> Mapping[str, Any]:
    """Some modules refuse a state without version numbers, and those live only in this attribute."""
    versioned: Any = OrderedDict(state)
    versioned._metadata = getattr(module.state_dict(), "_metadata", None)
    return versioned


def changes_to(tensor: torch.Tensor) -> int:
    """How often it has been changed in place. Only autograd's own counter knows."""
    return 0 if tensor.is_inference() else tensor._version


def is_view(tensor: torch.Tensor) -> bool:
    """As autograd sees it. Sharing storage is not the same."""
    return tensor._base is not None


def has_gradient_hooks(parameter: torch.Tensor) -> bool:
    """torch lets them be added and removed, but not listed."""
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def hide_worker_info() -> None:
    """Make `get_worker_info()` answer None in this loader worker. torch offers no setter."""
    torch.utils.data._utils.worker._worker_info = None


def stop_workers(loader: DataLoader[Any]) -> None:
    """End a loader's persistent workers now. Left alone, they end only when the loader is collected."""
    running: Any = loader._iterator
    if running is None:
        return
    running._shutdown_workers()
    for worker in running._workers:  # torch ends stragglers with SIGTERM, which trainkit's workers ignore
        worker.kill()
        worker.join()
