"""How far the values of one float, signed, 16-bit or 32-bit image reach."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_USUAL_NO_DATA = (-9999, -32767, -32768, -99999, -(2**31))
_HUGE = 1e30  # the largest floats mark missing data too
_STRAY_SHARE = 0.001
_SAMPLED_PIXELS = 100_000
_FEWEST_TO_TELL_A_MARKER = 5  # different values
_MOST_MARKERS_A_SIDE = 2
_MARKER_DISTANCE = 8  # in widths of the other values


class Extent(NamedTuple):
    """Of the measured values. A marker is a repeated value far from all others, which stands for missing data."""

    type: str
    """Empty for an 8-bit or unreadable file."""
    lowest: float = math.inf
    highest: float = -math.inf
    low: float = math.inf
    """Like `high`, it leaves out stray pixels."""
    high: float = -math.inf
    median: float = math.nan
    contrast: float = 0
    """From low to high, in the band where that is least."""
    low_marker: float = math.nan
    high_marker: float = math.nan
    is_flat: bool = True
    """Whether it has too few different values for a marker to stand out."""


EXTENT = np.dtype([(name, {"type": "U8", "is_flat": "?"}.get(name, "f8")) for name in Extent._fields])


def extent_of(values: NDArray[Any], no_data: float | None) -> Extent:
    """For an H×W×bands image."""
    measured = (_measurements(band, no_data) for band in np.moveaxis(values, 2, 0))
    bands = np.array([_extent_of_band(numbers) for numbers in measured if len(numbers)], EXTENT)
    if not len(bands):
        return Extent(values.dtype.name)
    return Extent(
        type=values.dtype.name,
        lowest=bands["lowest"].min(),
        highest=bands["highest"].max(),
        low=bands["low"].min(),
        high=bands["high"].max(),
        median=float(np.median(bands["median"])),
        contrast=min(filter(None, bands["contrast"]), default=0),
        low_marker=np.fmin.reduce(bands["low_marker"]),
        high_marker=np.fmax.reduce(bands["high_marker"]),
        is_flat=bool(bands["is_flat"].all()),
    )


def _measurements(band: NDArray[Any], no_data: float | None) -> NDArray[np.float64]:
    numbers = band.astype(np.float64).ravel()
    is_measured = (np.abs(numbers) < _HUGE) & ~np.isin(numbers, _USUAL_NO_DATA)
    if no_data is not None:
        with np.errstate(over="ignore"):
            is_measured &= band.ravel() != no_data
    return numbers[is_measured]


def _extent_of_band(numbers: NDArray[np.float64]) -> Extent:
    distinct, counts = np.unique(_sample(numbers), return_counts=True)
    below, above = _markers_among(distinct, counts)
    if below or above:
        numbers = numbers[~np.isin(numbers, below + above)]
    sample = _sample(numbers)
    low, high = sorted(
        [np.quantile(sample, _STRAY_SHARE, method="higher"), np.quantile(sample, 1 - _STRAY_SHARE, method="lower")]
    )
    return Extent(
        type="",
        lowest=numbers.min(),
        highest=numbers.max(),
        low=low,
        high=high,
        median=np.median(sample),
        contrast=high - low,
        low_marker=min(below, default=math.nan),
        high_marker=max(above, default=math.nan),
        is_flat=len(distinct) < _FEWEST_TO_TELL_A_MARKER,
    )


def _markers_among(distinct: NDArray[np.float64], counts: NDArray[Any]) -> tuple[list[float], list[float]]:
    """Those below the other values, and those above. However many pixels hold one, it is a stray among the values."""
    outer = min(_MOST_MARKERS_A_SIDE, len(distinct) // _FEWEST_TO_TELL_A_MARKER) + int(_STRAY_SHARE * len(distinct))
    low = distinct[outer]
    high = distinct[-1 - outer]
    distance = _MARKER_DISTANCE * (high - low)
    repeated = distinct[counts > max(1, _STRAY_SHARE * counts.sum())]
    return repeated[repeated < low - distance].tolist(), repeated[repeated > high + distance].tolist()


def _sample(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    return numbers[:: 1 + len(numbers) // _SAMPLED_PIXELS]
