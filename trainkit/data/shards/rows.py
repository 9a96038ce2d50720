"""A sample as a shard holds it, whatever the format."""

import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple


class Damaged(Exception):
    """The shard cannot be read through. The message says why, and leaves its name to the caller."""


class Span(NamedTuple):
    """Bytes that are left where they are, such as an image's."""

    offset: int
    size: int

    def read(self, file: IO[bytes]) -> bytes:
        return os.pread(file.fileno(), self.size, self.offset)

    def text(self, file: IO[bytes], encoding: str | None = None) -> str:
        """Raises UnicodeError."""
        content = self.read(file)
        encoding = encoding or ("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8")
        return content.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@dataclass
class Row:
    key: str
    """Its name within the shard."""
    cells: dict[str, Any] = field(default_factory=dict)
    """Plain values and `Span`s, by column."""
    problem: str | None = None
