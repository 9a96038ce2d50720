"""JSON Lines, and JSON files that hold one array."""

import ast
import functools
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainkit.data.readers.rows import BadRow, ReadOptions, Row, TextFileRows
from trainkit.foundations.errors import UsageError

MAX_DEPTH = 32

_MOST_BYTES_READ_WHOLE = 1_000_000_000
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep. Flatten it."


def parse_json(text: str) -> Any:
    """Raises ValueError for what is not JSON, and `BadRow` for what is nested too deeply."""
    try:
        value = json.loads(text, strict=False)
    except RecursionError:
        raise BadRow(_TOO_DEEP) from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        _refuse_deep_nesting(value)
    return value


def parse_literal(text: str) -> Any:
    """JSON, or what Python prints. It raises as `parse_json` does."""
    with suppress(ValueError):
        return parse_json(text)
    try:
        return _shallow(ast.literal_eval(text.strip()))
    except (SyntaxError, RecursionError, TypeError, MemoryError) as error:
        raise ValueError(error) from None


def _refuse_deep_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [one for one in level if isinstance(one, dict | list | tuple)]
        if not containers:
            return
        level = [item for one in containers for item in (one.values() if isinstance(one, dict) else one)]
    raise BadRow(_TOO_DEEP)


class JsonRows(TextFileRows):
    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        super().__init__(path, name, options)
        beginning = next((line.strip() for line in self._lines(100) if line.strip()), "")
        self.unit = "row" if beginning.startswith("[") else "line"
        # Of all rows, as an optional key such as `system` may first come late.
        self.header = list(dict.fromkeys(column for row in self for column in row.cells))
        if not self.header:
            first = next(iter(self), None)
            raise UsageError(
                f"{self.place(first)}: {first.problem or 'it is empty.'}" if first else f"{name} is empty."
            )

    def __iter__(self) -> Iterator[Row]:
        if self.unit == "row":
            yield from self._array
            return
        for number, line in self._numbered_lines():
            if line.strip():
                yield _row(number, parse_json, line)

    @functools.cached_property
    def _array(self) -> list[Row]:
        if self._path.stat().st_size > _MOST_BYTES_READ_WHOLE:
            raise UsageError(f"{self.name} is over 1 GB, and a JSON array is read whole. Use JSON Lines or Parquet.")
        try:
            items = json.loads("".join(self._lines(-1)), strict=False)
        except RecursionError:
            raise UsageError(f"{self.name}: {_TOO_DEEP}") from None
        except ValueError as error:
            raise UsageError(f"{self.name} is not JSON: {error}.") from None
        return [_row(number, _shallow, item) for number, item in enumerate(items, start=1)]


def _shallow(value: Any) -> Any:
    _refuse_deep_nesting(value)
    return value


def _row(number: int, parse: Any, given: Any) -> Row:
    try:
        value = parse(given)
    except BadRow as problem:
        return Row(number, {}, str(problem))
    except ValueError as error:
        return Row(number, {}, f"it is not JSON ({getattr(error, 'msg', error)}). Write one object on each line.")
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, {}, 'it is not an object. Write it like {"text": …}.')
