"""Pictures of clips."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.data.audio.decoding import RATE

_SIZE = 80, 128
_LONGEST_SECONDS = 60
_DECIBELS = 70


def levels(clip: Tensor) -> Tensor:
    """From 0 to 1, with time to the right and low frequencies, which get more room, at the bottom."""
    start = clip[: _LONGEST_SECONDS * RATE].float().cpu()
    power = torch.stft(start, 512, 160, window=torch.hann_window(512), return_complex=True).abs().square()
    rows = (torch.linspace(1, 0, _SIZE[0]).square() * (len(power) - 3)).round().long() + 1
    decibels = 10 * F.interpolate(power[rows][None], _SIZE[1], mode="area")[0].clamp_min(1e-12).log10()
    return ((decibels - decibels.max()) / _DECIBELS + 1).clamp_min(0)


def picture(clip: Tensor) -> Tensor:
    """uint8, 3×H×W."""
    return _colours()[(levels(clip) * 255).long()].permute(2, 0, 1)


@functools.cache
def _colours() -> Tensor:
    from matplotlib import colormaps

    return torch.from_numpy(colormaps["magma"](np.arange(256), bytes=True)[:, :3].copy())
