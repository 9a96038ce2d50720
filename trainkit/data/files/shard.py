"""One file of the cache: the pixels of some consecutive images, then their scan, then a trailer."""

import errno
import io
import json
import os
import struct
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from trainkit.data.files.mapped import MappedBytes
from trainkit.data.image.store import Pixels, Scan
from trainkit.foundations.files import PARTIAL

Keep = Callable[[Pixels], None]
_SIZES = struct.Struct("<QQI")
"""Bytes of pixels, bytes of scan, and the checksum of the pixels."""
_CHECKSUM = struct.Struct("<I")
"""Of the scan and the sizes."""


class Damaged(Exception):
    """The file is not as it was written."""


@dataclass(frozen=True)
class Shard:
    scan: Scan
    pixels: MappedBytes
    """Empty where they did not fit."""
    checksum: int
    is_new: bool = False
    """Whether this process wrote it, and so need not verify it."""

    def has_sound_pixels(self) -> bool:
        with suppress(OSError):
            return self.pixels.checksum() == self.checksum
        return False


def read(path: Path) -> Shard:
    """The scan is verified, but not the pixels."""
    with path.open("rb") as file:
        return _read(file, path)


def write(path: Path, decode: Callable[[Keep | None], Scan], room: float) -> Shard:
    """`decode` hands over the pixels. If they take more than `room` bytes, only its scan is kept."""
    temporary = path.with_suffix(f".{uuid.uuid4().hex[:16]}{PARTIAL}")
    try:
        with temporary.open("xb+", buffering=0) as file:
            sink = _Sink(file, room)
            scan = _packed(decode(sink.write if room > 0 else None))
            if not sink.append(_ending(scan, sink)):
                sink.give_up()
                if not sink.append(_ending(scan, sink)):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os.fsync(file.fileno())
            # A run on other files may have cleared it away. It is still open, and serves this process.
            with suppress(FileNotFoundError):
                temporary.replace(path)
            return replace(_read(file, path), is_new=True)
    finally:
        temporary.unlink(missing_ok=True)


def write_without_pixels(path: Path, scan: Scan) -> Shard:
    return write(path, lambda _: scan, room=0)


def _read(file: IO[bytes], path: Path) -> Shard:
    content_size = file.seek(0, os.SEEK_END) - _SIZES.size - _CHECKSUM.size
    if content_size < 0:
        raise Damaged
    file.seek(content_size)
    sizes = file.read(_SIZES.size)
    (expected,) = _CHECKSUM.unpack(file.read(_CHECKSUM.size))
    pixel_bytes, scan_bytes, pixel_checksum = _SIZES.unpack(sizes)
    if pixel_bytes + scan_bytes != content_size:
        raise Damaged
    file.seek(pixel_bytes)
    scan = file.read(scan_bytes)
    if zlib.crc32(scan + sizes) != expected:
        raise Damaged
    return Shard(_unpacked(scan), MappedBytes(file, path, pixel_bytes), pixel_checksum)


def _ending(scan: bytes, sink: "_Sink") -> bytes:
    checked = scan + _SIZES.pack(sink.size, len(scan), sink.checksum)
    return checked + _CHECKSUM.pack(zlib.crc32(checked))


def _packed(scan: Scan) -> bytes:
    arrays: dict[str, Any] = {**vars(scan), "problems": json.dumps(list(scan.problems.items()))}
    buffer = io.BytesIO()
    for field in fields(Scan):
        np.save(buffer, arrays[field.name])
    return buffer.getvalue()


def _unpacked(content: bytes) -> Scan:
    buffer = io.BytesIO(content)
    arrays: dict[str, Any] = {field.name: np.load(buffer) for field in fields(Scan)}
    arrays["problems"] = dict(json.loads(str(arrays["problems"])))
    return Scan(**arrays)


class _Sink:
    """Takes pixels until they no longer fit, and then gives the space back."""

    def __init__(self, file: IO[bytes], room: float) -> None:
        self._file = file
        self._room = room
        self.size = 0
        self.checksum = 0

    def write(self, array: Pixels) -> None:
        content = array.tobytes()
        if self.size + len(content) <= self._room and self.append(content):
            self.size += len(content)
            self.checksum = zlib.crc32(content, self.checksum)
        else:
            self.give_up()

    def append(self, content: bytes) -> bool:
        """False if the disk is full."""
        with suppress(OSError):
            return self._file.write(content) == len(content)
        return False

    def give_up(self) -> None:
        self._room = 0
        self.size = 0
        self.checksum = 0
        self._file.truncate(0)
        self._file.seek(0)
