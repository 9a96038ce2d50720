"""From a decoded image to a model's input. Evaluation and prediction share this code, and so agree."""

import functools
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Bands = tuple[int, ...] | Literal["all", "first"] | None
CropMode = Literal["center", "squash", "border"]


@dataclass(frozen=True)
class Preprocessing:
    channels: int
    mean: tuple[float, ...]
    """With `std`, for pixel values scaled to [0, 1]."""
    std: tuple[float, ...]
    size: tuple[int, int] | None = None
    """Height and width of the model's input. None keeps each image's shape."""
    resize: int | tuple[int, int] | None = None
    """Before `size` is cropped from the centre: the shorter side, or a box for `crop_mode`.

    None stretches the whole image to `size`.
    """
    resolution: int | None = None
    """An image with a longer shorter side is reduced to this before anything else."""
    interpolation: str = "bilinear"
    pixel_range: tuple[float, float] | Literal["per_file"] | None = None
    """Black and white in files that do not have 8 bits. None if training had no such file."""
    bands: Bands = None
    """Those that become the channels, from 1. `first` is grey or colour; so is None, which refuses further bands."""
    pad_multiple: int | None = None
    """What `padding.padded_scores` pads a segmenter's input to."""
    crop_mode: CropMode = "center"
    """The image covers the box (`center`), is stretched to it (`squash`) or fits inside it (`border`)."""

    def reduce(self, image: Tensor) -> Tensor:
        return resize(image, self.reduced_size(*image.shape[-2:]), self.interpolation)

    def reduced_size(self, height: int, width: int) -> tuple[int, int]:
        if self.resolution is None or min(height, width) <= self.resolution:
            return height, width
        return _with_shorter_side(height, width, self.resolution)

    def fit(self, image: Tensor) -> Tensor:
        """Bring a reduced uint8 image, or a batch of them, to `size`."""
        if self.size is None:
            return image
        if self.resize is None:
            return resize(image, self.size, self.interpolation)
        image = resize(image, self.size_before_cropping(*image.shape[-2:]), self.interpolation)
        image = self._padded(image, self.size)
        height, width = self.size
        top, left = round((image.shape[-2] - height) / 2), round((image.shape[-1] - width) / 2)
        return image[..., top : top + height, left : left + width]

    def normalize(self, images: Tensor) -> Tensor:
        """Pixel values from 0 to 255 to the model's floats. A float input is overwritten."""
        scale, shift = _affine(tuple(self.mean), tuple(self.std), images.device)
        return images.to(torch.float32, memory_format=torch.contiguous_format).mul_(scale).add_(shift)

    def to_pixels(self, inputs: Tensor) -> Tensor:
        scale, shift = _affine(tuple(self.mean), tuple(self.std), inputs.device)
        return ((inputs - shift) / scale).round().clamp(0, 255).to(torch.uint8)

    def converted(self, inputs: Tensor, source: "Preprocessing") -> Tensor:
        """A batch that `source` has prepared, in this size, number of channels and normalisation."""
        if self.size and inputs.shape[-2:] != self.size:
            inputs = F.interpolate(inputs.float(), self.size, mode=self.interpolation, antialias=True)
        if (self.mean, self.std) == (source.mean, source.std):
            return inputs
        scale, shift = _affine(tuple(source.mean), tuple(source.std), inputs.device)
        pixels = (inputs - shift) / scale
        if self.channels < source.channels:
            red, green, blue = pixels.split(1, dim=1)
            pixels = 0.299 * red + 0.587 * green + 0.114 * blue
        return self.normalize(pixels.expand(-1, self.channels, -1, -1).contiguous())

    def size_before_cropping(self, height: int, width: int) -> tuple[int, int]:
        assert self.resize is not None
        if isinstance(self.resize, int):
            return _with_shorter_side(height, width, self.resize)
        if self.crop_mode == "squash":
            return self.resize
        excesses = height / self.resize[0], width / self.resize[1]
        excess = max(excesses) if self.crop_mode == "border" else min(excesses)
        return max(1, round(height / excess)), max(1, round(width / excess))

    def _padded(self, image: Tensor, least: tuple[int, int]) -> Tensor:
        height, width = image.shape[-2:]
        if height >= least[0] and width >= least[1]:
            return image
        canvas = image.new_zeros(*image.shape[:-2], max(height, least[0]), max(width, least[1]))
        if self.crop_mode == "border":
            for channel, mean in enumerate(self.mean):
                canvas[..., channel, :, :] = min(max(round(255 * mean), 0), 255)
        top = (canvas.shape[-2] - height) // 2
        left = (canvas.shape[-1] - width) // 2
        canvas[..., top : top + height, left : left + width] = image
        return canvas


def resize(images: Tensor, size: tuple[int, int], interpolation: str = "bilinear") -> Tensor:
    """Antialiased resize of an image or a batch. torch has a vectorised kernel for uint8."""
    if images.shape[-2:] == tuple(size):
        return images
    batch = images if images.ndim == 4 else images.permute(1, 2, 0)[None].permute(0, 3, 1, 2)
    resized = F.interpolate(batch, size=tuple(size), mode=interpolation, antialias=True)
    return resized if images.ndim == 4 else resized[0]


def _with_shorter_side(height: int, width: int, side: int) -> tuple[int, int]:
    return (side, side * width // height) if height <= width else (side * height // width, side)


@functools.cache
def _affine(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        means, stds = (torch.tensor(values, device=device).view(-1, 1, 1) for values in (mean, std))
        return 1 / (255 * stds), -means / stds
