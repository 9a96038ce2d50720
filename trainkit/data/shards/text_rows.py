"""A shard's samples as rows of text, in the form that the text encoders read."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from trainkit.data.shards import unpacking
from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.rows import Span
from trainkit.data.text.rows import BadRow, Row, Rows
from trainkit.foundations.errors import UsageError

_ROWS_FOR_TITLES = 1000
_USUAL_TITLES = {"txt": "text", "cls": "label", "json": "messages"}
"""Of WebDataset's extensions. `json` is a column only where the file holds a list."""


class ShardRows(Rows):
    """They can be read once."""

    def __init__(self, shard: ShardFile, file: IO[bytes], encoding: str | None) -> None:
        self.path = Path(shard.name)
        self.class_names = unpacking.class_names(shard, file)
        self.keys: list[str] = []
        """Of the rows that have been read."""
        self._file = file
        self._encoding = encoding
        rows = unpacking.rows(shard, file)
        first = list(itertools.islice(rows, _ROWS_FOR_TITLES))
        self._rows = itertools.chain(first, rows)
        self.is_empty = not first
        columns = {column: column for row in first for column in row.cells}
        if first and not columns:
            raise UsageError(f"{shard.name}#{first[0].key}: {first[0].problem or 'it is empty'}.")
        aliases = {_USUAL_TITLES.get(column, column.removesuffix(".txt")): column for column in columns}
        self._columns = aliases | columns
        self.titles = list(self._columns)

    def __iter__(self) -> Iterator[Row]:
        for number, row in enumerate(self._rows):
            self.keys.append(row.key)
            cells = {title: row.cells.get(column) for title, column in self._columns.items()}
            yield Row(number, _Decoded(cells, self._file, self._encoding), row.problem and f"{row.problem}.")

    def place(self, number: int) -> str:
        return f"{self.path}#{self.keys[number]}"


class _Decoded(Mapping[str, Any]):
    """Bytes become text only when they are asked for, as a sample may have an image too."""

    def __init__(self, cells: Mapping[str, Any], file: IO[bytes], encoding: str | None) -> None:
        self._cells = cells
        self._file = file
        self._encoding = encoding

    def __getitem__(self, title: str) -> Any:
        cell = self._cells[title]
        try:
            return cell.text(self._file, self._encoding) if isinstance(cell, Span) else cell
        except UnicodeError:
            fix = "Name its encoding, as in data.encoding=cp1252."
            raise BadRow(f"the {title} is not text in {self._encoding or 'UTF-8'}. {fix}") from None
        except LookupError:
            raise UsageError(f"data.encoding: {self._encoding!r} is not an encoding.") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


@contextmanager
def open_rows(shard: ShardFile, scratch: Path, encoding: str | None) -> Iterator[ShardRows]:
    """`scratch` is a file for the unpacked shard, which is not kept. Raises `Damaged`."""
    try:
        if not unpacking.is_ready(shard):
            unpacking.unpack(shard, scratch)
        with unpacking.open_in_place(shard) if unpacking.is_ready(shard) else scratch.open("rb") as file:
            yield ShardRows(shard, file, encoding)
    finally:
        scratch.unlink(missing_ok=True)
