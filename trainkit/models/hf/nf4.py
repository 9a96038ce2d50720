"""QLoRA's frozen layers: 4-bit NormalFloat weights, which bitsandbytes unpacks for each matrix product.

The packed values and their scales are plain frozen parameters, so moving, copying and DDP treat them like any other.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, require_packages

_WEIGHTS_IN_A_BLOCK = 64


class Nf4Linear(nn.Module):
    def __init__(self, dense: nn.Linear, device: torch.device) -> None:
        """`device` does the packing, and the result stays where `dense` is."""
        from bitsandbytes.functional import quantize_4bit

        super().__init__()
        self.in_features, self.out_features, self.dtype = dense.in_features, dense.out_features, dense.weight.dtype
        packed, state = quantize_4bit(dense.weight.detach().to(device), blocksize=_WEIGHTS_IN_A_BLOCK, quant_type="nf4")
        self.weight = nn.Parameter(packed.to(dense.weight.device), requires_grad=False)
        self.scales = nn.Parameter(state.absmax.to(dense.weight.device), requires_grad=False)
        self.bias = dense.bias

    def forward(self, inputs: Tensor) -> Tensor:
        device = inputs.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype
        outputs = _Product.apply(inputs.to(dtype), self)
        return outputs if self.bias is None else outputs + self.bias.to(dtype)

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        from bitsandbytes.functional import QuantState, dequantize_4bit

        shape = torch.Size([self.out_features, self.in_features])
        state = QuantState(self.scales, shape, blocksize=_WEIGHTS_IN_A_BLOCK, quant_type="nf4", dtype=dtype)
        return dequantize_4bit(self.weight, state)

    def as_dense(self) -> nn.Linear:
        dense = nn.Linear(self.in_features, self.out_features, device="meta")
        dense.weight, dense.bias = nn.Parameter(self.unpacked(self.dtype), requires_grad=False), self.bias
        return dense


class _Product(torch.autograd.Function):
    """Autograd would keep the unpacked weight until the backward pass, which unpacks it again instead."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: Nf4Linear) -> Tensor:
        context.layer = layer
        return F.linear(inputs, layer.unpacked(inputs.dtype))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.layer.unpacked(gradient.dtype), None


def quantize(network: Any, device: torch.device) -> None:
    """Every frozen linear layer but the head, as in the QLoRA paper."""
    require_packages("model.quantize", {"bitsandbytes": "bitsandbytes"})
    head = network.get_output_embeddings()
    spared = set(head.modules()) if head else set()
    count = 0
    for parent, name, layer in _layers(network, nn.Linear):
        if not layer.weight.requires_grad and layer not in spared:
            pulse.tick()
            setattr(parent, name, Nf4Linear(layer, layer.weight.device if layer.weight.is_meta else device))
            count += 1
    if not count:
        raise UsageError("model.quantize packs layers of the class nn.Linear, and this model has none. Set it to null.")


def dequantize(network: nn.Module) -> None:
    for parent, name, layer in _layers(network, Nf4Linear):
        setattr(parent, name, layer.as_dense())


def parameter_count(model: nn.Module) -> int:
    """As it was before any layer was packed."""
    packed = [layer for layer in model.modules() if isinstance(layer, Nf4Linear)]
    more = sum(one.in_features * one.out_features - one.weight.numel() - one.scales.numel() for one in packed)
    return sum(parameter.numel() for parameter in model.parameters()) + more


def _layers(network: nn.Module, kind: type) -> Iterator[tuple[nn.Module, str, Any]]:
    """Not of a subclass, which may compute something else."""
    for parent in [module for module in network.modules() if list(module.children())]:
        yield from [(parent, name, child) for name, child in parent.named_children() if type(child) is kind]
