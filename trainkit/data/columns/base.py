import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from trainkit.data.readers.rows import BadRow, Blob, Rows
from trainkit.data.spelling import clean_cell, simplified
from trainkit.foundations.text_files import not_text

Names = str | int | Sequence[str | int] | None
"""What a config key says: a column, or several."""
Cells = Mapping[str, Any]


class Binding(NamedTuple):
    """A column type, applied to one file."""

    sources: list[str]
    """The file's columns that it reads."""
    parse: Callable[[Cells], Any]
    """From a row's cells to a value of the Arrow type. It raises `BadRow`."""
    warning: str | None = None


class Column(ABC):
    """A frozen dataclass of the options that decide how cells are read."""

    arrow_type: ClassVar[pa.DataType]
    lists_files: ClassVar[bool] = False
    """Whether its tables may lack a header, since `is_data` recognises their rows."""
    is_large: ClassVar[bool] = False
    """Whether its cells have a limit of their own, and do not count towards a row's length."""

    def is_in(self, header: list[str]) -> bool:
        """Whether this row could be the header of a table with such a column."""
        return True

    def is_data(self, cells: list[str]) -> bool:
        return False

    @abstractmethod
    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        """None if the column is optional and absent. `taken` are the columns that other types have bound."""


def as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def has_name(header: Sequence[str], given: Names, *usual: Sequence[str]) -> bool:
    wanted = [simplified(str(name)) for name in as_list(given)] or [name for names in usual for name in names]
    return any(simplified(cell) in wanted for cell in header)


def is_empty(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, column: str) -> str:
    """A cell's text, as it stands."""
    if isinstance(value, str) and value.isascii():
        return value
    if is_empty(value):
        return ""
    try:
        value = value.text() if isinstance(value, Blob) else value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        raise BadRow(f"the {column} {not_text(getattr(value, 'encoding', None), 'data.encoding')}") from None
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        hint = ' From pandas, save with orient="records".' * isinstance(value, Mapping)
        raise BadRow(f"the {column} is a {type(value).__name__}, not text.{hint}")
    try:
        str(value).encode()
    except UnicodeEncodeError:
        raise BadRow(f"the {column} holds half of a character, as a text that was cut in an emoji does.") from None
    return str(value)


def as_name(value: Any, column: str) -> str:
    """A cell that names something, such as a class or a file."""
    if isinstance(value, float) and value.is_integer():  # pandas turns a column with a gap into floats
        value = int(value)
    return str(value) if isinstance(value, bool) else clean_cell(as_text(value, column))
