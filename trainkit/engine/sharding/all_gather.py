"""Sends the parameters in 16 bits while a step trains in them.

FSDP's `MixedPrecisionPolicy` would fix that type for good. Evaluation, hooks and layers that autocast leaves alone,
such as BatchNorm, need fp32 parameters, so only the message is narrowed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor  # its name in torch 2.9


class NarrowAllGather:
    """For `FSDPModule.set_custom_all_gather`."""

    def __init__(self) -> None:
        self.dtype = torch.float32

    @contextmanager
    def sending(self, dtype: torch.dtype) -> Iterator[None]:
        """All ranks enter and leave it between the same two gathers."""
        self.dtype = dtype
        try:
            yield
        finally:
            self.dtype = torch.float32

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(*size, dtype=dtype, device=device)

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, async_op: bool = False) -> Any:
        # A block with frozen 16-bit weights beside its adapters comes as bytes, and is narrow already.
        if self.dtype == torch.float32 or input_tensor.dtype != torch.float32:
            return _all_gather(output_tensor, input_tensor, group=group, async_op=async_op)
        received = torch.empty_like(output_tensor, dtype=self.dtype)
        _all_gather(received, input_tensor.to(self.dtype), group=group)  # on a GPU, only FSDP's own stream waits
        output_tensor.copy_(received)
        return None
