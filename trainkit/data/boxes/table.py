"""Every usable box in pixels of its upright image, checked against that image."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.boxes import geometry
from trainkit.data.boxes.formats import BoxListing
from trainkit.data.boxes.geometry import Corners
from trainkit.data.boxes.labels import Annotations, Finding, Label, Malformed
from trainkit.data.image import decoding
from trainkit.data.split import Indices
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, listing

_TOLERATED_OVERHANG = 1.5  # pixels; tools differ on whether they count from 0 or from 1
_TOLERATED_STRETCH = 0.02
_GRID = 1 / 8
_QUARTER_TURNS = (5, 6, 7, 8)
Orientation = Literal["upright", "stored", "by_size"]
ROW = np.dtype([("file", np.int64), ("label", np.int64), ("kind", np.int64), ("corners", float, 4), ("area", float)])


class Truth(NamedTuple):
    """One image's boxes as their file gives them, for scoring."""

    corners: Corners
    labels: Indices
    kinds: Indices
    areas: NDArray[np.float64]
    size: tuple[int, int]
    """Height and width of the upright image."""


@dataclass(frozen=True)
class BoxTable:
    rows: NDArray[np.void]
    """Of the type `ROW`, by file."""
    sizes: NDArray[np.int64]
    classes: list[str]
    unusable: dict[int, list[str]]
    """The problems of each file that has any."""

    def truth(self, file: int) -> Truth:
        rows = self.rows[self._starts[file] : self._starts[file + 1]]
        height, width = self.sizes[file].tolist()
        return Truth(rows["corners"], rows["label"], rows["kind"], rows["area"], (height, width))

    @functools.cached_property
    def _starts(self) -> Indices:
        return np.searchsorted(self.rows["file"], np.arange(len(self.sizes) + 1))


def for_training(truth: Truth) -> Corners:
    """Within the image, and on a grid of an eighth of a pixel, so that no format's rounding changes the run."""
    height, width = truth.size
    return _snapped(geometry.clipped(truth.corners, 0, 0, width, height))


def tabulate(
    found: BoxListing,
    sizes: NDArray[np.int64],
    readable: Indices,
    known: Sequence[str] | None,
    orientation: Orientation | None,
    rotates: bool,
) -> BoxTable:
    """`known` are a trained model's classes. What is wrong with a box is added to the listing's findings."""
    kept: list[tuple[int, Label]] = []
    unusable = {}
    for file in readable.tolist():
        pulse.tick()
        name = found.images[file]
        image = found.annotations.images[name]
        height, width = sizes[file].tolist()
        try:
            labels = _in_pixels(found, name, width, height, orientation, rotates)
        except Malformed as error:
            image.problems.append(str(error))
        if image.problems:
            unusable[file] = image.problems
            continue
        labels = [label for label in labels if _is_sound(label, width, height, found.annotations)]
        kept += [(file, label) for label in labels]

    classes = list(known or sorted({label.name for _, label in kept}, key=_natural_order))
    numbers = {name: number for number, name in enumerate(classes)}
    rows = np.array([_row(file, label, numbers) for file, label in kept], ROW)
    # Ties between boxes are settled by their order, which must not depend on the files'.
    order = np.lexsort((*_snapped(rows["corners"]).T, rows["label"], rows["file"]))
    return BoxTable(rows[order], sizes, classes, unusable)


def _in_pixels(
    found: BoxListing, name: str, width: int, height: int, drawn_on: Orientation | None, rotates: bool
) -> list[Label]:
    image = found.annotations.images[name]
    corners = np.array([label.corners for label in image.labels], float).reshape(-1, 4)
    if rotates and any(degrees := [label.rotation for label in image.labels]):
        corners = geometry.rotated(corners, np.array(degrees))

    stated = image.stated_size
    is_swapped = stated == (height, width) and width != height
    turn = decoding.read_header(found.root / name).orientation if is_swapped or drawn_on == "stored" else 1
    if drawn_on != "stored" and turn not in _QUARTER_TURNS:
        turn = 1
    elif drawn_on in (None, "upright"):
        # The stored size says nothing of the boxes: many exporters read it from the file, whatever was shown.
        if image.labels and not (drawn_on or image.is_upright):
            raise UsageError(
                f"{image.source} says {height}×{width}, but {name} is {width}×{height} with its EXIF orientation. "
                "If the labelling tool showed it upright, set data.orientation=upright. "
                "If it showed it on its side, set data.orientation=stored."
            )
        corners[[label.is_relative for label in image.labels]] *= [width / height, height / width] * 2
        stated, turn = None, 1

    drawn = (height, width) if turn in _QUARTER_TURNS else (width, height)
    scale_x, scale_y = np.divide(drawn, (1, 1) if found.annotations.in_fractions else stated or drawn).tolist()
    if stated and stated != drawn:
        disagreement = f"{image.source} says {stated[0]:g}×{stated[1]:g}, but {name} is {drawn[0]}×{drawn[1]}"
        if abs(scale_x / scale_y - 1) > _TOLERATED_STRETCH:
            raise Malformed(f"{disagreement}, which is another shape; correct the size if the boxes fit the image")
        found.annotations.note(Finding.RESIZED, disagreement)
    corners = geometry.turned_upright(corners * [scale_x, scale_y, scale_x, scale_y], turn, width, height)
    return [
        label._replace(corners=(left, top, right, bottom), area=label.area and label.area * scale_x * scale_y)
        for label, (left, top, right, bottom) in zip(image.labels, corners.tolist(), strict=True)
    ]


def _is_sound(label: Label, width: int, height: int, found: Annotations) -> bool:
    left, top, right, bottom = label.corners
    described = f"{label.place}: {label.name} from ({left:g}, {top:g}) to ({right:g}, {bottom:g})"
    if min(right - left, bottom - top) < _GRID:
        found.note(Finding.NO_AREA, described)
        return False
    if min(right, bottom, width - left, height - top) < _GRID:
        found.note(Finding.OUTSIDE, f"{described}, in {width}×{height}")
        return False
    if max(-left, -top, right - width, bottom - height) > _TOLERATED_OVERHANG:
        found.note(Finding.OVERHANGING, f"{described}, in {width}×{height}")
    return True


def _row(file: int, label: Label, numbers: Mapping[str, int]) -> tuple[object, ...]:
    if label.name not in numbers:
        raise UsageError(
            f"{label.place}: {label.name!r} is not one of the model's classes ({listing(numbers, most=20)})."
        )
    left, top, right, bottom = label.corners
    # Rounded, or YOLO's decimals would move a box of 32 pixels a side out of COCO's medium size.
    area = label.area or round((right - left) * (bottom - top), 1)
    return file, numbers[label.name], label.kind, label.corners, area


def _snapped(corners: Corners) -> Corners:
    return (corners / _GRID).round() * _GRID


def _natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    parts = re.findall(r"\d{1,9}|\D+", name.casefold())
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in parts], name
