"""What a hook and its upload process tell each other, as lines of JSON."""

from dataclasses import dataclass
from enum import Enum
from typing import Any


@dataclass(frozen=True)
class StartMessage:
    """The first line that the upload process reads. A second line tells it that the run has ended."""

    tracker: str
    options: dict[str, Any]
    """For the tracker's `Connection`."""
    pictures: bool
    weights: bool
    run_dir: str
    parent: int
    """The id of the process that trains."""
    resumed_at: int
    settled_at_start: int
    """The last step whose row was final at the resume. That of `resumed_at` may still be written or extended."""


class Report(str, Enum):
    """The kinds of line that the upload process writes."""

    NEWS = "news"
    PROBLEM = "problem"
    RECOVERED = "recovered"
