"""What inputs that read tables share: how a file is opened, and an item for each of its rows."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from trainkit.data.inputs.base import Input, Item
from trainkit.data.readers.formats import open_table
from trainkit.data.readers.in_memory import MemoryRows
from trainkit.data.readers.rows import ReadOptions, Row, Rows
from trainkit.data.table import TypedRows
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_lines

BLANK = "the row is blank."
"""The problem of a row that only keeps the results in line with the table. It is no failure."""
_CHARACTERS_AT_ONCE = 1 << 16


@dataclasses.dataclass(frozen=True)
class FileOptions:
    encoding: str | None = None
    sheet: str | None = None
    prefix: str = ""
    """What stands before these names where the user gives them, for messages."""


class TableInput(Input):
    options: Sequence[str] = ("encoding", "sheet")
    file_options = FileOptions()
    training_encoding: str | None = None

    def read_options(self, path: Path) -> ReadOptions:
        given = self.file_options
        encoding = given.encoding or (
            None if not self.training_encoding or _is_unicode(path) else self.training_encoding
        )
        return ReadOptions(encoding=encoding, encoding_key=f"{given.prefix}encoding", sheet=given.sheet)

    @contextmanager
    def opened(self, path: Path, options: ReadOptions) -> Iterator[Rows]:
        with ExitStack() as stack:
            try:
                rows = stack.enter_context(open_table(path, options))
            except UsageError as error:
                raise UsageError(str(error).replace("data.sheet", f"{self.file_options.prefix}sheet")) from None
            yield rows


def row_items(table: TypedRows, item_of: Callable[[Item, Any], Item]) -> Iterator[Item]:
    """One for each row, in order. `item_of(item, value)` completes those whose only typed column could be read."""
    rows = table.rows
    is_one_row = isinstance(rows, MemoryRows) and rows.is_one_row
    blank = dict.fromkeys(rows.columns)

    def item_for(row: Row, problem: str | None) -> Item:
        number, place = (None, None) if is_one_row else (row.number, rows.place(row))
        return Item(rows.name, None, number, problem, {**blank, **row.cells}, place)

    following = None
    for row, values, problem, _ in table:
        if following and rows.unit == "row":  # the reader skips blank rows
            yield from (item_for(Row(number, {}), BLANK) for number in range(following, row.number))
        following = row.number + 1
        yield item_for(row, str(problem)) if problem else item_of(item_for(row, None), *values.values())


def _is_unicode(path: Path) -> bool:
    """Any bytes pass for cp1252, so the training files' encoding would garble a file in UTF-8."""
    try:
        deque(read_lines(path, most_characters=_CHARACTERS_AT_ONCE), maxlen=0)
    except UsageError:
        return False
    return True
