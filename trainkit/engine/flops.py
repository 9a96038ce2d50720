"""Counts the floating-point operations of matrix products, convolutions and attention, and knows some GPUs' peaks."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import flop_registry

from trainkit.foundations.torch_internals import CPU_ATTENTION, CPU_ATTENTION_BACKWARD, DispatchMode

# TFLOP/s without sparsity: in 16 bits, in TF32 (or fp32 where there is none), and in fp32. The first match counts.
_PEAKS = {
    "B200": (2250, 1125, 75),
    "H[12]00 NVL": (835, 417, 60),
    "H100 PCIe": (756, 378, 51),
    "H[12]00": (989, 494, 67),
    "A100": (312, 156, 19.5),
    "L40S": (362, 183, 91.6),
    "L4": (121, 60, 30.3),
    "A10": (125, 62.5, 31.2),
    "V100-PCIE": (112, 14, 14),
    "V100": (125, 15.7, 15.7),
    "T4": (65, 8.1, 8.1),
}


class Work(NamedTuple):
    flops_per_sample: float
    peak: float | None
    """The FLOP/s of all ranks' devices together, if that is known."""

    def logged_values(self, samples_per_second: float) -> dict[str, float]:
        achieved = self.flops_per_sample * samples_per_second
        return {"time/flops_per_second": achieved} | ({"time/mfu": achieved / self.peak} if self.peak else {})


def peak_of(device_name: str, precision: str, tf32: bool) -> float | None:
    for pattern, (in_16_bits, in_tf32, in_fp32) in _PEAKS.items():
        if re.search(rf"\b{pattern}\b", device_name) and "MIG" not in device_name:  # which is only a part of one
            return 1e12 * (in_16_bits if precision != "fp32" else in_tf32 if tf32 else in_fp32)
    return None


class FlopCounter(DispatchMode):
    """torch's own counter also follows the modules, by gradient hooks that fail under `torch.autograd.grad`."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.total = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self.total
        try:
            yield
        finally:
            self.total = before

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **keywords or {})
        kind = getattr(operator, "overloadpacket", None)
        if kind in _OWN_FORMULAS:
            self.total += _OWN_FORMULAS[kind](*arguments)
        elif kind in flop_registry:
            self.total += flop_registry[kind](*arguments, **keywords or {}, out_val=result)
        return result


def _convolution_backward(gradient: Tensor, images: Tensor, weight: Tensor, *options: Any) -> int:
    """Each gradient takes as much as the forward pass. torch's formula overlooks the groups of a depthwise layer."""
    *_, is_transposed, _, _, wanted = options
    positions = images if is_transposed else gradient
    return 2 * weight.numel() * len(positions) * math.prod(positions.shape[2:]) * sum(wanted[:2])


def _attention(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    return _products(query, key, [query.shape[-1], value.shape[-1]])


def _attention_backward(_gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    """It computes the scores again, as torch counts for a GPU's kernels too."""
    return _products(query, key, [query.shape[-1]] * 3 + [value.shape[-1]] * 2)


def _products(query: Tensor, key: Tensor, widths: Sequence[int]) -> int:
    return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * sum(widths)


_OWN_FORMULAS: dict[Any, Any] = {
    torch.ops.aten.convolution_backward: _convolution_backward,
    CPU_ATTENTION: _attention,
    CPU_ATTENTION_BACKWARD: _attention_backward,
}
