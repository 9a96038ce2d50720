"""Writes rows as CSV or JSON Lines, a row at a time."""

import csv
import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def check_destination(path: Path, flag: str, suffixes: tuple[str, ...] = (".csv", ".jsonl")) -> None:
    """Refuse before the work is done, not after."""
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        ending = f" ending in {' or '.join(suffixes)}" if suffixes else ""
        raise UsageError(f"{flag} must name a file{ending}, not {path}.")
    files.check_writable(path.parent, flag)


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> int:
    """Returns how many there were. With none, an existing file is left alone."""
    rows, count = iter(rows), 0
    if (first := next(rows, None)) is None:
        return 0
    is_csv = path.suffix.lower() == ".csv"
    with (
        files.atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        table = csv.writer(file)
        if is_csv:
            table.writerow(map(_cell, first))
        for count, row in enumerate(itertools.chain([first], rows), start=1):  # noqa: B007
            if is_csv:
                table.writerow(_cell(row.get(name)) for name in first)
            else:
                file.write(files.to_json(row) + "\n")
    return count


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula; behind an apostrophe it stays text."""
    if isinstance(value, list | tuple):
        value = ";".join(map(str, value))
    is_formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(value) else value
