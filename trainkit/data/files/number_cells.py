"""The numbers in a table's cells, as people and spreadsheets of any country write them."""

import math
import re
from collections.abc import Sequence

from trainkit.data.files.table import Table
from trainkit.foundations import terminal

_MISSING = {"", "na", "n/a", "#n/a", "#nv", "nan", "<na>", "null", "none", "-", "–", "—"}
_LARGEST = 1e18  # whose square float32 still holds
_SPACES = str.maketrans(dict.fromkeys("\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’", " ") | {"\N{MINUS SIGN}": "-"})


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} ]\d\d\d)+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_MARKS = {"point": ".", "comma": ","}


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def readings(cell: str) -> dict[str, float]:
    """Its value under each decimal mark that it allows. `1,234` allows both, and is 1.234 or 1234."""
    cell = cell.translate(_SPACES).strip()
    return {
        mark: float(re.sub(rf"[^-+eE\d{_MARKS[mark]}]", "", cell).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def read_numbers(table: Table, columns: Sequence[int], decimal: str | None) -> list[tuple[float, ...]]:
    """For each row, with NaN where a cell is empty. A cell that could mean two things follows those that cannot."""
    options = {column: [readings(cells[column]) for _, cells in table.rows] for column in columns}
    shown = {column: {mark for one in found if len(one) == 1 for mark in one} for column, found in options.items()}
    # Semicolons part the cells where the comma is decimal, and there a point may well mark thousands.
    has_commas = any("," in cells[column] for _, cells in table.rows for column in columns)
    usual = set() if has_commas or table.delimiter == ";" else {"point"}
    values = []
    for column in columns:
        marks = {decimal} if decimal else shown[column] or set().union(*shown.values()) or usual
        rows = zip(table.rows, options[column], strict=True)
        values.append([_value(table, line, column, cells[column], one, marks, decimal) for (line, cells), one in rows])
        if not decimal:
            _point_out_thousands(table, column, options[column], values[-1])
    return list(zip(*values, strict=True))


def _point_out_thousands(table: Table, column: int, options: list[dict[str, float]], values: list[float]) -> None:
    """One stray cell can decide that, and the mistake is a factor of 1,000."""
    for (_, cells), possible, value in zip(table.rows, options, values, strict=True):
        if any(abs(other) < abs(value) for other in possible.values()):
            terminal.warn(
                f"In {table.titles[column] or 'a column'}, {cells[column]} is read as {value:g}, as other cells have "
                "the other decimal mark. If that is wrong, correct those cells."
            )
            return


def _value(
    table: Table, line: int, column: int, cell: str, options: dict[str, float], marks: set[str], decimal: str | None
) -> float:
    if is_missing(cell):
        return math.nan
    if not options or (decimal and decimal not in options):
        kind = f" with data.decimal={decimal}" if options else ""
        fix = "Write one without a unit, leave the cell empty, or choose other columns with data.targets."
        raise table.error(line, column, f"{cell!r} is not a number{kind}. {fix}")
    values = {value for mark, value in options.items() if mark in marks} or set(options.values())
    if len(values) > 1:
        problem = f"is {cell} {min(values, key=abs):g} or {max(values, key=abs):g}? Set data.decimal to comma or point."
        raise table.error(line, column, problem)
    if abs(value := values.pop()) > _LARGEST:
        raise table.error(line, column, f"{cell} is above {_LARGEST:g}. Use a larger unit.")
    return value
