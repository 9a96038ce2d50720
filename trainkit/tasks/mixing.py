"""Mixup and CutMix. Each sample is paired with the one at the mirrored place in its micro-batch."""

import math

import numpy as np
from torch import Tensor

from trainkit.foundations.errors import UsageError


def mix(images: Tensor, mixup: float, cutmix: float) -> tuple[Tensor, float]:
    """The mixed images and the share that each keeps of itself. With both alphas set, a coin picks one."""
    if not cutmix or (mixup and np.random.random() < 0.5):
        kept = float(np.random.beta(mixup, mixup))
        return images.flip(0).lerp_(images, kept), kept
    if images.ndim != 4:
        raise UsageError(f"task.cutmix needs images (N×C×H×W), not a batch of shape {tuple(images.shape)}.")
    side = math.sqrt(1 - np.random.beta(cutmix, cutmix))
    rows, columns = (_span(length, side) for length in images.shape[-2:])
    mixed = images.clone()
    mixed[..., rows, columns] = images[..., rows, columns].flip(0)
    return mixed, 1 - mixed[0, 0, rows, columns].numel() / mixed[0, 0].numel()


def _span(length: int, share: float) -> slice:
    centre, reach = np.random.randint(length), round(length * share / 2)
    return slice(max(centre - reach, 0), centre + reach)
