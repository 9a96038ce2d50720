"""One scale to 8 bits for all the float, signed, 16-bit and 32-bit images of a set."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.files.decoding import Unreadable
from trainkit.foundations import terminal

Range = tuple[float, float]
SIXTEEN_BITS = (0.0, 65535.0)
EXTENT = np.dtype(
    [
        ("type", "U8"),  # empty for an 8-bit or unreadable file
        ("lowest", float),
        ("highest", float),
        ("low", float),  # `low` and `high` leave out stray pixels
        ("high", float),
        ("contrast", float),  # from low to high, in the band where that is least
    ]
)

_USUAL_RANGES = ((0.0, 1.0), (0.0, 255.0), SIXTEEN_BITS)
_USUAL_NO_DATA = (-9999, -32767, -32768, -99999, -(2**31))
_HUGE = 1e30  # the largest floats mark missing data too
_STRAY_SHARE = 0.001
_SAMPLED_PIXELS = 100_000
_MOST_WASTE = 4  # a range may be this many times as wide as the values in it
_FEW_LEVELS = 16


def to_eight_bits(values: NDArray[Any], pixel_range: Range | None, no_data: float | None) -> NDArray[np.uint8]:
    """Values outside the range are clipped, and those without data are black."""
    if values.dtype == np.uint8:
        return values
    low, high = pixel_range or _range_of_type(values)
    exact: Any = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (values.astype(exact) - low) * (255 / (high - low))
        if no_data is not None:
            scaled[values == no_data] = 0
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def extent_of(values: NDArray[Any], no_data: float | None) -> tuple[Any, ...]:
    """A row of `EXTENT`, for an H×W×bands image."""
    rows = []
    for band in np.moveaxis(values, 2, 0):
        numbers = band.astype(np.float64).ravel()
        is_measured = (np.abs(numbers) < _HUGE) & ~np.isin(numbers, _USUAL_NO_DATA)
        if no_data is not None:
            with np.errstate(over="ignore"):
                is_measured &= band.ravel() != no_data
        if len(numbers := numbers[is_measured]):
            sample = numbers[:: 1 + len(numbers) // _SAMPLED_PIXELS]
            low = np.quantile(sample, _STRAY_SHARE, method="higher")
            high = np.quantile(sample, 1 - _STRAY_SHARE, method="lower")
            rows.append((numbers.min(), numbers.max(), min(low, high), max(low, high)))
    if not rows:
        return values.dtype.name, math.inf, -math.inf, math.inf, -math.inf, 0
    lowest, highest, lows, highs = np.array(rows).T
    contrast = min((highs - lows)[highs > lows], default=0)
    return values.dtype.name, lowest.min(), highest.max(), lows.min(), highs.max(), contrast


def measured_range(extents: NDArray[Any]) -> Range | None:
    """For the readable files of a set. None if all have 8 bits."""
    deep = extents[extents["type"] != ""]
    if not len(deep):
        return None
    lowest, highest = float(deep["lowest"].min()), float(deep["highest"].max())
    among_photos = len(deep) <= len(extents) / 2 and (deep["type"] == "uint16").all()
    if among_photos or lowest > highest:
        return SIXTEEN_BITS
    low, high = float(deep["low"].min()), float(deep["high"].max())
    if low == high or highest - lowest <= _MOST_WASTE * (high - low):
        low, high = lowest, highest
    for usual in _USUAL_RANGES:
        is_filled = low == high or usual[1] <= _MOST_WASTE * (high - low)
        if usual[0] <= low and high <= usual[1] and is_filled:
            return usual
    return (low, high) if low < high else (low, low + abs(low))


def report(extents: NDArray[Any], pixel_range: Range | None, is_measured: bool) -> None:
    deep = extents[extents["type"] != ""]
    if not len(deep) or pixel_range is None:
        return
    low, high = pixel_range
    types = sorted(set(deep["type"]))
    terminal.say(
        f"Pixels: in {len(deep):,} {' and '.join(types)} image(s), {low:.6g} is black and {high:.6g} is white "
        "(data.pixel_range)."
    )
    fix = "To choose the scale, set 'data.pixel_range=[low,high]'."
    lowest, highest = deep["lowest"].min(), deep["highest"].max()
    # A range that the user chose clips on purpose, unless little is left.
    is_clipped = lowest < low or highest > high
    outside = int(((deep["low"] >= high) | (deep["high"] <= low))[deep["contrast"] > 0].sum())
    if outside or (is_clipped and is_measured):
        lost = f", and {outside:,} image(s) are blank" if outside else ""
        terminal.warn(f"Pixel values go from {lowest:.6g} to {highest:.6g}, so some are clipped{lost}. {fix}")
    contrasts = deep["contrast"][deep["contrast"] > 0]
    if len(contrasts) and (levels := 255 * np.median(contrasts) / (high - low)) < _FEW_LEVELS:
        terminal.warn(f"At this scale, a band of most of those images keeps only {levels:.0f} of 255 levels. {fix}")
    if len(types) > 1 or (len(deep) < len(extents) and pixel_range not in _USUAL_RANGES):
        mixed = " and ".join(["uint8"] * (len(deep) < len(extents)) + types)
        terminal.warn(f"The images mix {mixed} values, which may not be on one scale. Save them all alike.")


def _range_of_type(values: NDArray[Any]) -> Range:
    """For a model that saw only 8-bit images."""
    if values.dtype == np.uint16:
        return SIXTEEN_BITS
    if values.dtype.kind == "f" and not (values < 0).any() and not (values > 1).any():
        return 0.0, 1.0
    raise Unreadable(
        f"it holds {values.dtype} values from {np.nanmin(values):.6g} to {np.nanmax(values):.6g}, but the model "
        "was trained on 8-bit images; save it with 8 bits"
    )
