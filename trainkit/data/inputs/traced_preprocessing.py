"""`Preprocessing` for an exported file: the same pixels, from operations that every runtime has.

Runtimes differ in how they resize, so each resize is written out as a matrix of weights. Nothing branches on the size.
"""

from typing import Any

import torch
from torch import Tensor

from trainkit.data.preprocessing import Preprocessing

_CUBIC_A = -0.5  # Pillow's, which torch follows when it antialiases
_MOST_FRACTION_BITS = 22


def preprocessed(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """uint8 N×H×W×C to the model's input, as `reduce`, `fit` and `normalize` make it."""
    images = pixels.permute(0, 3, 1, 2).float()
    if preprocessing.resolution is not None:
        reduced = _reduced_sides(pixels, preprocessing)
        images = _resampled(
            images, [_as_tensor(side) for side in reduced], list(map(torch.arange, reduced)), preprocessing
        )
    if preprocessing.size is not None:
        images = _fitted(images, preprocessing.size, *placement(pixels, preprocessing), preprocessing)
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std))
    return images * (1 / (255 * std)) - mean / std


def placement(pixels: Tensor, preprocessing: Preprocessing) -> tuple[Tensor, Tensor]:
    """The height and width that the images are resized to, and the row and column at which the input begins."""
    assert preprocessing.size is not None
    sides, size = (
        torch.stack(list(map(_as_tensor, _reduced_sides(pixels, preprocessing)))),
        torch.tensor(preprocessing.size),
    )
    box = preprocessing.resize
    if isinstance(box, int):
        resized = sides * box // sides.amin(0)
    elif box is None or preprocessing.crop_mode == "squash":
        resized = torch.tensor(box or preprocessing.size)
    else:
        excesses = sides.double() / torch.tensor(box, dtype=torch.float64)
        excess = excesses.amax(0) if preprocessing.crop_mode == "border" else excesses.amin(0)
        resized = (sides.double() / excess).round().long().clamp_min(1)
    half_spare = (resized - size).float() / 2
    return resized, torch.where(half_spare < 0, half_spare.ceil(), half_spare.round()).long()


def sides_of(pixels: Tensor) -> Tensor:
    """Height and width."""
    return torch.stack(list(map(_as_tensor, pixels.shape[1:3])))


def _reduced_sides(pixels: Tensor, preprocessing: Preprocessing) -> list[Any]:
    sides = list(pixels.shape[1:3])
    if preprocessing.resolution is None:
        return sides
    shorter = torch.sym_min(*sides)
    return [side * torch.sym_min(shorter, preprocessing.resolution) // shorter for side in sides]


def _fitted(
    images: Tensor, size: tuple[int, int], resized: Tensor, starts: Tensor, preprocessing: Preprocessing
) -> Tensor:
    places = [starts[axis] + torch.arange(size[axis]) for axis in (0, 1)]
    images = _resampled(images, [resized[0], resized[1]], places, preprocessing)
    rows, columns = ((places[axis] >= 0) & (places[axis] < resized[axis]) for axis in (0, 1))
    has_colour = preprocessing.crop_mode == "border"
    padding = torch.tensor([float(min(max(round(255 * mean), 0), 255) * has_colour) for mean in preprocessing.mean])
    return torch.where(rows[:, None] & columns, images, padding.view(-1, 1, 1))


def _resampled(images: Tensor, lengths: list[Tensor], places: list[Tensor], preprocessing: Preprocessing) -> Tensor:
    """The rows and columns at `places`, of the images resized to `lengths`. Each pass rounds to 8 bits, as in torch."""
    down, across = (
        _weights(images.shape[2 + axis], lengths[axis], places[axis], preprocessing.interpolation) for axis in (0, 1)
    )
    return _rounded(down @ _rounded(images @ across.T))


def _weights(old_length: Any, length: Tensor, places: Tensor, interpolation: str) -> Tensor:
    """Of each old pixel in each new one. The filter widens as the image shrinks."""
    old = _as_tensor(old_length)
    # The outermost pixels may have the largest weights, which set the precision of all.
    places = torch.cat([torch.stack([0 * length, length - 1]), places.clamp_min(0).minimum(length - 1)])
    offsets = (2 * torch.arange(old_length) + 1) * length - (2 * places[:, None] + 1) * old
    distances = offsets.abs().float() / (2 * torch.maximum(old, length)).float()
    if interpolation == "bicubic":
        near = ((_CUBIC_A + 2) * distances - (_CUBIC_A + 3)) * distances * distances + 1
        far = (((distances - 5) * distances + 8) * distances - 4) * _CUBIC_A
        weights = torch.where(distances < 1, near, far) * (distances < 2)
    else:
        weights = (1 - distances).clamp_min(0)
    return _in_fixed_point(weights / weights.sum(1, keepdim=True))[2:]


def _in_fixed_point(weights: Tensor) -> Tensor:
    """Rounded to 16 bits, as torch has them. Otherwise a pixel that is halfway between two values may differ."""
    scales = torch.tensor([2.0**bits for bits in range(_MOST_FRACTION_BITS + 1)])
    scale = (scales * (weights.amax((0, 1)) * scales + 0.5 < 2**15)).amax(0)
    return weights.sign() * (weights.abs() * scale + 0.5).floor() / scale


def _rounded(images: Tensor) -> Tensor:
    return (images + 0.5).floor().clamp(0, 255)


def _as_tensor(length: Any) -> Tensor:
    """`torch.tensor` would fix it at the example's value."""
    return torch.zeros((), dtype=torch.long) + length
