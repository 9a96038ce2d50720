"""The typed table of samples, in which every storage ends. What comes after it does not know the storage.

storage --reader--> rows --schema--> table of typed columns --split--> train, val, test --decode--> batches
"""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from trainkit.data.columns.base import Binding, Column
from trainkit.data.readers.formats import open_table
from trainkit.data.readers.rows import BadRow, Blob, ReadOptions, Row, Rows
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, listing

Schema = Mapping[str, Column]
"""The columns that a kind of data needs, by the names that they have in its table."""
PATH = pa.large_binary()
"""The Arrow type of a file's name, which need not be Unicode."""
FOLDER_NAME = pa.dictionary(pa.int32(), PATH)
"""Of a label that a folder gives. In Python it is a list of one name, like other labels."""

_ROWS_AT_ONCE = 256
_CHARACTERS_AT_ONCE = 1 << 21


class SampleTable:
    """An Arrow table with a row for each sample. Those from a file have its `row` numbers, and in a tar its `key`s."""

    def __init__(self, arrow: pa.Table) -> None:
        self.arrow = arrow

    @staticmethod
    def of(types: Mapping[str, pa.DataType], **columns: Sequence[Any]) -> "SampleTable":
        try:
            arrays = {name: _as_arrow(values, types[name]) for name, values in columns.items()}
        except UnicodeError as error:
            raise UsageError(f"The name {getattr(error, 'object', '')!a} is not Unicode. Rename it.") from None
        return SampleTable(pa.table(arrays))

    def __len__(self) -> int:
        return self.arrow.num_rows

    def __contains__(self, name: str) -> bool:
        return name in self.arrow.column_names

    def __getitem__(self, name: str) -> list[Any]:
        """As Python values. A column that the table lacks is all None."""
        if name not in self:
            return [None] * len(self)
        return _as_python(self.arrow[name])

    def get(self, name: str) -> list[Any]:
        """Empty for a column that the table lacks."""
        return self[name] if name in self else []  # noqa: SIM401

    def take(self, rows: Any) -> "SampleTable":
        return SampleTable(self.arrow.take(pa.array(rows, pa.int64())))


def _as_arrow(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == FOLDER_NAME:
        return _as_arrow([name for (name,) in values], PATH).dictionary_encode()
    return pa.array(list(map(os.fsencode, values)) if kind == PATH else values, kind)


def _as_python(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if column.type == FOLDER_NAME:  # the samples share their labels, as a list for each would keep the collector busy
        whole = column.combine_chunks()
        labels = [[name] for name in _as_python(whole.dictionary)]
        return [labels[number] for number in whole.indices.to_numpy().tolist()]
    return list(map(os.fsdecode, column.to_pylist())) if column.type == PATH else column.to_pylist()


@dataclass
class ColumnUse:
    """Which of the files' columns are read, and which are not. No column is dropped without a word."""

    used: dict[str, list[str]] = field(default_factory=dict)
    """For each column of the table, its sources."""
    unused: list[str] = field(default_factory=list)

    def add(self, other: "ColumnUse") -> None:
        for name, sources in other.used.items():
            self.used[name] = list(dict.fromkeys([*self.used.get(name, ()), *sources]))
        self.unused = list(dict.fromkeys([*self.unused, *other.unused]))

    def __str__(self) -> str:
        used = "; ".join(f"{name} from {listing(sources)}" for name, sources in self.used.items() if sources)
        unused = f" Not used: {listing((name[:40] for name in self.unused), most=30)}." if self.unused else ""
        return f"Columns: {used}.{unused}"


class TypedRow(NamedTuple):
    row: Row
    values: dict[str, Any]
    problem: BadRow | None = None
    length: int = 0
    """In characters, of the cells that are read."""


class TypedRows:
    """A file's rows, cast to a schema."""

    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows = rows
        self.bindings: dict[str, Binding] = {}
        taken: list[str] = []
        for name, column in schema.items():
            if binding := column.bind(rows, taken):
                self.bindings[name] = binding
                taken += binding.sources
        self._measured = [
            name for key, one in self.bindings.items() if not schema[key].is_large for name in one.sources
        ]
        self._types = {"row": pa.int64(), "key": pa.string()} | {
            name: schema[name].arrow_type for name in self.bindings
        }
        unused = [name for name in rows.columns if name.strip("_0123456789") or not rows.has_header]
        used = {name: binding.sources for name, binding in self.bindings.items()}
        self.use = ColumnUse(used, [name for name in unused if name not in taken])

    def __iter__(self) -> Iterator[TypedRow]:
        for row in self.rows:
            try:
                if row.problem:
                    raise BadRow(row.problem)
                length = sum(_length_of(row.cells.get(column)) for column in self._measured)
                if length > self.rows.options.max_row_length:
                    raise BadRow(self.rows.options.too_long)
                yield TypedRow(row, {name: one.parse(row.cells) for name, one in self.bindings.items()}, None, length)
            except BadRow as problem:
                yield TypedRow(row, {}, problem)

    def describe(self, row: Row, problem: BadRow) -> str:
        return f"{self.rows.place(row, problem.column)}: {problem}"

    def batches(self, on_problem: Callable[[str], None]) -> Iterator[SampleTable]:
        """Of a size that fits in memory. Bad rows are left out, and `on_problem` gets a line for each."""
        batch: list[TypedRow] = []
        length = 0
        for typed in self:
            if typed.problem:
                on_problem(self.describe(typed.row, typed.problem))
                continue
            batch.append(typed)
            length += typed.length
            if len(batch) == _ROWS_AT_ONCE or length >= _CHARACTERS_AT_ONCE:
                yield self._table(batch)
                batch, length = [], 0
        if batch:
            yield self._table(batch)

    def table(self, on_problem: Callable[[str], None]) -> SampleTable:
        tables = [batch.arrow for batch in self.batches(on_problem)] or [self._table([]).arrow]
        return SampleTable(pa.concat_tables(tables).combine_chunks())

    def _table(self, batch: list[TypedRow]) -> SampleTable:
        pulse.tick()
        columns = {name: [typed.values[name] for typed in batch] for name in self.bindings}
        columns |= {"row": [typed.row.number for typed in batch], "key": [typed.row.key for typed in batch]}
        return SampleTable.of(self._types, **columns)


def options_for(schema: Schema, options: ReadOptions) -> ReadOptions:
    """With what tells a header for this schema from the notes above it."""
    is_data = next((column.is_data for column in schema.values() if column.lists_files), None)
    return dataclasses.replace(
        options, is_header=lambda cells: all(column.is_in(cells) for column in schema.values()), is_data=is_data
    )


@dataclass(frozen=True)
class TableFile:
    """A file on this machine with its schema, so that it can be read again."""

    path: Path
    schema: Schema
    options: ReadOptions

    @contextmanager
    def open(self) -> Iterator[TypedRows]:
        with open_table(self.path, options_for(self.schema, self.options)) as rows:
            yield TypedRows(rows, self.schema)


def refuse(problem: str) -> None:
    """An `on_problem` for a table that must be whole."""
    raise UsageError(problem)


def cells_at(rows: Rows, numbers: Sequence[int]) -> list[dict[str, Any]]:
    """The user's own columns in these rows, for a file of results. Reading them again saves keeping them."""
    wanted, last = set(numbers), max(numbers, default=0)
    found = {
        row.number: _shown(row)
        for row in itertools.takewhile(lambda row: row.number <= last, rows)
        if row.number in wanted
    }
    return [found.get(number, {}) for number in numbers]


def _shown(row: Row) -> dict[str, Any]:
    """Images and other bytes are left out."""
    shown = {}
    for name, cell in row.cells.items():
        if isinstance(cell, Blob) and name.endswith("txt"):
            shown[name] = cell.read().decode(cell.encoding or "utf-8", "replace")
        elif not isinstance(cell, Blob | bytes) and not (isinstance(cell, dict) and "bytes" in cell):
            shown[name] = cell
    return shown


def _length_of(cell: Any) -> int:
    if isinstance(cell, str):
        return len(cell)
    if isinstance(cell, Blob):
        return cell.size
    inner = cell.values() if isinstance(cell, dict) else cell if isinstance(cell, list | tuple) else ()
    return 1 + sum(map(_length_of, inner))
