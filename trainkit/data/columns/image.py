"""Images in a table: as the paths of files, or as bytes within a shard."""

import os
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, as_name, has_name
from trainkit.data.readers.rows import BadRow, Blob, Rows
from trainkit.data.readers.scanning import EXTENSIONS, is_image_name
from trainkit.data.table import PATH
from trainkit.foundations.errors import UsageError, listing

PATH_NAMES = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img")


@dataclass(frozen=True)
class Image(Column):
    """A value is the path of a file that exists, from `root`."""

    root: Path
    given: str | None = None

    arrow_type = PATH
    lists_files = True
    noun: ClassVar[str] = "image"
    extensions: ClassVar[tuple[str, ...]] = EXTENSIONS
    usual: ClassVar[Sequence[Sequence[str]]] = PATH_NAMES, ("imageid",)

    @classmethod
    def is_file_name(cls, name: str) -> bool:
        return name.lower().endswith(cls.extensions)

    def is_data(self, cells: list[str]) -> bool:
        return any(map(self.is_file_name, cells))

    def is_in(self, header: list[str]) -> bool:
        return has_name(header, self.given, *self.usual) and not self.is_data(header)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        first = next((row.cells for row in rows), None)
        if first is None:
            raise UsageError(f"{rows.name} has a header but no rows.")
        if any(isinstance(cell, Blob) or (isinstance(cell, dict) and "bytes" in cell) for cell in first.values()):
            raise UsageError(f"{rows.name} holds the images themselves. Use data=shards data.root={rows.name}.")
        named = rows.find("data.path_column", self.given, *self.usual)
        found = [named] if named else [name for name, cell in first.items() if self.is_file_name(str(cell).strip())]
        if len(found) != 1:
            raise rows.missing("data.path_column")
        return Binding(found, lambda cells: os.fsencode(self._file(as_name(cells.get(found[0]), found[0]), found[0])))

    def _file(self, cell: str, column: str) -> str:
        name = os.path.normpath(cell.replace("\\", "/"))
        spellings = [name, unicodedata.normalize("NFD", name), cell]
        if not self.is_file_name(name):
            spellings += [name + suffix for one in self.extensions for suffix in (one, one.upper())]
        for spelling in spellings if cell else ():
            if os.path.isfile(os.path.join(self.root, spelling)):  # noqa: PTH113, PTH118 (never raises)
                return spelling
        problem = f"there is no file {name[:200]!r} in {self.root}." if cell else "the path is empty."
        raise BadRow(f"{problem} Correct the row, or data.root.", column)


@dataclass(frozen=True)
class EmbeddedImage(Column):
    """A value says where the image's bytes lie in the shard. In a tar, each sample may have another extension."""

    given: str | None = None
    takes_any_bytes: bool = False
    """Whether a column of bytes is an image whatever its name. In a tar, every file is such a column."""

    is_large = True
    arrow_type = pa.struct({"column": pa.string(), "offset": pa.int64(), "size": pa.int64()})

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        named = [name for name in rows.columns if is_image_name(f".{name}") or name.lower() in ("image", "img")]

        def parse(cells: Cells) -> dict[str, object]:
            blobs = [name for name, cell in cells.items() if isinstance(cell, Blob)]
            if self.given:
                found = [name for name in blobs if name == self.given]
            else:
                found = [name for name in blobs if name in named or is_image_name(f".{name}")]
                found = blobs if self.takes_any_bytes and not named else found
            if len(found) > 1:
                raise UsageError(
                    f"{rows.name} has several images in a sample: {listing(found)}. Set data.image_column."
                )
            if not found:
                raise BadRow("it has no image")
            return {"column": found[0], "offset": cells[found[0]].offset, "size": cells[found[0]].size}

        return Binding([self.given] if self.given else named, parse)
