import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations.arguments import BelowOne, Count, PositiveInt
from trainkit.foundations.errors import UsageError


class CNN(nn.Module):
    """A small convolutional classifier with BatchNorm and dropout.

    Args:
        channels: Width of each 3×3 convolution.
        pool_after: The convolutions, counted from 1, after which the image is halved.
        grid: The last feature map is averaged down to at most this many cells a side.
        hidden: Width of a dense layer before the output; 0 for none.
        dropout: Probability of dropping an input of the output layer.
        activation: The non-linearity.
        norm: By default, BatchNorm. With `group`, a sample's output never depends on the rest of its batch.
        whiten: Begin with a fixed layer that whitens each 2×2 patch. It speeds up short runs, and needs BatchNorm.
    """

    channels_last = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: PositiveInt,
        channels: Sequence[PositiveInt] = (16, 32, 32, 64),
        pool_after: Sequence[PositiveInt] = (1, 3),
        grid: PositiveInt = 8,
        hidden: Count = 128,
        dropout: BelowOne = 0.1,
        activation: Literal["relu", "gelu"] = "relu",
        norm: Literal["batch", "group"] | None = None,
        whiten: bool | None = None,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise UsageError(f"model=cnn takes images (C×H×W), not {tuple(input_shape)}. Try model=mlp.")
        if max(pool_after, default=0) > len(channels):
            raise UsageError(f"model.pool_after names layer {max(pool_after)}, but there are {len(channels)}.")
        if whiten and norm == "group":
            raise UsageError("model.whiten needs BatchNorm. Set model.whiten=false, or leave model.norm out.")
        depth, height, width = input_shape
        activate = nn.GELU if activation == "gelu" else lambda: nn.ReLU(inplace=True)
        layers: list[nn.Module] = []
        if whiten:
            layers.append(_Whitening(depth))
            depth *= 8
        for number, next_depth in enumerate(channels, start=1):
            layers.append(nn.Conv2d(depth, next_depth, 3, padding=1, bias=False))
            if number in pool_after and min(height, width) > 1:
                # Pooling first leaves BatchNorm and the activation a quarter of the work.
                layers.append(nn.MaxPool2d(2))
                height, width = height // 2, width // 2
            layers += [_group_norm(next_depth) if norm == "group" else nn.BatchNorm2d(next_depth), activate()]
            depth = next_depth
        if max(height, width) > grid:
            # Adaptive pooling has no deterministic gradient on a GPU.
            cell = math.ceil(height / grid), math.ceil(width / grid)
            height, width = math.ceil(height / cell[0]), math.ceil(width / cell[1])
            layers.append(nn.AvgPool2d(cell, ceil_mode=True))
        features = depth * height * width
        layers.append(nn.Flatten())
        if hidden:
            layers.append(nn.Linear(features, hidden, bias=False))
            layers += [nn.LayerNorm(hidden) if norm == "group" else nn.BatchNorm1d(hidden), activate()]
        self.backbone = nn.Sequential(*layers)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden or features, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.dropout(self.backbone(images)))


class _Whitening(nn.Module):
    """As in airbench (Jordan, 2024), but without a pass over the data.

    The cosine basis decorrelates the patches of nearly any image, and BatchNorm gives each component unit variance.
    """

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        basis = torch.kron(_cosines(channels), torch.kron(_cosines(2), _cosines(2)))
        self.register_buffer("filters", basis.view(-1, channels, 2, 2))
        self.scale = nn.BatchNorm2d(len(basis), affine=False)

    def forward(self, images: Tensor) -> Tensor:
        components = self.scale(F.conv2d(F.pad(images, (0, 1, 0, 1), mode="replicate"), self.filters))
        return F.gelu(torch.cat([components, -components], dim=1))


def _cosines(size: int) -> Tensor:
    places = torch.arange(size)
    return F.normalize(torch.cos(math.pi / size * places[:, None] * (places + 0.5)))


def _group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(math.gcd(channels, 4), channels)
