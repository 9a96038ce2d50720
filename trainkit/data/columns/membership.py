"""The optional columns that say where a sample belongs: its split and its group."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, as_name, is_empty
from trainkit.data.columns.class_label import LABEL_NAMES, is_spreadsheet_error
from trainkit.data.grouping import group_name, names_a_person
from trainkit.data.readers.rows import BadRow, Rows
from trainkit.data.spelling import simplified
from trainkit.data.splits import SPLIT_NAMES

_IDENTIFIER = re.compile(r"(.*[ _.-])?(id|uid|uuid)|(?-i:.*[a-z](ID|Id|UID))|session|video|recording", re.IGNORECASE)
_OF_A_CLASS = re.compile(f"({'|'.join(itertools.chain(*LABEL_NAMES))})id")
_UNKNOWN = ("-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")
_ROWS_SEARCHED = 20_000


def is_identifier(column: str) -> bool:
    """By its name."""
    return names_a_person(column) or bool(_IDENTIFIER.fullmatch(column))


@dataclass(frozen=True)
class SplitName(Column):
    given: str | None = None
    usual: Sequence[str] = ("split",)

    arrow_type = pa.string()

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        column = rows.find("data.split_column", self.given, self.usual)
        if column is None:
            return None

        def parse(cells: Cells) -> str:
            name = as_name(cells.get(column), column)
            if name.lower() not in SPLIT_NAMES:
                raise BadRow(f"{name!r} is not train, val or test. Correct it, or rename the column.", column)
            return SPLIT_NAMES[name.lower()]

        return Binding([column], parse)


@dataclass(frozen=True)
class GroupName(Column):
    given: str | None = None
    usual: Sequence[str] = ()
    verbatim: bool = False

    arrow_type = pa.string()

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        column = rows.find("data.group_column", self.given, self.usual)
        if column is None:
            return None

        def parse(cells: Cells) -> str:
            cell = cells.get(column)
            group = as_name(str(cell) if isinstance(cell, float) and cell == cell else cell, column)
            if not group:
                raise BadRow("the group is empty. Give each row one.", column)
            if is_spreadsheet_error(group) and not self.verbatim:
                raise BadRow(f"{group} is a spreadsheet error, not a group. Correct the cell.", column)
            return group

        return Binding([column], parse)


@dataclass(frozen=True)
class Identifier(Column):
    """A column whose name says that it identifies something, such as a patient, and whose values repeat."""

    chosen: str | None = None
    """By another file of the same set."""

    arrow_type = pa.string()

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        free = [name for name in rows.columns if name not in taken and not _OF_A_CLASS.fullmatch(simplified(name))]
        if self.chosen:
            column = next((name for name in free if simplified(name) == simplified(self.chosen)), None)
        else:
            people = list(filter(names_a_person, free))
            # A person who occurs once here may occur again in another file.
            column = _first_that_repeats(rows, [*people, *filter(is_identifier, free)]) or next(iter(people), None)
        return None if column is None else Binding([column], lambda cells: _identifier_in(cells.get(column)))


def _first_that_repeats(rows: Rows, columns: Sequence[str]) -> str | None:
    seen: dict[str, set[str]] = {name: set() for name in columns}
    repeating = set()
    for row in itertools.islice(rows, _ROWS_SEARCHED) if seen else ():
        for name, values in seen.items():
            value = _identifier_in(row.cells.get(name))
            repeating |= {name} if value and value in values else set()
            values.add(value)
        if columns[0] in repeating:
            break
    return next(filter(repeating.__contains__, columns), None)


def _identifier_in(cell: object) -> str:
    is_plain = isinstance(cell, str | int | float) and not is_empty(cell)
    name = group_name(str(cell)) if is_plain else ""
    return "" if name in _UNKNOWN else name.encode(errors="replace").decode()
