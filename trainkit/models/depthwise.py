"""On the CPU, the backward pass of a strided or 5×5 depthwise convolution is several times slower in bf16."""

import torch
from torch import Tensor, nn


class _DepthwiseInFp32(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.device.type != "cpu" or not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.to(self.weight.dtype)).to(input.dtype)


def keep_slow_depthwise_in_fp32(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and (layer.stride[0] > 1 or layer.kernel_size[0] > 3):
            layer.__class__ = _DepthwiseInFp32
