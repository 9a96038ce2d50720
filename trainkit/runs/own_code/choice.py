"""For a trusted run: which modules come from the user's project, and which from the run's copy.

The project wins wherever Python finds it, so that a fix takes effect. A module that only shares a name does not.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from trainkit.foundations import import_path, terminal
from trainkit.foundations.errors import listing
from trainkit.runs.own_code import locating
from trainkit.runs.own_code.copies import Copy
from trainkit.runs.own_code.importer import Importer
from trainkit.runs.own_code.sources import digest, read_source, was_edited_meanwhile

_SHARE_OF_LINES = 0.5
"""That a project in another place must have in common with the copy."""

Found = dict[str, Path | None]
"""Where Python would find each of the copy's files here."""


@dataclass
class Choice:
    """The default changes nothing about imports."""

    copy: Copy | None = None
    from_copy: set[str] = field(default_factory=set)
    from_project: set[str] = field(default_factory=set)
    changed: list[str] = field(default_factory=list)
    """The project's files that are used, and differ from the copy."""
    passed_over: list[str] = field(default_factory=list)
    """Warnings about files that differ from the copy, and are not used."""
    _importer: Importer | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        if self.copy is None or not self.from_copy:
            yield
            return
        self._importer = self._importer or Importer(self.copy.path, self.from_copy)
        with self._importer.active(), self._importer.for_new_processes(comes_first=not self.from_project):
            yield

    def describe(self) -> str | None:
        if self.copy is None or not self.from_copy:
            return None
        return f"Code: {listing(sorted(self.from_copy))}, from the copy in {terminal.short_path(self.copy.path)}"


def choose(copy: Copy) -> Choice:
    import_path.admit_working_directory()
    if asked := _asked_for(copy):
        return Choice(asked, from_copy=set(_by_top_name(asked)))
    choice = Choice(copy)
    by_root = _by_root(copy)
    missing = by_root.pop(None, {})
    project_roots = []
    for root, found in by_root.items():
        assert root is not None
        names = set(map(locating.top_name, found))
        differing = _differing(copy, found)
        is_another_runs = any(path and Copy.around(path) for path in found.values())
        if is_another_runs or (not differing and _is_imported_but_outdated(found)):
            choice.from_copy |= names
        elif _is_the_project(copy, root, found):
            project_roots.append(root)
            choice.from_project |= names
            choice.changed += differing
        else:
            choice.from_copy |= names
            choice.passed_over += [_about_namesakes(root, differing)] if differing else []
    _settle_missing(choice, copy, list(missing), project_roots)
    return choice


def differing_from(digests: Mapping[str, str]) -> list[str]:
    """For a weights file on its own: the files that Python would import here, and that it was not trained with."""
    import_path.admit_working_directory()
    paths = {name: locating.file_in(locating.homes_of(locating.top_name(name)), name) for name in digests}
    return [
        terminal.short_path(path) for name, path in paths.items() if path and digest(read_source(path)) != digests[name]
    ]


def _asked_for(latest: Copy) -> Copy | None:
    """Putting one of the run's copies on PYTHONPATH chooses it."""
    for entry in sys.path:
        path = Path(os.path.realpath(entry))
        if path.name.isdecimal() and path.is_dir() and path.parent == latest.path.parent.resolve():
            return Copy(path)
    return None


def _by_top_name(copy: Copy) -> dict[str, list[str]]:
    by_top: dict[str, list[str]] = {}
    for name in copy.contents:
        if name != copy.script:  # importing a script would run it
            by_top.setdefault(locating.top_name(name), []).append(name)
    return by_top


def _by_root(copy: Copy) -> dict[Path | None, Found]:
    """By the folder in which Python finds their module; None for those that it does not find."""
    by_root: dict[Path | None, Found] = {}
    for top, names in _by_top_name(copy).items():
        homes = locating.homes_of(top)
        found = {name: _counterpart(homes, name) for name in names}
        # A folder of data can pass for a package of that name.
        used = [home for home in homes if any(path and path.is_relative_to(home) for path in found.values())]
        by_root.setdefault(used[0].parent if used else None, {}).update(found)
    return by_root


def _counterpart(homes: Sequence[Path], name: str) -> Path | None:
    """A module may have become a package since, or the reverse."""
    stem = name.removesuffix(".py").removesuffix("/__init__")
    return locating.file_in(homes, f"{stem}/__init__.py") or locating.file_in(homes, f"{stem}.py")


def _differing(copy: Copy, found: Mapping[str, Path | None]) -> list[str]:
    return [name for name, path in found.items() if path and read_source(path) != copy.contents[name]]


def _is_imported_but_outdated(found: Found) -> bool:
    return any(
        path and locating.top_name(name) in sys.modules and was_edited_meanwhile(path) for name, path in found.items()
    )


def _is_the_project(copy: Copy, root: Path, found: Found) -> bool:
    """It is where the files were copied from, or else it has moved or been copied along with the run."""
    origins = {name: origin for name in found if (origin := copy.origin(name))}
    if any(_root_of(name, origin).resolve() == root.resolve() for name, origin in origins.items()):
        return True
    if all(found.values()) and not _differing(copy, found):
        return True
    has_moved = not any(map(os.path.exists, origins.values()))
    holds_the_run = copy.run.resolve().is_relative_to(root.resolve())
    return (has_moved or holds_the_run) and _share_of_lines(copy, found) > _SHARE_OF_LINES


def _share_of_lines(copy: Copy, found: Found) -> float:
    shared = total = 0
    for name, path in found.items():
        lines = _telling_lines(copy.contents[name])
        total += len(lines)
        shared += len(lines & _telling_lines(read_source(path))) if path else 0
    return shared / max(total, 1)


def _telling_lines(content: bytes) -> set[bytes]:
    """Without those that any two PyTorch files have in common."""
    lines = {line.strip() for line in content.splitlines()}
    return {line for line in lines if line and not line.startswith((b"import ", b"from ", b"super()"))}


def _settle_missing(choice: Choice, copy: Copy, names: Sequence[str], project_roots: Sequence[Path]) -> None:
    """For the files of modules that Python does not find here."""
    origins = {name: path for name in names if (path := copy.origin(name)) and os.path.isfile(path)}  # noqa: PTH113
    # A project that is in use may put further folders of its own on `sys.path`, once it is imported.
    inside = {name: path for name, path in origins.items() if any(map(path.is_relative_to, project_roots))}
    inside = {name: path for name, path in inside.items() if _root_of(name, path) not in project_roots}
    choice.from_project |= set(map(locating.top_name, inside))
    choice.changed += _differing(copy, inside)
    choice.from_copy |= set(map(locating.top_name, names)) - choice.from_project
    elsewhere = {name: path for name, path in origins.items() if name not in inside and os.access(path, os.R_OK)}
    if edited := _differing(copy, elsewhere):
        root = _root_of(edited[0], elsewhere[edited[0]])
        choice.passed_over.append(
            f"The code in {root} has changed: {listing(edited)}. The run's copy is used. "
            "To use the changes, run this command in that folder."
        )


def _root_of(name: str, origin: Path) -> Path:
    for _ in Path(name).parts:
        origin = origin.parent
    return origin


def _about_namesakes(root: Path, differing: Sequence[str]) -> str:
    return (
        f"{root} has another {listing(differing)}, but does not seem to be this run's project. The run's copy is used. "
        "To continue the run with those files, repeat its train command there, with its run.dir."
    )
