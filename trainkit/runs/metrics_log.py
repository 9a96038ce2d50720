"""`metrics.jsonl`: one line for each logged step."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations import files


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The whole lines. A kill can leave half of the last one."""
    for _, row in _scan(path):
        yield row


class MetricsLog:
    def __init__(self, path: Path, step: int, row: Mapping[str, Any]) -> None:
        """Open the log as it was at `step`, when `row` was all that had been logged for that step."""
        end = 0
        for position, earlier in _scan(path):
            if earlier["step"] >= step:
                break
            end = position
        self._file = path.open("ab", buffering=0)
        self._file.truncate(end)
        self._end, self._last_start, self._last_step = end, end, -1
        if row:
            self.write(row)

    def write(self, row: Mapping[str, Any]) -> None:
        """Append a row, or replace the last one if it is for the same step."""
        if row["step"] == self._last_step:
            self._end = self._file.truncate(self._last_start)
        self._last_start, self._last_step = self._end, row["step"]
        self._end += self._file.write(files.to_json(row).encode() + b"\n")

    def close(self) -> None:
        self._file.close()


def _scan(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row, with the offset at which it ends."""
    if not path.exists():
        return
    position = 0
    with path.open("rb") as file:
        for line in file:
            position += len(line)
            try:
                row = json.loads(line)
            except ValueError:
                continue
            if line.endswith(b"\n") and isinstance(row, dict) and "step" in row:
                yield position, row
