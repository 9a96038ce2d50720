"""Rows that a caller passes in Python."""

from collections.abc import Iterator, Mapping
from typing import Any

from trainkit.data.readers.rows import ReadOptions, Row, Rows
from trainkit.foundations.errors import UsageError


def is_table(given: Any) -> bool:
    """A dict, or a DataFrame of pandas or Polars."""
    return isinstance(given, Mapping) or (hasattr(given, "columns") and hasattr(given, "to_dict"))


class MemoryRows(Rows):
    """A DataFrame, a dict of columns, or a dict that is one row."""

    def __init__(self, given: Any) -> None:
        super().__init__(f"The {type(given).__name__}", ReadOptions())
        self._columns = {str(name): given[name] for name in (given if isinstance(given, Mapping) else given.columns)}
        self.header = list(self._columns)
        self.is_one_row = not all(map(_is_column, self._columns.values()))
        if not self.is_one_row and len(set(map(len, self._columns.values()))) > 1:
            raise UsageError("The dict's columns differ in length. Give each a value for every row.")

    def __iter__(self) -> Iterator[Row]:
        rows = [self._columns.values()] if self.is_one_row else zip(*self._columns.values(), strict=True)
        for number, cells in enumerate(rows, start=1):
            yield Row(number, dict(zip(self.header, map(_plain, cells), strict=True)))


def _is_column(value: Any) -> bool:
    """A list of messages is one cell."""
    if isinstance(value, str | Mapping) or not hasattr(value, "__len__"):
        return False
    return not any(isinstance(item, Mapping) for item in value)


def _plain(cell: Any) -> Any:
    is_missing = type(cell).__name__ in ("NAType", "NaTType")  # pandas' own, which need not be imported for this
    return None if is_missing else cell.tolist() if hasattr(cell, "tolist") else cell
