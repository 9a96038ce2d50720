"""Overlap of boxes, whose last axis is left, top, right and bottom. The other axes broadcast."""

from collections.abc import Callable

import torch
from torch import Tensor

Pick = Callable[[Tensor, Tensor], Tensor]
_TINY = 1e-7


def iou(one: Tensor, other: Tensor) -> Tensor:
    shared, union = _shared_and_union(one, other)
    return shared / union


def generalized_iou(one: Tensor, other: Tensor) -> Tensor:
    """Less the empty share of the box around both, so that it has a gradient where they are apart."""
    shared, union = _shared_and_union(one, other)
    around = _area(one, other, torch.minimum, torch.maximum) + _TINY
    return shared / union - (around - union) / around


def _shared_and_union(one: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    shared = _area(one, other, torch.maximum, torch.minimum)
    return shared, _own_area(one) + _own_area(other) - shared + _TINY


def _own_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _area(one: Tensor, other: Tensor, start: Pick, end: Pick) -> Tensor:
    """Of the box whose first corner `start` picks from the two, and whose second `end` does."""
    width = end(one[..., 2], other[..., 2]) - start(one[..., 0], other[..., 0])
    height = end(one[..., 3], other[..., 3]) - start(one[..., 1], other[..., 1])
    return width.clamp_min(0) * height.clamp_min(0)
