"""Reads a run's log for a tracker, and tells whether what a tracker holds came from this log."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trainkit.hooks.trackers.pictures import Pictures
from trainkit.runs.folder import RunFolder
from trainkit.runs.journal import scan_rows

_MEASURED = ("time/", "memory/")  # these differ when the same steps are taken again


@dataclass(frozen=True)
class Row:
    step: int
    values: Mapping[str, float]
    pictures: Mapping[str, Path]


class Backlog:
    def __init__(self, folder: RunFolder, with_pictures: bool) -> None:
        self._folder = folder
        self._with_pictures = with_pictures
        self._position = 0
        self._last_step = 0
        self._unsent: list[Row] = []
        self._digest = hashlib.sha256()
        self._count = 0
        self._awaited: str | None = None
        self._awaited_count = 0
        self.has_diverged = False

    @property
    def mark(self) -> str:
        """Stands for all results read so far. It counts values, not rows, since a resume may extend the last row."""
        return f"{self._count}:{self._digest.hexdigest()[:16]}"

    @property
    def is_confirmed(self) -> bool:
        """Whether the log, as far as it was read, begins with all that the tracker holds."""
        return self._awaited is None

    def expect(self, mark: str | None) -> None:
        """`mark` is the tracker's. Call this before reading."""
        count = (mark or "").partition(":")[0]
        if count.isdecimal() and int(count) > 0:
            self._awaited = mark
            self._awaited_count = int(count)

    def read_through(self, step: float) -> None:
        if step <= self._last_step:
            return
        pictures = Pictures(self._folder.path).by_step() if self._with_pictures else {}
        for position, row in scan_rows(self._folder.metrics_file, self._position):
            if row["step"] > step:
                break
            self._position = position
            self._last_step = row.pop("step")
            values = {name: math.nan if value is None else value for name, value in row.items()}
            self._unsent.append(Row(self._last_step, values, pictures.get(self._last_step, {})))
            for name, value in values.items():
                if not name.startswith(_MEASURED):
                    self._count_in(name, value)

    def take(self) -> list[Row]:
        rows, self._unsent = self._unsent, []
        return rows

    def _count_in(self, name: str, value: float) -> None:
        self._digest.update(ascii((self._last_step, name, value)).encode())
        self._count += 1
        if self._count == self._awaited_count:
            if self.mark == self._awaited:
                self._awaited = None
            else:
                self.has_diverged = True
