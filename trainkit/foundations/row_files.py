"""Writes rows as CSV or JSON Lines, without holding them in memory."""

import csv
import json
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from trainkit.foundations import files, output_files
from trainkit.foundations.errors import UsageError

Row = Mapping[str, Any]
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def check_destination(path: Path, flag: str, suffixes: tuple[str, ...] = (".csv", ".jsonl")) -> None:
    """Refuse before the work is done, not after."""
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        ending = f" ending in {' or '.join(suffixes)}" if suffixes else ""
        raise UsageError(f"{flag} must name a file{ending}, not {path}.")
    files.check_writable(path.parent, flag)
    output_files.refuse_to_replace(path, flag)


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with writing_rows(path) as write:
        for row in rows:
            write(row)


@contextmanager
def writing_rows(path: Path, last: Collection[str] = ()) -> Iterator[Callable[[Row], None]]:
    """Yield a function that takes one row. The file appears at the end; with no rows, one that exists is kept.

    In a CSV file, the columns that `last` names by then come after the others.
    """
    with ExitStack() as stack:
        write_to_file: Callable[[Row], object] | None = None

        def write(row: Row) -> None:
            nonlocal write_to_file
            if write_to_file is None:
                temporary = stack.enter_context(output_files.replacing(path))
                file = stack.enter_context(temporary.open("w", encoding="utf-8", errors="surrogateescape", newline=""))
                if path.suffix.lower() == ".csv":
                    write_to_file = stack.enter_context(_writing_csv(file, path.parent, last))
                else:
                    write_to_file = lambda row: file.write(files.to_json(row) + "\n")  # noqa: E731
            write_to_file(row)

        yield write


@contextmanager
def _writing_csv(file: IO[str], folder: Path, last: Collection[str]) -> Iterator[Callable[[Row], None]]:
    """The rows wait on disk until all columns are known, since a later row may hold a longer vector."""
    endings: dict[str, dict[str, None]] = {}
    with tempfile.TemporaryFile("w+", dir=folder) as waiting:

        def write(row: Row) -> None:
            cells = {str(name): dict(_cells(value)) for name, value in row.items()}
            for name, own in cells.items():
                endings.setdefault(name, {}).update(dict.fromkeys(own))
            waiting.write(json.dumps(cells, default=str) + "\n")

        yield write
        columns = [(name, ending) for name, own in endings.items() for ending in own or [""]]
        columns.sort(key=lambda column: column[0] in last)
        table = csv.writer(file)
        table.writerow(_as_text(name + ending) for name, ending in columns)
        waiting.seek(0)
        for cells in map(json.loads, waiting):
            table.writerow(cells.get(name, {}).get(ending) for name, ending in columns)


def _cells(value: Any, ending: str = "") -> Iterator[tuple[str, Any]]:
    """Each with the ending of its column's name. Every number gets a column of its own."""
    if isinstance(value, Mapping | list | tuple) and _has_numbers(value):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _cells(item, f"{ending}_{name}")
    elif isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        yield from [(ending, _as_text(";".join(value)))] if value else ()
    elif isinstance(value, Mapping | list | tuple):
        yield ending, json.dumps(value, ensure_ascii=False, default=str)
    elif value is not None:
        yield ending, _as_text(value) if isinstance(value, str) else value


def _has_numbers(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_numbers, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, int | float)


def _as_text(text: str) -> str:
    """A spreadsheet runs text that starts like a formula; behind an apostrophe it stays text."""
    is_formula = text.lstrip().startswith(tuple("=+-@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text
