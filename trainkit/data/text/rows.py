"""The rows of a file, whatever its format. All but tables and JSON arrays are read a piece at a time."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.data.files.table import read_prose_table, refuse_workbook
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, in_brief, require_packages
from trainkit.foundations.text_files import read_lines

TABLES = (".csv", ".tsv")
JSON = (".jsonl", ".ndjson", ".json")
PLAIN = (".txt", ".md", ".text")
SUFFIXES = (*TABLES, *JSON, ".parquet", *PLAIN)

_MOST_BYTES_READ_WHOLE = 1_000_000_000
_PARQUET_ROWS_AT_ONCE = 1024


class BadRow(Exception):
    """What is wrong with one row, and the fix. Whoever catches it knows which row that is."""


class Row(NamedTuple):
    number: int
    values: Mapping[str, Any]
    problem: str | None = None


class Rows(ABC):
    path: Path
    titles: list[str]
    class_names: Mapping[str, Sequence[str]] = {}
    """For a column of class numbers, the names that the file gives them."""

    @abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    def place(self, number: int) -> str:
        return place_of(self.path, number)


def place_of(path: str | Path, number: int) -> str:
    has_lines = Path(path).suffix.lower() not in (".parquet", ".json")
    return f"{path}, {'line' if has_lines else 'row'} {number}"


def places_in(paths: Sequence[Path]) -> Callable[[int, int], str]:
    return lambda file, number: place_of(paths[file], number)


def refuse_unknown_kind(path: Path) -> None:
    refuse_workbook(path)
    suffix = path.suffix.lower()
    if suffix in (".gz", ".zip", ".bz2", ".xz", ".zst"):
        raise UsageError(f"{path} is compressed. Unpack it first.")
    if suffix not in SUFFIXES:
        raise UsageError(f"The format of {path} is not known. Give it one of the endings {', '.join(SUFFIXES)}.")


def open_rows(path: Path, is_header: Callable[[list[str]], bool], encoding: str | None) -> Rows:
    refuse_unknown_kind(path)
    suffix = path.suffix.lower()
    if suffix in JSON:
        return _Json(path, encoding)
    if suffix == ".parquet":
        return _Parquet(path)
    return _Table(path, is_header, encoding)


class _Table(Rows):
    def __init__(self, path: Path, is_header: Callable[[list[str]], bool], encoding: str | None) -> None:
        _refuse_if_large(path, "a table")
        self.path = path
        self._table = read_prose_table(path, is_header, encoding)
        self.titles = self._table.titles

    def __iter__(self) -> Iterator[Row]:
        keys = _told_apart(self.titles)
        for line, cells in self._table.rows:
            if len(cells) > len(self.titles):
                problem = "there are more cells than the header has. Put quotes around a text with the separator in it."
                yield Row(line, {}, problem)
            else:
                yield Row(line, dict(itertools.zip_longest(keys, cells, fillvalue="")))


class _Json(Rows):
    """An object on each line, or one array of them."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self._encoding = encoding
        # Of all rows, as an optional key such as `system` may first come late.
        self.titles = list(dict.fromkeys(title for row in self for title in row.values))
        if not self.titles:
            first = next(iter(self), None)
            problem = f"{place_of(path, first.number)}: {first.problem}" if first else f"{path} is empty."
            raise UsageError(problem)

    def __iter__(self) -> Iterator[Row]:
        lines = enumerate(read_lines(self.path, self._encoding, "data.encoding"), start=1)
        filled = ((number, line) for number, line in lines if line.strip())
        for number, line in filled:
            pulse.tick()
            if line.lstrip().startswith("[") and self.path.suffix.lower() == ".json":
                yield from self._array(itertools.chain([line], (rest for _, rest in lines)))
                return
            try:
                yield _row_of(number, json.loads(line, strict=False))
            except (ValueError, RecursionError) as error:
                yield Row(
                    number, {}, f"it is not JSON ({getattr(error, 'msg', error)}). Write one object on each line."
                )

    def _array(self, lines: Iterator[str]) -> Iterator[Row]:
        _refuse_if_large(self.path, "a JSON array")
        try:
            items = json.loads("".join(lines), strict=False)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{self.path} is not JSON: {error}.") from None
        return itertools.starmap(_row_of, enumerate(items, start=1))


class _Parquet(Rows):
    def __init__(self, path: Path) -> None:
        require_packages("Parquet", {"pyarrow": "pyarrow"})
        import pyarrow.parquet

        self.path = path
        try:
            self._file = pyarrow.parquet.ParquetFile(path.open("rb"))
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read as Parquet: {in_brief(error)}") from None
        self.titles = self._file.schema_arrow.names
        self.class_names = class_names_in(self._file.schema_arrow.metadata or {})

    def __iter__(self) -> Iterator[Row]:
        batches = self._file.iter_batches(_PARQUET_ROWS_AT_ONCE)
        try:
            yield from itertools.starmap(Row, enumerate((row for batch in batches for row in batch.to_pylist()), 1))
        except (OSError, ValueError) as error:
            raise UsageError(f"{self.path} is damaged: {in_brief(error)}") from None


def class_names_in(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face keeps the names of a column's classes in the schema's metadata."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    described = {title: one.get("feature", one) for title, one in features.items() if isinstance(one, Mapping)}
    return {title: one["names"] for title, one in described.items() if isinstance(one.get("names"), list)}


def _told_apart(titles: Sequence[str]) -> list[str]:
    """A title that comes again gets a number, so that `predict` keeps that column too."""
    keys: list[str] = []
    for title in titles:
        numbered = (f"{title}_{number}" for number in itertools.count(2))
        keys.append(next(key for key in numbered if key not in (*keys, *titles)) if title in keys else title)
    return keys


def _row_of(number: int, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, {}, 'it is not an object. Write it like {"text": …}.')


def _refuse_if_large(path: Path, kind: str) -> None:
    if path.stat().st_size > _MOST_BYTES_READ_WHOLE:
        raise UsageError(f"{path} is over 1 GB, and {kind} is read whole. Split it, or use JSON Lines or Parquet.")
