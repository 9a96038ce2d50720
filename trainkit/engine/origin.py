from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainkit.runs.checkpoints import ReadOnce
from trainkit.runs.own_code.sources import Sources


@dataclass(frozen=True)
class Origin:
    """What a run was made from, for its folder to record. A trainer built in Python has the defaults."""

    config: Mapping[str, Any] = field(default_factory=dict)
    records: Mapping[str, str] = field(default_factory=dict)
    """Further text files for the folder, by relative path."""
    default_dir: Path = Path("runs/run")
    """Without a `run_dir`, the folder is this one, numbered upward."""
    accepted: Collection[str] = ()
    """Changes that a resume may go on with: `optimizer`, `data`."""
    read: ReadOnce = field(default_factory=ReadOnce)
    """Holds the checkpoint, if it was read to build the run."""
    sources: Sources = field(default_factory=Sources)
    """The user's own code."""
