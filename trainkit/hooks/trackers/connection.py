"""What the upload process needs of a tracker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from trainkit.hooks.trackers.backlog import Row
from trainkit.hooks.trackers.identity import Identity


class Ending(Enum):
    FINISHED = "finished"
    FAILED = "failed"
    KILLED = "killed"


@dataclass(frozen=True)
class TrackedRun:
    identity: Identity
    sweep: Identity | None
    config: Mapping[str, Any]
    """Without credentials."""
    workspace: Path
    """A folder inside the run's, for the tracker's own files."""


class Connection(ABC):
    """One session with a tracker. Any call may raise or hang; the upload process then makes a new connection."""

    @abstractmethod
    def open(self, run: TrackedRun) -> str | None:
        """Find the tracker's run, or create it. Returns the latest `mark` that it was sent."""

    @abstractmethod
    def begin(self) -> str:
        """Show the run as running, with today's config. Returns where the user finds it."""

    @abstractmethod
    def send(self, rows: Sequence[Row], mark: str) -> None:
        """Store `mark`, and then those values that the tracker lacks. Each connection gets all rows, in order."""

    @abstractmethod
    def note(self, name: str, text: str) -> None:
        """Show a line that a later one may replace."""

    @abstractmethod
    def attach(self, path: Path) -> None:
        """Keep a file with the run. It may wait for `upload`."""

    @abstractmethod
    def upload(self) -> None:
        """Send the files that are waiting. They often go to other storage, whose faults must not hold up `send`."""

    @abstractmethod
    def end(self, ending: Ending) -> None:
        """Set the run's status. Only `upload` and `close` follow."""

    @abstractmethod
    def close(self) -> None:
        """Let go, also of a run that was never begun."""
