"""The geometry of simple charts, which the templates draw as SVG.

Importing matplotlib alone would take longer than a short sweep trial.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 56, 468, 10, 226
COLORS = (
    "#2563eb",
    "#ea580c",
    "#16a34a",
    "#9333ea",
    "#db2777",
    "#0891b2",
    "#ca8a04",
    "#64748b",
    "#b91c1c",
    "#4d7c0f",
)
_MOST_POINTS = 400


@dataclass(frozen=True)
class Series:
    name: str
    color: str
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]
    joined: bool
    y_label: str = ""
    has_diagonal: bool = False


def chart(
    title: str,
    data: Mapping[str, Sequence[Point]],
    x_label: str = "step",
    joined: bool = True,
    x_ticks: Mapping[float, str] | None = None,
    y_label: str = "",
    diagonal: bool = False,
) -> Chart | None:
    """None if there is nothing to draw."""
    thinned = {name: _thinned(points) if joined else points for name, points in data.items() if points}
    if not thinned:
        return None
    xs, ys = ([point[axis] for points in thinned.values() for point in points] for axis in (0, 1))
    if diagonal:
        xs = ys = xs + ys
    across, up = _Axis([*xs, *(x_ticks or ())], LEFT, RIGHT), _Axis(ys, BOTTOM, TOP)
    series = [
        Series(name, COLORS[min(number, len(COLORS) - 1)], [(across.place(x), up.place(y)) for x, y in points])
        for number, (name, points) in enumerate(thinned.items())
    ]
    labels = [(across.place(x), text) for x, text in x_ticks.items()] if x_ticks else across.ticks()
    return Chart(title, x_label, labels, up.ticks(), series, joined, y_label, diagonal)


class _Axis:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        low, high = min(values), max(values)
        margin = 0.05 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1
        self._low, self._span, self._start, self._end = low - margin, high - low + 2 * margin, start, end

    def place(self, value: float) -> float:
        return round(self._start + (value - self._low) / self._span * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        unit = 10 ** math.floor(math.log10(self._span / 6))
        gap = next(unit * multiple for multiple in (1, 2, 5, 10) if self._span / (unit * multiple) <= 6)
        numbers = range(math.ceil(self._low / gap), math.floor((self._low + self._span) / gap) + 1)
        return [(self.place(number * gap), f"{number * gap:,.6g}") for number in numbers]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    size = math.ceil(len(points) / _MOST_POINTS)
    chunks = (points[start : start + size] for start in range(0, len(points), size))
    return [(chunk[-1][0], sum(y for _, y in chunk) / len(chunk)) for chunk in chunks]
