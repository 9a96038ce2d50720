import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.arguments import PositiveInt

_HIDDEN = 192


class Generator(nn.Module):
    """Turns noise into images, for `task=gan`: two dense layers, then transposed convolutions that double the size.

    Args:
        latent: Length of the noise vector.
        width: Channels of the last hidden layer. Each earlier one has twice as many.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        preprocessing: Any,
        latent: PositiveInt = 64,
        width: PositiveInt = 32,
    ) -> None:
        super().__init__()
        channels, self.rows, self.columns = input_shape
        doublings = max(1, math.ceil(math.log2(max(self.rows, self.columns) / 7)))
        depths = [min(width << level, 512) for level in reversed(range(doublings))]
        start = depths[0], math.ceil(self.rows / 2**doublings), math.ceil(self.columns / 2**doublings)
        layers: list[nn.Module] = [nn.Linear(latent, _HIDDEN, bias=False), nn.BatchNorm1d(_HIDDEN), nn.ReLU()]
        layers += [nn.Linear(_HIDDEN, math.prod(start), bias=False), nn.Unflatten(1, start)]
        for depth, next_depth in zip(depths, [*depths[1:], channels], strict=True):
            layers += [nn.BatchNorm2d(depth), nn.ReLU(), nn.ConvTranspose2d(depth, next_depth, 4, 2, 1)]
        self.layers = nn.Sequential(*layers)
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(-1, 1, 1), persistent=False)

    def forward(self, noise: Tensor) -> Tensor:
        """Images that are normalised as the data's are."""
        pixels = self.layers(noise)[..., : self.rows, : self.columns].sigmoid()
        return (pixels - self.mean) / self.std
