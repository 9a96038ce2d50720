"""What a run says of itself, from plain values: metrics.jsonl, summary.json and the evaluations."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from trainkit.foundations import files
from trainkit.runs import recovery
from trainkit.runs.folder import RunFolder
from trainkit.runs.upgrade import FORMAT

Row = Mapping[str, Any]
_SUMMARY_EVERY_SECONDS = 5


class Journal:
    def __init__(self, folder: RunFolder, is_main: bool, about: Callable[[], Row]) -> None:
        """`about` gives the summary's values besides the run's progress. Only the main rank writes rows."""
        self._folder = folder
        self._is_main = is_main
        self._about = about
        self._file: IO[bytes] | None = None
        self._last_step = -1
        self._last_start = 0
        """Where the row of `_last_step` begins in the file."""
        self._summary_written = 0.0

    def rewind(self, row: Row, progress: Row) -> None:
        """Open the log as it was when `row` was its last."""
        if not self._is_main:
            return
        path = self._folder.metrics_file
        end = 0
        for position, earlier in scan_rows(path):
            if earlier["step"] >= row.get("step", 0):
                break
            end = position
        with files.writing(path):
            self._file = path.open("ab", buffering=0)
            self._file.truncate(end)
        if row:
            self._append(row)
        self.write_summary("running", progress)

    def write_row(self, row: Row, progress: Row) -> None:
        """Append a row, or replace the last one if it is for the same step."""
        if self._is_main:
            self._append(row)
            if time.monotonic() - self._summary_written > _SUMMARY_EVERY_SECONDS:
                self.write_summary("running", progress)

    def write_summary(self, status: str, progress: Row) -> None:
        """From whichever rank calls it."""
        files.write_json(self._folder.summary_file, {"format": FORMAT, "status": status, **progress, **self._about()})
        self._summary_written = time.monotonic()

    def write_evaluation(self, split: str, step: int, results: Row, columns: Mapping[str, Any]) -> None:
        if self._is_main and results:
            files.write_json(self._folder.evaluations / f"{split}.json", {**results, "format": FORMAT, "step": step})
        if self._is_main and columns:
            from trainkit.runs.samples import write_collection  # NumPy, which reading a journal does not need

            write_collection(self._folder.evaluations / f"{split}-step-{step:08}.npz", columns)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _append(self, row: Row) -> None:
        assert self._file is not None
        with files.writing(self._folder.metrics_file):
            if row["step"] == self._last_step:
                self._file.truncate(self._last_start)
            self._last_step = row["step"]
            self._last_start = self._file.seek(0, 2)
            line = files.to_json(row).encode() + b"\n"
            while line:  # a disk that is nearly full takes part of it without an error
                line = line[self._file.write(line) :]


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The whole lines. A kill can leave half of the last one."""
    for _, row in scan_rows(path):
        yield row


def scan_rows(path: Path, position: int = 0) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row from the offset `position` on, with the offset at which it ends."""
    if not path.is_file():
        return
    is_whole_so_far = position == 0  # a reader that follows the file leaves the warning to others
    with path.open("rb") as file:
        file.seek(position)
        for number, line in enumerate(file, start=1):
            position += len(line)
            if not line.endswith(b"\n"):
                return
            if row := _row_in(line):
                yield position, row
            elif line.strip() and is_whole_so_far:
                is_whole_so_far = False
                recovery.warn_of_damage(path, f"Lines that cannot be read are passed over; the first is line {number}.")


def _row_in(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and isinstance(row.get("step"), int) else None
