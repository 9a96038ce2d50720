"""`code/1`, `code/2` and so on: the sources that a run began with, and those of each resume that changed them."""

import functools
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import listing
from trainkit.runs.own_code import uncommitted
from trainkit.runs.own_code.sources import MOST_BYTES, Sources, digest

_FOLDER = "code"
_RECORD = "sources.json"


@dataclass(frozen=True)
class Copy:
    path: Path

    @staticmethod
    def latest(run: Path) -> "Copy | None":
        return Copy.behind(run, {})

    @staticmethod
    def behind(run: Path, digests: Mapping[str, str]) -> "Copy | None":
        """The latest that holds the files which some weights were saved with, or else the latest of all."""
        folder = run.absolute() / _FOLDER
        numbered = [path for path in folder.glob("[0-9]*") if path.name.isdecimal() and path.is_dir()]
        copies = [Copy(path) for path in sorted(numbered, key=lambda path: -int(path.name))]
        matching = [
            copy
            for copy in copies
            if all(digest(copy.contents.get(name, b"")) == wanted for name, wanted in digests.items())
        ]
        return next(iter(matching or copies), None)

    @staticmethod
    def around(path: Path) -> "Copy | None":
        """The copy, of any run, that holds this file or folder."""
        folders = (folder for folder in path.parents if folder.parent.name == _FOLDER)
        return next((Copy(folder) for folder in folders if (folder / _RECORD).is_file()), None)

    def digests(self) -> dict[str, str | None]:
        """Of all that it holds. A link, which may lead to anything, has none."""
        entries = {path.relative_to(self.path).as_posix(): path for path in self.path.rglob("*")}
        return {
            name: digest(path.read_bytes()) if path.is_file() and not path.is_symlink() else None
            for name, path in entries.items()
        }

    @functools.cached_property
    def contents(self) -> dict[str, bytes]:
        paths = sorted(path for path in self.path.rglob("*.py") if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.read_bytes() for path in paths}

    @property
    def script(self) -> str | None:
        return self._record.get("script")

    def origin(self, name: str) -> Path | None:
        """Where the file was copied from."""
        origins = self._record.get("origins")
        origin = origins.get(name) if isinstance(origins, dict) else None
        return Path(origin) if isinstance(origin, str) else None

    @functools.cached_property
    def _record(self) -> dict[str, Any]:
        return files.read_json(self.path / _RECORD)


def keep(sources: Sources, run: Path) -> None:
    """Write a copy, unless the latest one has these files already. The caller holds the run's lock."""
    if sources.too_large:
        terminal.warn(
            f"The run's copy of your code may hold {MOST_BYTES // 10**6} MB, so it lacks {listing(sources.too_large)}."
        )
    if not sources.files:
        return
    earlier = Copy.latest(run)
    contents = {name: file.content for name, file in sources.files.items()}
    before = earlier.contents if earlier else {}
    differing = sorted(name for name in contents if contents[name] != before.get(name))
    if not differing:
        return
    origins = {name: _first_origin(name, file.path) for name, file in sources.files.items()}
    for name in before.keys() - contents.keys():  # earlier weights may need a module that is no longer named
        if earlier and not _is_displaced(name, contents):
            contents[name] = before[name]
            origins[name] = earlier.origin(name)
    repositories, diffs = _git_state(sources)
    record = {"origins": dict(sorted(origins.items())), "script": sources.script, "repositories": repositories}
    path = run / _FOLDER / str(int(earlier.path.name) + 1 if earlier else 1)
    _write_whole(path, contents | diffs | {_RECORD: f"{files.to_json(record, indent=2)}\n".encode()})
    if earlier:
        names = [name if name in before else f"{name} (new)" for name in differing]
        terminal.warn(
            f"The code has changed: {listing(names, most=20)}. The run goes on with the new code, and keeps it in "
            f"{_FOLDER}/{path.name}; the earlier code stays in {_FOLDER}/{earlier.path.name}."
        )


def _first_origin(name: str, path: Path) -> Path | None:
    copy = Copy.around(path)
    return copy.origin(name) if copy else path


def _is_displaced(name: str, contents: Mapping[str, bytes]) -> bool:
    """Whether a module has taken the place of a package around this file, and would be hidden by it."""
    return any(f"{folder}.py" in contents for folder in Path(name).parents)


def _git_state(sources: Sources) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """A record of each repository, and the diffs by file name."""
    records = []
    diffs: dict[str, bytes] = {}
    live = [file.path for file in sources.files.values() if not Copy.around(file.path)]
    for repository in uncommitted.repositories_of(live):
        diff = repository.diff()
        name = None
        if diff is None:
            terminal.warn(f"The uncommitted changes in {repository.root} are not kept: git could not list them.")
        else:
            name = f"uncommitted-{len(diffs) + 1}.diff" if diffs else "uncommitted.diff"
            diffs[name] = diff
        records.append({"root": repository.root, "commit": repository.commit, "diff": name})
    return records, diffs


def _write_whole(path: Path, contents: Mapping[str, bytes]) -> None:
    """The folder gets its name last, so a kill leaves all of it or none."""
    for leftover in path.parent.glob(f".*{files.PARTIAL}"):
        shutil.rmtree(leftover, ignore_errors=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:16]}{files.PARTIAL}")
    with files.writing(path):
        for name, content in contents.items():
            files.make_folder((temporary / name).parent)
            (temporary / name).write_bytes(content)
        for folder, _, names in os.walk(temporary):
            for name in (*names, "."):
                files.sync(Path(folder, name))
        temporary.rename(path)
        files.sync(path.parent)
