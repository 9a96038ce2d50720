"""A set of image files, and their masks, decoded on demand or read from the cache."""

import dataclasses
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from trainkit.data.files import decoding, pixel_range, pixels
from trainkit.data.files.decoding import Mask, Unreadable
from trainkit.data.files.packed import PackedStrings
from trainkit.data.files.raster import Raster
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
    picture: Image.Image | Raster
    """What `image` was made from."""


@dataclass(frozen=True)
class ImageFiles:
    root: Path
    images: PackedStrings
    masks: PackedStrings | None
    preprocessing: Preprocessing
    max_pixels: int
    reads_heic: bool = True
    measures_range: bool = False
    """Whether the preprocessing's pixel range is only a stand-in, until a survey has seen every file."""

    def with_range_from(self, survey: "Survey") -> "ImageFiles":
        if not self.measures_range:
            return self
        measured = pixel_range.measured_range(survey.readable_extents())
        preprocessing = dataclasses.replace(self.preprocessing, pixel_range=measured)
        return dataclasses.replace(self, preprocessing=preprocessing, measures_range=False)

    def decode(self, index: int) -> Decoded:
        name = self.images[index]
        mask = None
        try:
            content = decoding.read_bytes(self.root / name)
            if not self.reads_heic and decoding.is_heic(content):
                raise Unreadable("it is a HEIC image, and data.heic is false")
            picture = pixels.read_picture(content, self.preprocessing, self.max_pixels)
            image = pixels.to_pixels(picture, self.preprocessing)
            if self.masks is not None:
                name = self.masks[index]
                mask_content = decoding.read_bytes(self.root / name)
                mask = pixels.decode_mask(mask_content, self.preprocessing.bands, self.max_pixels)
                if mask.codes.shape != image.shape[:2]:
                    sizes = ["×".join(map(str, shape[1::-1])) for shape in (mask.codes.shape, image.shape)]
                    raise Unreadable(f"it is {sizes[0]}, but its image, turned upright, is {sizes[1]}")
        except Unreadable as error:
            raise Unreadable(f"{name}: {error}") from None
        reduced = self.preprocessing.reduce(torch.from_numpy(image).permute(2, 0, 1))
        checksum = zlib.crc32(content) << 31 | zlib.adler32(content) >> 1
        return Decoded(reduced.permute(1, 2, 0).numpy(), mask, checksum, picture)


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
    mask_solid_counts: NDArray[np.int64]
    """For each of those rows, how many squares of 2×2 pixels have only that value."""
    extents: NDArray[Any]
    """For each file, a row of `pixel_range.EXTENT`."""
    animated: NDArray[np.bool_]

    def readable_extents(self) -> NDArray[Any]:
        return np.delete(self.extents, list(self.problems))


class Store:
    def __init__(self, files: ImageFiles, survey: Survey, pixels_file: Path | None) -> None:
        self.files = files.with_range_from(survey)
        self.survey = survey
        self.pixels_file = pixels_file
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
