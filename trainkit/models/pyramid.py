"""The feature pyramid that the segmenter and the detector put on a backbone."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def conv_block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def pyramid_layers(depths: Sequence[int], width: int) -> tuple[nn.ModuleList, nn.ModuleList]:
    """The lateral and the smoothing layers, for a backbone whose levels have `depths` channels."""
    lateral = nn.ModuleList(conv_block(depth, width, 1) for depth in depths)
    return lateral, nn.ModuleList(conv_block(width, width, 3) for _ in depths[:-1])


def top_down(levels: Sequence[Tensor], lateral: nn.ModuleList, smooth: nn.ModuleList) -> list[Tensor]:
    """Each level merged with all coarser ones, from the second coarsest to the finest."""
    *finer, merged = (layer(level) for layer, level in zip(lateral, levels, strict=True))
    pyramid = []
    for layer, level in zip(smooth, reversed(finer), strict=True):
        merged = layer(level + resized(merged, level.shape[-2:]))
        pyramid.append(merged)
    return pyramid


def resized(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, tuple(size), mode="bilinear")
