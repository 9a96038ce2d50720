"""Whether two images are one picture, resized, recompressed or lightly cropped.

Features cannot tell that from two pictures of one thing. So one image is laid over the other, by the scale and shift
that fit best (Lucas and Kanade, 1981), and their fine detail is compared.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 48
"""Of the grey thumbnails that are compared."""

_ITERATIONS_BY_SIDE = {12: 10, 24: 5}
_LEAST_ROUGH_LIKENESS = 0.7
_LEAST_OVERLAP = 0.45
_DAMPING = 1e-2


def likeness(ones: Tensor, others: Tensor) -> Tensor:
    """For each pair of N×SIDE×SIDE thumbnails, the correlation of their detail. Pairs that do not align get 0."""
    ones, others = ones[:, None].float(), others[:, None].float()
    scores = torch.zeros(len(ones))
    hopeful = torch.arange(len(ones))
    warps = torch.tensor([1.0, 1.0, 0.0, 0.0]).repeat(len(ones), 1)
    for side, iterations in _ITERATIONS_BY_SIDE.items():
        one, other = (_blurred(F.avg_pool2d(images[hopeful], SIDE // side), 3) for images in (ones, others))
        for _ in range(iterations):
            warps = warps + _step(one, other, warps)
        is_alike = _correlation(one, *_warped(other, warps)) > _LEAST_ROUGH_LIKENESS
        hopeful, warps = hopeful[is_alike], warps[is_alike]
        if not len(hopeful):
            return scores
    one, other = (_blurred(images[hopeful], 3) for images in (ones, others))
    other, inside = _warped(other, warps)
    # Beside an edge, the blur sees other surroundings in the two images.
    inside = -F.max_pool2d(F.pad(-inside, [2] * 4), 5, stride=1)
    scores[hopeful] = _correlation(one - _blurred(one, 5), other - _blurred(other, 5), inside)
    share_of_one = _warped(other, warps)[1].mean((1, 2, 3))
    overlap = torch.minimum(share_of_one, share_of_one * warps[:, 0] * warps[:, 1])
    scores[hopeful[overlap < _LEAST_OVERLAP]] = 0
    return scores


def _step(one: Tensor, other: Tensor, warps: Tensor) -> Tensor:
    """Gauss-Newton's, for warps of (scale across, scale down, shift across, shift down)."""
    warped, inside = _warped(other, warps)
    one, warped = _standardised(one, inside), _standardised(warped, inside)
    side = one.shape[-1]
    places = _places(side)
    down, across = torch.gradient((one + warped) / 2, spacing=2 / side, dim=(2, 3))
    slopes = (torch.cat([across * places, down * places[:, None], across, down], 1) * inside).flatten(2)
    curvature = slopes @ slopes.mT + _DAMPING * side**2 * torch.eye(4)
    step = torch.linalg.solve(curvature, slopes @ (one - warped).flatten(2).mT)[..., 0]
    return step * warps[:, :2].repeat(1, 2)


def _warped(images: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """With 1 where the result comes from inside the image."""
    places = _places(images.shape[-1])
    across, down = (warps[:, :2, None] * places + warps[:, 2:, None]).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), -1)
    inside = (down.abs() <= 1)[:, None, :, None] & (across.abs() <= 1)[:, None, None, :]
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False), inside.float()


def _places(side: int) -> Tensor:
    """The centres of the pixels, in an image that spans -1 to 1."""
    return (2 * torch.arange(side) + 1) / side - 1


def _blurred(images: Tensor, width: int) -> Tensor:
    return F.avg_pool2d(images, width, stride=1, padding=width // 2, count_include_pad=False)


def _mean(values: Tensor, inside: Tensor) -> Tensor:
    return (values * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True).clamp_min(1)


def _standardised(images: Tensor, inside: Tensor) -> Tensor:
    centred = images - _mean(images, inside)
    return centred / _mean(centred.square(), inside).sqrt().clamp_min(0.1)


def _correlation(one: Tensor, other: Tensor, inside: Tensor) -> Tensor:
    return _mean(_standardised(one, inside) * _standardised(other, inside), inside).flatten()
