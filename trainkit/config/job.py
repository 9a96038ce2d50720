import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Job:
    """One run's resolved config, free of Hydra. The values of environment variables are left as references."""

    config: dict[str, Any]
    records: dict[str, str] = field(default_factory=dict)
    """The files of `.hydra/`, by relative path."""
    overrides: list[str] = field(default_factory=list)
    accepted: tuple[str, ...] = ()
    """The changes named by `--accept`."""
    unread_keys: tuple[str, ...] = ()
    """The user's own keys that no `${…}` reads."""
    stored_code: Path | None = None
    """A trusted run's copy of the user's code."""
    workdir: Path | None = None
    """Where a trusted run began."""
    is_own: bool = True
    """False for a stored config that this user did not make."""

    def in_folder(self, folder: Path) -> "Job":
        config = copy.deepcopy(self.config)
        config["run"]["dir"] = str(folder)
        return replace(self, config=config)
