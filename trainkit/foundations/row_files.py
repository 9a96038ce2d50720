"""Writes rows as CSV or JSON Lines, a row at a time."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError

Row = Mapping[str, Any]
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def check_destination(path: Path, flag: str, suffixes: tuple[str, ...] = (".csv", ".jsonl")) -> None:
    """Refuse before the work is done, not after."""
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        ending = f" ending in {' or '.join(suffixes)}" if suffixes else ""
        raise UsageError(f"{flag} must name a file{ending}, not {path}.")
    files.check_writable(path.parent, flag)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with writing_rows(path) as write:
        for row in rows:
            write(row)


@contextmanager
def writing_rows(path: Path) -> Iterator[Callable[[Row], None]]:
    """Yield a function that takes one row. The file appears at the end; with no rows, one that exists is kept."""
    with ExitStack() as stack:
        file: IO[str] | None = None
        columns: list[str] = []

        def write(row: Row) -> None:
            nonlocal file
            if file is None:
                temporary = stack.enter_context(files.atomic_path(path))
                file = stack.enter_context(temporary.open("w", encoding="utf-8", errors="surrogateescape", newline=""))
            if path.suffix.lower() != ".csv":
                file.write(files.to_json(row) + "\n")
                return
            if not columns:
                columns.extend(row)
                csv.writer(file).writerow(map(_cell, columns))
            csv.writer(file).writerow(_cell(row.get(name)) for name in columns)

        yield write


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula; behind an apostrophe it stays text."""
    if isinstance(value, Mapping) or (isinstance(value, list) and any(isinstance(one, Mapping) for one in value)):
        value = json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, list | tuple):
        value = ";".join(map(str, value))
    is_formula = isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(value) else value
