"""One scale to 8 bits for all the float, signed, 16-bit and 32-bit images of a set."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.image.decoding import Unreadable
from trainkit.foundations import terminal
from trainkit.foundations.errors import listing

Range = tuple[float, float]
Extents = NDArray[Any]
"""A row of `pixel_extent.EXTENT` for each readable file of a set."""

SIXTEEN_BITS = (0.0, 65535.0)
USUAL_RANGES = ((0.0, 1.0), (0.0, 255.0), SIXTEEN_BITS)
FEW_LEVELS = 16
_MOST_WASTE = 4  # a range may be this many times as wide as the values in it


class Seen(NamedTuple):
    """The values of the images that a model was trained on, without strays and missing data."""

    low: float
    high: float
    contrast: float
    """The least of any image."""


def to_eight_bits(values: NDArray[Any], pixel_range: Range | None, no_data: float | None) -> NDArray[np.uint8]:
    """Values outside the range are clipped, and those without data are black. An 8-bit model has no range."""
    if values.dtype == np.uint8:
        return values
    if pixel_range is None and not has_evident_range(values):
        raise Unreadable(
            f"it holds {values.dtype} values from {np.nanmin(values):.6g} to {np.nanmax(values):.6g}, but the model "
            "was trained on 8-bit images; save it with 8 bits"
        )
    low, high = pixel_range or guessed_range(values)
    # Pillow widens signed numbers to 32 bits, and they must round alike whoever has read them.
    is_narrow = values.dtype.kind != "i" and np.can_cast(values.dtype, np.float32)
    exact: Any = np.float32 if is_narrow else np.float64
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (values.astype(exact) - low) * (255 / (high - low))
        if no_data is not None:
            scaled[values == no_data] = 0
    return np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8)


def guessed_range(values: NDArray[Any]) -> Range:
    """From one image alone. Only an unsigned 16-bit one says what its range is."""
    if values.dtype.name == "uint16" or (values > 255).any():
        return SIXTEEN_BITS
    if values.dtype.kind == "f" and not (values > 1).any():
        return 0.0, 1.0
    return 0.0, 255.0


def has_evident_range(values: NDArray[Any]) -> bool:
    """Whether `guessed_range` can be relied on."""
    return values.dtype.name == "uint16" or are_fractions(values)


def are_fractions(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and not (values < 0).any() and not (values > 1).any()


def measured_range(extents: Extents) -> Range | None:
    """None if all files have 8 bits."""
    deep = _deep(extents)
    if not len(deep):
        return None
    among_photos = len(deep) <= len(extents) / 2 and (deep["type"] == "uint16").all()
    if among_photos or not len(_measured(deep)):
        return SIXTEEN_BITS
    low, high = _widest_without_waste(deep)
    for usual in USUAL_RANGES:
        is_filled = low == high or usual[1] <= _MOST_WASTE * (high - low)
        if usual[0] <= low and high <= usual[1] and is_filled:
            return usual
    return (low, high) if low < high else (low, low + abs(low))


def seen_in(extents: Extents) -> list[float] | None:
    """The fields of `Seen`, as a weights file holds them."""
    measured = _measured(_deep(extents))
    if not len(measured):
        return None
    least_contrast = min(filter(None, measured["contrast"]), default=0)
    return list(map(float, Seen(measured["low"].min(), measured["high"].max(), least_contrast)))


def report(extents: Extents, pixel_range: Range | None, is_measured: bool) -> None:
    deep = _deep(extents)
    if not len(deep) or pixel_range is None:
        return
    low, high = pixel_range
    types = sorted(set(deep["type"]))
    terminal.say(
        f"Pixels: in {len(deep):,} {' and '.join(types)} image(s), {low:.6g} is black and {high:.6g} is white "
        "(data.pixel_range)."
    )
    for problem in _losses(deep, pixel_range, is_measured):
        terminal.warn(f"{problem} To choose the scale, set 'data.pixel_range=[low,high]'.")
    if len(types) > 1 or (len(deep) < len(extents) and pixel_range not in USUAL_RANGES):
        mixed = " and ".join(["uint8"] * (len(deep) < len(extents)) + types)
        terminal.warn(f"The images mix {mixed} values, which may not be on one scale. Save them all alike.")


def _losses(deep: Extents, pixel_range: Range, is_measured: bool) -> list[str]:
    """A range that the user chose clips on purpose, unless little is left."""
    low, high = pixel_range
    problems = []
    clipped_markers = [f"{marker:.6g}" for marker in _markers(deep) if not low <= marker <= high]
    if clipped_markers and is_measured:
        problems.append(
            f"Pixels of {listing(clipped_markers, most=4)} lie far from all others, so they are taken for missing "
            "data, and clipped."
        )
    measured = _measured(deep)
    if not len(measured):
        return problems
    lowest = measured["lowest"].min()
    highest = measured["highest"].max()
    varied = measured[measured["contrast"] > 0]
    blank = int(((varied["low"] >= high) | (varied["high"] <= low)).sum())
    if blank or (is_measured and (lowest < low or highest > high)):
        lost = f", and {blank:,} image(s) are blank" if blank else ""
        problems.append(f"Pixel values go from {lowest:.6g} to {highest:.6g}, so some are clipped{lost}.")
    if len(varied) and (levels := 255 * np.median(varied["contrast"]) / (high - low)) < FEW_LEVELS:
        problems.append(f"At this scale, a band of most of those images keeps only {levels:.0f} of 255 levels.")
    return problems


def _widest_without_waste(deep: Extents) -> Range:
    """Markers, and then stray pixels, are left out only where they would cost the contrast."""
    measured = _measured(deep)
    without_strays = float(measured["low"].min()), float(measured["high"].max())
    without_markers = float(measured["lowest"].min()), float(measured["highest"].max())
    ends = [*without_markers, *_markers(deep)]
    widest = _MOST_WASTE * (without_strays[1] - without_strays[0])
    for low, high in (min(ends), max(ends)), without_markers:
        if not widest or high - low <= widest:
            return low, high
    return without_strays


def _deep(extents: Extents) -> Extents:
    return extents[extents["type"] != ""]


def _markers(deep: Extents) -> list[float]:
    found = np.unique([deep["low_marker"], deep["high_marker"]])
    return found[~np.isnan(found)].tolist()


def _measured(deep: Extents) -> Extents:
    """Without the images that have no data. In a flat one, a marker is known only from the other images."""
    markers = _markers(deep)
    holds_a_marker = np.isin(deep["lowest"], markers) | np.isin(deep["highest"], markers)
    has_values = deep["lowest"] <= deep["highest"]
    return deep[has_values & ~(deep["is_flat"] & holds_a_marker)]
