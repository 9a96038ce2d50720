"""A set of image files, and their masks, decoded on demand or read from the cache."""

import dataclasses
import hashlib
import itertools
import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from trainkit.data.cache import Mapped, Pin
from trainkit.data.files.packed import PackedStrings
from trainkit.data.image import decoding, pixel_range, pixels
from trainkit.data.image.decoding import Mask, Unreadable
from trainkit.data.image.raster import Raster
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices, Sharding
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
    full_size: tuple[int, int]


@dataclass(frozen=True)
class ImageFiles:
    root: Path
    images: PackedStrings
    masks: PackedStrings | None
    preprocessing: Preprocessing
    max_pixels: int
    reads_heic: bool = True
    measures_range: bool = False
    """Whether the preprocessing's pixel range is only a stand-in, until a scan has seen every file."""

    def with_range_from(self, scan: "Scan") -> "ImageFiles":
        if not self.measures_range:
            return self
        measured = pixel_range.measured_range(scan.readable_extents())
        preprocessing = dataclasses.replace(self.preprocessing, pixel_range=measured)
        return dataclasses.replace(self, preprocessing=preprocessing, measures_range=False)

    def content(self, index: int) -> bytes:
        return decoding.read_bytes(self.root / self.images[index])

    def decode(self, index: int) -> Decoded:
        name = self.images[index]
        mask = None
        try:
            content = self.content(index)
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
        return Decoded(reduced.permute(1, 2, 0).numpy(), mask, checksum_of(content), picture, image.shape[:2])


def checksum_of(content: bytes) -> int:
    """It decides an image's side of the validation split, so it must never change."""
    return zlib.crc32(content) << 31 | zlib.adler32(content) >> 1


@dataclass(frozen=True)
class Scan:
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
    """For each file, a row of `pixel_extent.EXTENT`."""
    animated: NDArray[np.bool_]
    full_sizes: NDArray[np.int64]
    """For each file: height and width of the upright image, before it was reduced."""

    @staticmethod
    def joined(parts: Sequence["Scan"]) -> "Scan":
        """The rows of one after another."""
        starts = list(itertools.accumulate((len(part.shapes) for part in parts[:-1]), initial=0))
        problems = {at + row: why for at, part in zip(starts, parts, strict=True) for row, why in part.problems.items()}
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in Scan._arrays()}
        arrays["mask_entries"][:, 0] += np.repeat(starts, [len(part.mask_entries) for part in parts])
        return Scan(problems=problems, **arrays)

    def take(self, rows: Indices) -> "Scan":
        places = np.full(len(self.shapes), -1)
        places[rows] = np.arange(len(rows))
        owners = places[self.mask_entries[:, 0]]
        kept = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
        return Scan(
            problems=dict(sorted((int(places[row]), why) for row, why in self.problems.items() if places[row] >= 0)),
            mask_modes=self.mask_modes[rows] if len(self.mask_modes) else self.mask_modes,
            mask_entries=np.column_stack([owners[kept], self.mask_entries[kept, 1:]]),
            mask_solid_counts=self.mask_solid_counts[kept],
            **{name: getattr(self, name)[rows] for name in Scan._arrays() if not name.startswith("mask_")},
        )

    def save(self, file: IO[bytes]) -> None:
        for name in Scan._arrays():
            np.save(file, getattr(self, name))
        file.write(json.dumps(list(self.problems.items())).encode())

    @staticmethod
    def load(file: IO[bytes]) -> "Scan":
        arrays = {name: np.load(file) for name in Scan._arrays()}
        return Scan(problems=dict(json.load(file)), **arrays)

    @staticmethod
    def _arrays() -> list[str]:
        return [field.name for field in dataclasses.fields(Scan) if field.name != "problems"]

    def sizes(self, channels: int) -> NDArray[np.int64]:
        """For each file, the bytes of its image and mask."""
        heights, widths, mask_heights, mask_widths = self.shapes.T
        return heights * widths * channels + mask_heights * mask_widths

    def readable_extents(self) -> NDArray[Any]:
        return np.delete(self.extents, list(self.problems))


class ImageStore(ABC):
    """Numbered images that have each been decoded once, wherever they are kept."""

    preprocessing: Preprocessing
    problems: list[str]
    """A line for each that cannot be used."""

    @abstractmethod
    def name(self, file: int) -> str: ...

    @abstractmethod
    def images(self, files: Indices) -> Iterator[Pixels]:
        """H×W×C, at the working resolution. They may be read-only."""

    @abstractmethod
    def shapes(self, files: Indices) -> NDArray[np.int64]:
        """Their heights and widths, without reading them."""

    @abstractmethod
    def checksums(self, files: Indices) -> NDArray[np.int64]:
        """A row for each: that of the image's file, then that of its mask if the store can have any."""

    def identities(self, files: Indices) -> NDArray[np.int64]:
        """Equal for copies of an image."""
        return self.checksums(files)[:, 0]

    def sharding(self, files: Indices) -> Sharding | None:
        """For a split that has these files."""
        return None


class Store(ImageStore):
    def __init__(
        self,
        files: ImageFiles,
        scan: Scan,
        blocks: Sequence[Mapped] = (),
        members: Sequence[Indices] = (),
        pin: Pin | None = None,
    ) -> None:
        """Each of `blocks` has the pixels of its `members`. Without them, a file is decoded when it is asked for."""
        self.files = files.with_range_from(scan)
        self.scan = scan
        self.blocks = blocks
        self._pin = pin
        sizes = scan.sizes(files.preprocessing.channels)
        self.size = int(sizes.sum())
        self._places = np.zeros((len(sizes) if blocks else 0, 2), np.int64)
        for number, indices in enumerate(members if blocks else ()):
            self._places[indices, 0] = number
            self._places[indices, 1] = np.cumsum(sizes[indices]) - sizes[indices]
        self.preprocessing = self.files.preprocessing
        self.problems = list(scan.problems.values())

    def name(self, file: int) -> str:
        return self.files.images[file]

    def images(self, files: Indices) -> Iterator[Pixels]:
        return (self.get(file)[0] for file in files.tolist())

    def shapes(self, files: Indices) -> NDArray[np.int64]:
        return self.scan.shapes[files, :2]

    def checksums(self, files: Indices) -> NDArray[np.int64]:
        return self.scan.checksums[files]

    def identities(self, files: Indices) -> NDArray[np.int64]:
        """Cached pixels also show copies that were saved in another lossless form."""
        if not self.blocks:
            return super().identities(files)
        return np.frombuffer(b"".join(hashlib.sha1(image.data).digest()[:8] for image in self.images(files)), np.int64)

    def get(self, index: int) -> tuple[Pixels, Pixels | None]:
        """The image and its mask's codes. They may be read-only."""
        number, start = self._places[index].tolist() if self.blocks else (0, 0)
        if not self.blocks or self.blocks[number].is_lost:
            return self._decoded(index)
        height, width, mask_height, mask_width = self.scan.shapes[index].tolist()
        cached, split = self.blocks[number].array, start + height * width * self.preprocessing.channels
        mask = cached[split : split + mask_height * mask_width].reshape(mask_height, -1) if mask_height else None
        return cached[start:split].reshape(height, width, -1), mask

    def _decoded(self, index: int) -> tuple[Pixels, Pixels | None]:
        try:
            decoded = self.files.decode(index)
            if decoded.checksum != self.scan.checksums[index, 0]:
                raise Unreadable(f"{self.files.images[index]}: its content has changed")
        except Unreadable as error:
            raise UsageError(
                f"A file in {self.files.root} changed during the run. {error}. Restore it, and resume."
            ) from None
        return decoded.image, decoded.mask.codes if decoded.mask else None
