"""Augmentation of a whole batch at once, on its device, with parameters drawn for each sample."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.nested import to_device
from trainkit.foundations.seeds import Seeds, uniform

_LUMA = np.array([0.299, 0.587, 0.114])


class Use(IntEnum):
    """Each operation has its own numbers, so that turning one on leaves the others' as they were."""

    SHIFT = 1
    FLIP = 2
    JITTER = 3
    ERASE = 4
    CROP = 5
    MOSAIC = 6


@dataclass(frozen=True)
class Augment:
    crop_padding: int = 0
    flip: bool = False
    vertical_flip: bool = False
    color_jitter: float = 0.0
    erase: float = 0.0

    def __call__(
        self, images: Tensor, seeds: Seeds, preprocessing: Preprocessing, masks: Tensor | None = None
    ) -> Tensor:
        """uint8 images in, normalised floats out. `images` and `masks` are flipped in place."""
        if self.crop_padding:
            images = shift(images, seeds, self.crop_padding)
        draws = self.flips(seeds)
        for wanted, chosen, axis in (self.flip, draws[0], -1), (self.vertical_flip, draws[1], -2):
            if wanted:
                rows = _upload(np.flatnonzero(chosen), images)
                for batch in [images] if masks is None else [images, masks]:
                    batch.index_copy_(0, rows, batch.index_select(0, rows).flip(axis))
        if self.color_jitter:
            images = jitter(images, seeds, self.color_jitter)
        images = preprocessing.normalize(images)
        return erase(images, seeds, self.erase) if self.erase else images

    def flips(self, seeds: Seeds) -> NDArray[np.bool_]:
        """Which samples are mirrored left to right, and in a second row top to bottom."""
        return (uniform(seeds, Use.FLIP, 2) < 0.5) & [[self.flip], [self.vertical_flip]]


def shift(images: Tensor, seeds: Seeds, padding: int) -> Tensor:
    """Pad with black and crop back to size at a random place."""
    count, _, height, width = images.shape
    top, left = _upload((uniform(seeds, Use.SHIFT, 2) * (2 * padding + 1)).astype(np.int64), images)
    windows = F.pad(images, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(count, device=images.device), :, top, left]


def jitter(images: Tensor, seeds: Seeds, strength: float) -> Tensor:
    """Scale brightness, contrast and saturation by 1 ± strength: together, one affine map of the colours."""
    count, channels = images.shape[:2]
    brightness, contrast, saturation = (1 + strength * (2 * uniform(seeds, Use.JITTER, 3) - 1))[..., None, None]
    to_grey = np.tile(_LUMA, (3, 1)) if channels == 3 else np.eye(channels)
    of_pixel = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) * to_grey)
    of_mean = brightness * (1 - contrast) * to_grey
    of_pixel, of_mean = _upload(np.stack([of_pixel, of_mean]).astype(np.float32), images)
    pixels = images.reshape(count, channels, -1).float()
    # Row by row, as a matrix product would round differently for different batch sizes.
    mixed = (of_mean * pixels.mean(2)[:, None]).sum(2, keepdim=True).addcmul(of_pixel[..., :1], pixels[:, :1])
    for channel in range(1, channels):
        mixed.addcmul_(of_pixel[..., channel, None], pixels[:, channel, None])
    return mixed.clamp_(0, 255).view(images.shape)


def erase(images: Tensor, seeds: Seeds, probability: float) -> Tensor:
    """Set a box of 2% to 33% of the image to the mean colour, in place."""
    height, width = images.shape[-2:]
    chance, area, aspect, top, left = uniform(seeds, Use.ERASE, 5)
    area, aspect = (0.02 + 0.31 * area) * height * width, 3.3 ** (2 * aspect - 1)

    def inside(extent: NDArray[Any], where: NDArray[Any], limit: int) -> Tensor:
        length = np.minimum(np.sqrt(extent).round(), limit) * (chance < probability)
        offsets = np.arange(limit) - np.floor(where * (limit - length + 1))[:, None]
        return _upload((offsets >= 0) & (offsets < length[:, None]), images)

    rows, columns = inside(area * aspect, top, height), inside(area / aspect, left, width)
    return images.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], 0)


def _upload(array: NDArray[Any], beside: Tensor) -> Tensor:
    return to_device(torch.from_numpy(array), beside.device)
