"""A stored run's own components work in the folder where it began, so that their relative paths keep their meaning."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainkit.foundations import import_path


def of(config: Mapping[str, Any]) -> Path | None:
    """Only a run with components of the user's own records one."""
    run = config.get("run")
    stored = run.get("workdir") if isinstance(run, Mapping) else None
    return Path(stored) if isinstance(stored, str) else None


@contextmanager
def entered(folder: Path | None) -> Iterator[None]:
    """If it is gone, as on another machine, paths are relative to where the user is."""
    if folder is None or import_path.users_directory or os.path.realpath(folder) == os.path.realpath("."):
        yield
        return
    here = import_path.users_directory = str(Path.cwd())
    with suppress(OSError):
        os.chdir(folder)
    try:
        yield
    finally:
        import_path.users_directory = None
        os.chdir(here)


def users() -> Path:
    """The directory in which the command was given."""
    return Path(import_path.users_directory or Path.cwd())
