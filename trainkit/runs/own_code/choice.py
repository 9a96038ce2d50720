"""Which version of the user's code a trusted run imports.

In the folder where the run began, it is the files as they are now, so that a fix takes effect. Anywhere else, and
for a module that is gone, it is the run's copy.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trainkit.foundations import import_path, terminal
from trainkit.foundations.errors import listing
from trainkit.runs.own_code import locating
from trainkit.runs.own_code.copies import Copy
from trainkit.runs.own_code.importer import Importer
from trainkit.runs.own_code.sources import digest


class Choice:
    def __init__(self, copy: Copy, workdir: Path | None) -> None:
        """A run that has not recorded its `workdir` began wherever its modules were."""
        self._copy = copy
        origins = {name: copy.origin(name) for name in copy.contents if name != copy.script}  # importing would run it
        homes = [workdir] if workdir else [_root_of(name, path) for name, path in origins.items() if path]
        self.uses_project = any(os.path.realpath(home) == os.path.realpath(".") for home in homes)
        present = {name: path for name, path in origins.items() if path and os.access(path, os.R_OK)}
        self.changed = [name for name, path in present.items() if path.read_bytes() != copy.contents[name]]
        self._from_copy = set(map(locating.top_name, origins))
        if self.uses_project:
            import_path.admit_working_directory()
            self._from_copy -= {*map(locating.top_name, present), *filter(locating.homes_of, self._from_copy)}
        self._importer = Importer(copy.path, self._from_copy)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        if not self._from_copy:
            yield
            return
        with self._importer.active(), self._importer.for_new_processes(comes_first=not self.uses_project):
            yield

    def describe(self) -> str | None:
        place = terminal.short_path(self._copy.path)
        return f"Code: {listing(sorted(self._from_copy))}, from the copy in {place}" if self._from_copy else None

    def warning(self) -> str | None:
        if not self.changed:
            return None
        used = (
            "The new code is used. For the run's own copy, run this command in another folder."
            if self.uses_project
            else "The run's copy is used. For the new code, run this command where the run began."
        )
        return f"The code has changed since the run: {listing(self.changed, most=20)}. {used}"


def differing_from(digests: Mapping[str, str]) -> list[str]:
    """For a weights file on its own: the files that Python would import here, and that it was not trained with."""
    import_path.admit_working_directory()
    paths = {name: locating.file_in(locating.homes_of(locating.top_name(name)), name) for name in digests}
    return [
        terminal.short_path(path) for name, path in paths.items() if path and digest(path.read_bytes()) != digests[name]
    ]


def _root_of(name: str, origin: Path) -> Path:
    return origin.parents[min(len(Path(name).parts), len(origin.parents)) - 1] if origin.parents else origin
