import mmap
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_CHUNK_BYTES = 1 << 20


class MappedBytes:
    """The first `size` bytes of a file that is never changed, though it may be removed or replaced."""

    def __init__(self, file: IO[bytes], path: Path, size: int) -> None:
        self.path = path
        self.size = size
        self.stamp = _stamp(file)
        """Tells this file from any other that has had its name."""
        self.array: NDArray[np.uint8] | None = _mapped(file, size)
        """None in a spawned process that no longer found the file."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "array": None}  # a spawned worker maps the file again, rather than copy it

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        with suppress(OSError), self.path.open("rb") as file:
            if self._is_in(file):
                self.array = _mapped(file, self.size)

    def checksum(self) -> int:
        """Read from the file where that is possible, since pages of the map count as this process's memory."""
        with suppress(FileNotFoundError), self.path.open("rb", buffering=0) as file:
            if self._is_in(file):
                checksum, left = 0, self.size
                while chunk := file.read(min(left, _CHUNK_BYTES)):
                    checksum = zlib.crc32(chunk, checksum)
                    left -= len(chunk)
                return checksum
        assert self.array is not None
        return zlib.crc32(self.array.data)

    def remove_file(self) -> None:
        """Unless another process has already put a new one in its place."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            if self._is_in(file):
                self.path.unlink()

    def _is_in(self, file: IO[bytes]) -> bool:
        return _stamp(file) == self.stamp


def _stamp(file: IO[bytes]) -> tuple[int, ...]:
    found = os.fstat(file.fileno())
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


def _mapped(file: IO[bytes], size: int) -> NDArray[np.uint8]:
    return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b"", np.uint8)
