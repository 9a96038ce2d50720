"""Training crops: a zoomed window of one image, or a mosaic of four, with the boxes that they show."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.boxes import geometry
from trainkit.data.boxes.geometry import Corners, Placement
from trainkit.data.split import Indices

_LEAST_VISIBLE_SHARE = 0.3
_LEAST_SIDE = 2  # pixels


class Targets(NamedTuple):
    """One input's boxes, in its pixels."""

    corners: Corners
    labels: Indices
    is_ignored: NDArray[np.bool_]
    """For a crowd, or a sliver of an object. Its region counts neither as that class nor as background."""

    @staticmethod
    def joined(parts: "list[Targets]") -> "Targets":
        return Targets(*map(np.concatenate, zip(*parts, strict=True)))

    def moved(self, placement: Placement) -> "Targets":
        return self._replace(corners=placement.moved(self.corners))

    def within(self, tile: "Tile") -> "Targets":
        corners = geometry.clipped(self.corners, *tile)
        visible = geometry.areas(corners)
        # An object may be larger than the tile, and is then taken as it shows.
        whole = np.minimum(geometry.areas(self.corners), tile.width * tile.height)
        is_sliver = (visible < _LEAST_VISIBLE_SHARE * whole) | (geometry.sides(corners).min(1) < _LEAST_SIDE)
        shows = visible > 0
        return Targets(corners[shows], self.labels[shows], (self.is_ignored | is_sliver)[shows])


class Tile(NamedTuple):
    """The part of a crop that one image fills."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top


def mosaic_tiles(height: int, width: int, across: float, down: float) -> list[Tile]:
    """Four that meet in the middle half of the crop. `across` and `down` are from 0 to 1."""
    x, y = round(width * (0.25 + across / 2)), round(height * (0.25 + down / 2))
    return [Tile(0, 0, x, y), Tile(x, 0, width, y), Tile(0, y, x, height), Tile(x, y, width, height)]


@dataclass(frozen=True)
class Window:
    """Along one axis: which pixels of the image are taken, and which of the crop they fill."""

    taken: slice
    filled: slice

    @staticmethod
    def drawn(length: int, start: int, room: int, zoom: float, place: float, focus: float | None) -> "Window":
        """For a tile with `room` pixels from `start`. `place` is from 0 to 1, and `focus` a position to include."""
        taken = min(length, max(1, round(room / zoom)))
        filled = room if taken < length else min(room, max(1, round(taken * zoom)))
        if focus is None:
            first = int(place * (length - taken + 1))
        else:
            first = min(max(round(focus - taken * (0.15 + 0.7 * place)), 0), length - taken)
        offset = start + int(place * (room - filled + 1))
        return Window(slice(first, first + taken), slice(offset, offset + filled))

    @property
    def length(self) -> int:
        return self.filled.stop - self.filled.start

    @property
    def scale(self) -> float:
        return self.length / (self.taken.stop - self.taken.start)

    @property
    def shift(self) -> float:
        return self.filled.start - self.taken.start * self.scale
