"""Notices mask values that are probably not classes."""

from collections.abc import Collection

import numpy as np

from trainkit.data.files.mask_classes import MaskValues
from trainkit.data.image.store import Scan
from trainkit.data.label_checks import IF_MEANT
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing

_SOLID_SHARE = 0.1
_HIGHEST_USUAL_INDEX = 31
_ENOUGH_THIN_VALUES = 3
_ENOUGH_OBJECT_COUNTS = 4


def check_values(scan: Scan, found: MaskValues, ignored: Collection[int]) -> None:
    """For masks whose values no one has named or mapped."""
    counted = ~np.isin(found.of_entry, list(ignored))
    _check_thin_values(scan, found, counted)
    if found.mode != "colour":
        _check_object_numbers(scan.mask_entries[counted, 0], found.of_entry[counted])


def _check_thin_values(scan: Scan, found: MaskValues, counted: np.ndarray) -> None:
    """Smoothing and JPEG invent values, which lie along edges and never fill an area."""
    values, value_of = np.unique(found.of_entry[counted], return_inverse=True)
    pixels = np.bincount(value_of, scan.mask_entries[counted, 3])
    is_thin = np.bincount(value_of, scan.mask_solid_counts[counted]) < _SOLID_SHARE * pixels
    # Cracks and vessels are thin too, but they are numbered from 0, or are the one value beside the background.
    is_numbered = found.mode == "palette" or (found.mode == "grey" and values[-1] <= _HIGHEST_USUAL_INDEX)
    thin = values[1:-1][is_thin[1:-1]].tolist()
    if is_numbered or not thin:
        return
    example = "0-127:background,128-255:object" if found.mode == "grey" else "0x000000:background,0xff0000:car"
    problem = (
        f"{len(thin)} mask value(s) occur only as thin lines or specks: {listing(map(found.show, thin))}. Were the "
        f"masks smoothed or compressed, or are they photos? Map the values, as in 'data.values={{{example}}}'. "
        f"{IF_MEANT}"
    )
    has_gaps = len(values) <= np.ptp(values) or len(values) == 256
    if len(thin) >= _ENOUGH_THIN_VALUES and has_gaps and (found.mode == "colour" or values[-1] >= 128):
        raise UsageError(problem)
    if values[-2] > _HIGHEST_USUAL_INDEX:
        terminal.warn(problem)


def _check_object_numbers(owners: np.ndarray, values: np.ndarray) -> None:
    """Where objects are numbered, a mask with the value 5 always has 1 to 4 too."""
    is_object = values > 0
    counts = np.bincount(owners[is_object])
    highest = np.zeros(len(counts), np.int64)
    np.maximum.at(highest, owners[is_object], values[is_object])
    if (counts == highest).all() and len(set(counts[counts > 0].tolist())) >= _ENOUGH_OBJECT_COUNTS:
        terminal.warn(
            f"Each mask counts from 1 without a gap, to at most {highest.max()}, so the values may number objects "
            f"and not classes. To merge them, set 'data.values={{0:background,1-{highest.max()}:object}}'. {IF_MEANT}"
        )
