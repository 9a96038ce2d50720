"""The first pass over a set of files, which decodes each one."""

import itertools
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.image import pixel_extent
from trainkit.data.image.decoding import Mask, Unreadable
from trainkit.data.image.raster import Raster
from trainkit.data.image.store import ImageFiles, Pixels, Scan
from trainkit.foundations import process, pulse, terminal

Keep = Callable[[int, Pixels], None]
"""Takes a file's index with its image, and then with its mask."""


@dataclass(frozen=True)
class _Findings:
    image: Pixels
    checksum: int
    extent: tuple[Any, ...] | None
    is_animated: bool
    mask: Mask | None
    solid_counts: list[int]
    full_size: tuple[int, int]


def scan(
    files: ImageFiles, indices: Sequence[int], keep: Keep | None, threads: int, advance: Callable[[int], None]
) -> Scan:
    """It has a row for each of `indices`. `advance` is told of the progress."""
    count = len(indices)
    shapes = np.zeros((count, 4), np.int64)
    full_sizes = np.zeros((count, 2), np.int64)
    checksums = np.zeros((count, 2), np.int64)
    extents = np.zeros(count, pixel_extent.EXTENT)
    animated = np.zeros(count, bool)
    modes = np.zeros(count if files.masks else 0, "U7")
    problems = {}
    entries = []
    solid_counts = []
    results = process.map_in_threads(lambda index: _examine(files, index), indices, threads)
    for row, (index, found) in enumerate(zip(indices, results, strict=True)):
        advance(1)
        if isinstance(found, Unreadable):
            problems[row] = str(found)
            continue
        shapes[row, :2] = found.image.shape[:2]
        full_sizes[row] = found.full_size
        checksums[row, 0] = found.checksum
        animated[row] = found.is_animated
        if found.extent:
            extents[row] = found.extent
        if keep:
            keep(index, found.image)
        if mask := found.mask:
            shapes[row, 2:] = mask.codes.shape
            modes[row] = mask.mode
            checksums[row, 1] = zlib.crc32(mask.codes.tobytes(), zlib.crc32(str(mask.values).encode()))
            entries += [(row, *entry) for entry in zip(mask.values, mask.colors, mask.counts, strict=True)]
            solid_counts += found.solid_counts
            if keep:
                keep(index, mask.codes)
    mask_entries = np.array(entries, np.int64).reshape(-1, 4)
    solid = np.array(solid_counts, np.int64)
    return Scan(shapes, checksums, problems, modes, mask_entries, solid, extents, animated, full_sizes)


@contextmanager
def progress_bar(count: int) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances it by a number of files."""
    with closing(_ticks(count)) as ticks:

        def advance(files: int) -> None:
            pulse.tick()
            deque(itertools.islice(ticks, files), maxlen=0)

        yield advance


def _ticks(count: int) -> Generator[int, None, None]:
    yield from terminal.with_progress(range(count), count, "Decoding images")


def _examine(files: ImageFiles, index: int) -> _Findings | Unreadable:
    try:
        decoded = files.decode(index)
    except Unreadable as error:
        return error
    picture = decoded.picture
    extent = None
    if isinstance(picture, Raster) and picture.values.dtype != np.uint8:
        colours = picture.values[..., :-1] if picture.ends_with_alpha else picture.values
        extent = pixel_extent.extent_of(colours, picture.no_data)
    solid_counts = _solid_counts(decoded.mask) if decoded.mask else []
    is_animated = _is_animated(picture)
    return _Findings(
        decoded.image, decoded.checksum, extent, is_animated, decoded.mask, solid_counts, decoded.full_size
    )


def _is_animated(picture: Any) -> bool:
    try:  # a camera's JPEG has further frames too, but they are previews
        return getattr(picture, "format", None) in ("GIF", "PNG", "WEBP", "AVIF") and picture.is_animated
    except Exception:  # a later frame is damaged
        return True


def _solid_counts(mask: Mask) -> list[int]:
    codes: NDArray[np.uint8] = mask.codes
    corner = codes[:-1, :-1]
    is_solid = (corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])
    return np.bincount(corner[is_solid], minlength=len(mask.values)).tolist()
