"""Where an image's pixels go. One placement moves the image and its boxes, and can be undone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainkit.data.image.decoding import TURNS
from trainkit.data.preprocessing import Preprocessing

Corners = NDArray[np.float64]
"""A row of left, top, right and bottom for each box. The first pixel spans 0 to 1."""


@dataclass(frozen=True)
class Placement:
    """Scales, and then shifts. Both are for x and y, and a negative scale mirrors."""

    scale: tuple[float, float] = (1.0, 1.0)
    shift: tuple[float, float] = (0.0, 0.0)

    @staticmethod
    def mirroring(width: float, height: float, across: bool, down: bool) -> "Placement":
        return Placement((-1 if across else 1, -1 if down else 1), (width * across, height * down))

    @staticmethod
    def of_input(preprocessing: Preprocessing, height: int, width: int) -> "Placement":
        """From an upright image of that size to the model's input, in whose middle it lies whole."""
        assert preprocessing.size is not None and preprocessing.crop_mode == "border"
        fitted_height, fitted_width = preprocessing.size_before_cropping(*preprocessing.reduced_size(height, width))
        shift = (preprocessing.size[1] - fitted_width) // 2, (preprocessing.size[0] - fitted_height) // 2
        return Placement((fitted_width / width, fitted_height / height), shift)

    def moved(self, corners: Corners) -> Corners:
        points = corners.reshape(-1, 2, 2) * self.scale + self.shift
        return np.sort(points, axis=1).reshape(-1, 4)

    def inverse(self) -> "Placement":
        (scale_x, scale_y), (shift_x, shift_y) = self.scale, self.shift
        return Placement((1 / scale_x, 1 / scale_y), (-shift_x / scale_x, -shift_y / scale_y))


def turned_upright(corners: Corners, orientation: int, width: int, height: int) -> Corners:
    """From the stored pixels of an image with that EXIF orientation. The size is the upright one."""
    if orientation not in TURNS:
        return corners
    swaps, across, down = map(bool, TURNS[orientation])
    return Placement.mirroring(width, height, across, down).moved(corners[:, [1, 0, 3, 2]] if swaps else corners)


def rotated(corners: Corners, degrees: NDArray[np.float64]) -> Corners:
    """The box around each one, once that is rotated about its centre."""
    angles, before = np.radians(degrees)[:, None], sides(corners)
    growth = (before * abs(np.cos(angles)) + before[:, ::-1] * abs(np.sin(angles)) - before) / 2
    return corners + np.hstack([-growth, growth])


def clipped(corners: Corners, left: float, top: float, right: float, bottom: float) -> Corners:
    return corners.clip([left, top, left, top], [right, bottom, right, bottom])


def sides(corners: Corners) -> NDArray[np.float64]:
    """Width and height."""
    return corners[..., 2:] - corners[..., :2]


def areas(corners: Corners) -> NDArray[np.float64]:
    return sides(corners).clip(0).prod(-1)


def shared_areas(one: Corners, other: Corners) -> NDArray[np.float64]:
    """A row for each of `one`, and a column for each of `other`."""
    starts = np.maximum(one[:, None, :2], other[:, :2])
    ends = np.minimum(one[:, None, 2:], other[:, 2:])
    return (ends - starts).clip(0).prod(-1)
