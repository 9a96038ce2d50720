"""Overlapping windows that cover a large image."""

import math
from itertools import pairwise, product
from typing import NamedTuple

_LEAST_OVERLAP = 0.25


class Tile(NamedTuple):
    """Each is left, top, right and bottom, in the image's pixels."""

    window: tuple[int, int, int, int]
    core: tuple[int, int, int, int]
    """The part that is further inside this window than inside any other."""


def tiles_over(height: int, width: int, side: int) -> list[Tile]:
    return [
        Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3]))
        for y, x in product(_spans(height, side), _spans(width, side))
    ]


def _spans(length: int, side: int) -> list[tuple[int, int, int, int]]:
    """The start and end of each window, and of its core."""
    side = min(side, length)
    gaps = math.ceil((length - side) / (side * (1 - _LEAST_OVERLAP)))
    starts = [round(number * (length - side) / (gaps or 1)) for number in range(gaps + 1)]
    borders = [0, *((later + earlier + side) // 2 for earlier, later in pairwise(starts)), length]
    return [(start, start + side, *borders[n : n + 2]) for n, start in enumerate(starts)]  # type: ignore[misc]
