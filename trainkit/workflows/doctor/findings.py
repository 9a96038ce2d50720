"""What the doctor's checks are given, and what they find."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trainkit.foundations.group import Group

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    summary: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    status: Status = "ok"
    advice: str | None = None
    """What to do, unless it is ok."""


@dataclass(frozen=True)
class Patient:
    device: str
    """As `trainer.device` would have it."""
    folder: Path
    """Where runs would be kept. It need not exist."""
    group: Group


@dataclass(frozen=True)
class Check:
    name: str
    examine: Callable[[Patient], Finding]
    advice: str
    """For when it raises or does not end."""
    is_collective: bool = False
    is_vital: bool = False
    """If it fails, the later ones would only fail for the same cause."""
