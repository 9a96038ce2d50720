"""A set of image files, and their masks, decoded on demand or read from the cache."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.files import decoding
from trainkit.data.files.decoding import Mask, Unreadable
from trainkit.data.files.packed import PackedStrings
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.errors import UsageError

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Decoded:
    image: Pixels
    """H×W×C, reduced to the working resolution."""
    mask: Mask | None
    """At its own size."""
    checksum: int


@dataclass(frozen=True)
class ImageFiles:
    root: Path
    images: PackedStrings
    masks: PackedStrings | None
    preprocessing: Preprocessing
    max_pixels: int

    def decode(self, index: int) -> Decoded:
        name = self.images[index]
        try:
            content = decoding.read_bytes(self.root / name)
            pixels = decoding.to_pixels(decoding.open_image(content, self.max_pixels), self.preprocessing.channels)
            mask, checksum = None, zlib.crc32(content) << 31 | zlib.adler32(content) >> 1
            if self.masks is not None:
                name = self.masks[index]
                mask = decoding.to_mask(decoding.open_image(decoding.read_bytes(self.root / name), self.max_pixels))
                if mask.codes.shape != pixels.shape[:2]:
                    sizes = ["×".join(map(str, shape[1::-1])) for shape in (mask.codes.shape, pixels.shape)]
                    raise Unreadable(f"it is {sizes[0]}, but its image, turned upright, is {sizes[1]}")
        except Unreadable as error:
            raise Unreadable(f"{name}: {error}") from None
        reduced = self.preprocessing.reduce(torch.from_numpy(pixels).permute(2, 0, 1))
        return Decoded(reduced.permute(1, 2, 0).numpy(), mask, checksum)


@dataclass(frozen=True)
class Survey:
    """What decoding every file once has shown. It is kept even when the pixels are not."""

    shapes: NDArray[np.int64]
    """For each file: height and width of the reduced image, then of the mask."""
    checksums: NDArray[np.int64]
    """Of the image file, then of the mask's pixels."""
    problems: dict[int, str]
    mask_modes: NDArray[np.str_]
    mask_entries: NDArray[np.int64]
    """A row of (file, value, colour, pixel count) for each value of each mask."""


class Store:
    def __init__(self, files: ImageFiles, survey: Survey, pixels_file: Path | None) -> None:
        self.files, self.survey, self.pixels_file = files, survey, pixels_file
        shapes = survey.shapes
        sizes = shapes[:, 0] * shapes[:, 1] * files.preprocessing.channels + shapes[:, 2] * shapes[:, 3]
        self._starts = np.concatenate([[0], np.cumsum(sizes)])
        self.size = int(self._starts[-1])
        self._map()

    def get(self, index: int) -> tuple[Pixels, Pixels | None]:
        """The image and its mask's codes. They may be read-only."""
        height, width, mask_height, mask_width = self.survey.shapes[index].tolist()
        if self._pixels is None:
            try:
                decoded = self.files.decode(index)
                if decoded.checksum != self.survey.checksums[index, 0]:
                    raise Unreadable(f"{self.files.images[index]}: its content is not what it was")
            except Unreadable as error:
                raise UsageError(
                    f"A file in {self.files.root} changed during the run. {error}. Restore it, and resume."
                ) from None
            return decoded.image, decoded.mask.codes if decoded.mask else None
        block = self._pixels[self._starts[index] : self._starts[index + 1]]
        split = len(block) - mask_height * mask_width
        mask = block[split:].reshape(mask_height, mask_width) if mask_height else None
        return block[:split].reshape(height, width, -1), mask

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pixels": None}  # a spawned worker maps the file again, rather than copy it

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._map()

    def _map(self) -> None:
        mapped = self.pixels_file is not None and self.size > 0
        self._pixels = np.asarray(np.memmap(str(self.pixels_file), np.uint8, "r")) if mapped else None
