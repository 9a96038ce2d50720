"""The numbers in a table's cells, as people and spreadsheets of any country write them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, Names, as_list, as_name, is_empty
from trainkit.data.columns.membership import is_identifier
from trainkit.data.readers.rows import BadRow, Rows
from trainkit.data.spelling import clean_cell
from trainkit.foundations.errors import UsageError

_MISSING = {"", "na", "n/a", "#n/a", "#nv", "nan", "<na>", "null", "none", "-", "–", "—"}
_LARGEST = 1e18  # whose square float32 still holds
_SPACES = str.maketrans(dict.fromkeys("\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’", " ") | {"\N{MINUS SIGN}": "-"})
_WITH_A_UNIT = re.compile(r"[-+]?[^\w\s#]? ?\d[\d., ]*\D{0,6}")
_NUMBERING = re.compile(r"(.*[ _-])?n[or]\.?|(?-i:.*[a-z](No|Nr))|index|row|#|fold|unnamed: \d+|(_\d+)?", re.IGNORECASE)
_DATE = re.compile(r"\d\d?\.\d\d?\.(\d\d|\d{4})")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ]\d\d\d)+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class Values(Column):
    """A number from each of its columns, or NaN. A cell that could mean two things follows those that cannot."""

    given: Names = None
    """By default, all columns that hold numbers."""
    decimal: str | None = None
    trained_on: Sequence[str] | None = None
    """The columns of a trained model, which are taken where the table has a header."""
    key: str = "data.targets"
    settles_the_mark: str = "Set data.decimal to comma or point."

    arrow_type = pa.list_(pa.float64())

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        columns = self._columns(rows, taken)
        texts: dict[str, list[str]] = {column: [] for column in columns}
        for row in rows:
            for column in columns:
                texts[column] += [clean_cell(cell)] if isinstance(cell := row.cells.get(column), str) else []
        shown = {name: {mark for one in map(_readings, texts[name]) if len(one) == 1 for mark in one} for name in texts}
        # Semicolons part the cells where the comma is decimal, and there a point may well mark thousands.
        may_have_thousands = rows.delimiter == ";" or any("," in cell for cells in texts.values() for cell in cells)
        of_the_table = set().union(*shown.values()) or (set() if may_have_thousands else {"point"})
        marks = {name: {self.decimal} if self.decimal else shown[name] or of_the_table for name in columns}

        def parse(cells: Cells) -> list[float]:
            return [self._value(cells.get(column), column, marks[column]) for column in columns]

        return Binding(columns, parse, None if self.decimal else _thousands_in(texts, marks))

    def _columns(self, rows: Rows, taken: Collection[str]) -> list[str]:
        others = [name for name in rows.columns if name not in taken]
        if self.given is None and self.trained_on and set(self.trained_on) <= set(others):
            return list(self.trained_on)  # a repeated title has its number there
        given = self.trained_on if self.given is None and rows.has_header else self.given
        if given is not None:
            found = [rows.require(self.key, name) for name in as_list(given)]
            if not found or len(set(found)) < len(found):
                raise UsageError(f"{self.key} must name at least one column, and none twice.")
            return found
        if not rows.has_header:
            return others
        measured = [name for name in others if not (_NUMBERING.fullmatch(name) or is_identifier(name))]
        if found := _columns_of_numbers(rows, measured):
            return found
        raise UsageError(
            f"{rows.name} has no column of plain numbers. Set {self.key}, or for classes use data=manifest."
        )

    def _value(self, cell: Any, column: str, marks: set[str]) -> float:
        text = as_name(cell, column)
        if text.casefold() in _MISSING:
            return math.nan
        readings = _readings(text)
        if readings and isinstance(cell, int | float):
            values = {float(cell)}
        elif not readings or (self.decimal and self.decimal not in readings):
            kind = f" with data.decimal={self.decimal}" if readings else ""
            fix = f"Write one without a unit, leave the cell empty, or choose other columns with {self.key}."
            raise BadRow(f"{text!r} is not a number{kind}. {fix}", column)
        else:
            values = {value for mark, value in readings.items() if mark in marks} or set(readings.values())
        if len(values) > 1:
            low, high = sorted(values, key=abs)
            raise BadRow(f"is {text} {low:g} or {high:g}? {self.settles_the_mark}", column)
        if abs(value := values.pop()) > _LARGEST:
            raise BadRow(f"{text} is above {_LARGEST:g}. Use a larger unit.", column)
        return value


def _readings(cell: str) -> dict[str, float]:
    """Its value under each decimal mark that it allows. `1,234` allows both, and is 1.234 or 1234."""
    cell = cell.translate(_SPACES).strip()
    return {
        mark: float(re.sub(rf"[^-+eE\d{_MARKS[mark]}]", "", cell).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def _thousands_in(texts: dict[str, list[str]], marks: dict[str, set[str]]) -> str | None:
    """One stray cell can decide that, and the mistake is a factor of 1,000."""
    for column, cells in texts.items():
        for cell in cells if len(marks[column]) == 1 else ():
            readings = _readings(cell)
            value = readings.get(min(marks[column]), 0)
            if any(abs(other) < abs(value) for other in readings.values()):
                return (
                    f"In the column {column}, {cell} is read as {value:g}, as other cells have the other decimal mark. "
                    "If that is wrong, correct those cells."
                )
    return None


def _columns_of_numbers(rows: Rows, columns: Sequence[str]) -> list[str]:
    """By most of their cells, so that faulty ones and those with units are named, and do not make a column vanish."""
    balance: Counter[str] = Counter()
    for row in rows:
        for column in columns:
            text = "" if is_empty(cell := row.cells.get(column)) else clean_cell(str(cell))
            if text.casefold() not in _MISSING:
                is_number = not _DATE.fullmatch(text) and (_readings(text) or _WITH_A_UNIT.fullmatch(text))
                balance[column] += 1 if is_number else -1
    return [column for column in columns if balance[column] > 0]
