"""Whose a mirror is: the remote manifest in the mirror, and the run ID in a folder."""

import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError
from trainkit.runs.mirror import layout
from trainkit.runs.mirror.store import Entry, Store

MANIFEST_FILE = "mirror.json"
RUN_ID_FILE = ".mirror.json"
DAMAGED = "damaged"
"""In the place of a digest, until the file has been sent again."""


class Taken(UsageError):
    """The mirror is not this folder's to write."""


@dataclass
class RemoteManifest:
    run: str
    writer: str
    """The folder that copies itself here."""
    digests: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that is known to have arrived."""
    needs: dict[str, list[str]] = field(default_factory=dict)
    """For each checkpoint, the other files that it needs."""
    stamps: dict[str, str] = field(default_factory=dict)
    """The store's stamp of each file when it was last known to be whole."""

    @staticmethod
    def of(store: Store) -> "RemoteManifest | None":
        with suppress(TypeError, ValueError, KeyError):
            stored = json.loads(store.read(MANIFEST_FILE) or "")
            tables = dict(stored["digests"]), dict(stored["needs"]), dict(stored.get("stamps", {}))
            return RemoteManifest(str(stored["run"]), str(stored["writer"]), *tables)
        return None

    def expected(self, name: str) -> str:
        """What the file's digest starts with. Empty while it is being replaced."""
        return self.digests.get(name) or layout.digest_in(name) or ""

    def write(self, store: Store) -> None:
        store.write(MANIFEST_FILE, files.to_json(asdict(self), indent=1).encode())


@dataclass(frozen=True)
class RunId:
    run: str
    """The same in every folder that was restored from the run's mirror."""
    folder: str
    path: str
    restored_from: str | None = None
    """The mirror's writer at that time."""
    damaged: list[str] = field(default_factory=list)
    """The mirror's files that were damaged then."""

    @staticmethod
    def new(folder: Path, run: str | None = None) -> "RunId":
        return RunId(run or uuid.uuid4().hex, uuid.uuid4().hex, str(folder.resolve()))

    @staticmethod
    def of(folder: Path) -> "RunId | None":
        """None for a copy of a folder that is still there: it branches off, and is another run."""
        run_id = RunId._stored_in(folder)
        if run_id is None or Path(run_id.path) == folder.resolve():
            return run_id
        original = RunId._stored_in(Path(run_id.path))
        if original == run_id:
            return None
        return replace(run_id, path=str(folder.resolve()))

    @staticmethod
    def _stored_in(folder: Path) -> "RunId | None":
        with suppress(KeyError):
            stored = files.read_json(folder / RUN_ID_FILE)
            run, own, path = (str(stored[key]) for key in ("run", "folder", "path"))
            return RunId(run, own, path, stored["restored_from"], stored.get("damaged", []))
        return None

    def write(self, folder: Path) -> None:
        if self != RunId._stored_in(folder):
            files.write_json(folder / RUN_ID_FILE, asdict(self))

    def follows(self, manifest: RemoteManifest) -> bool:
        """Whether no other folder has continued the run since this one last dealt with the mirror."""
        return manifest.writer in (self.folder, self.restored_from)


@dataclass(frozen=True)
class Contents:
    """A look at a mirror."""

    names: frozenset[str]
    """Without the remote manifest, and without a sweep's trials, which are mirrors of their own."""
    trials: frozenset[str]
    manifest: RemoteManifest | None
    entries: Mapping[str, Entry]

    @staticmethod
    def of(store: Store, is_sweep: bool = False) -> "Contents":
        manifest = RemoteManifest.of(store)
        entries = store.listing()
        names = entries.keys() - {MANIFEST_FILE}
        in_trials = {name for name in names if is_in_a_trial(name)} if is_sweep or "sweep.json" in names else set()
        trials = frozenset(name.split("/")[0] for name in in_trials)
        return Contents(frozenset(names - in_trials), trials, manifest, entries)

    @property
    def is_sweep(self) -> bool:
        return "sweep.json" in self.names

    @property
    def step(self) -> int:
        return layout.newest_step(self.names)

    @property
    def is_vacant(self) -> bool:
        """A run that was killed in its first upload has left nothing worth keeping."""
        false_start = {layout.SUMMARY} if self.manifest else set()
        return all(name.endswith(files.PARTIAL) for name in self.names - false_start)

    def refuse_unless_of(self, run_id: RunId | None, url: str) -> None:
        if self.is_vacant:
            return
        if self.manifest is None:
            raise Taken(f"run.mirror: {url} holds files that are not a mirror. Name a new or empty place.")
        if run_id is None or run_id.run != self.manifest.run:
            raise Taken(
                f"run.mirror: {url} is the mirror of another run, and is left as it is. "
                f"Continue that run with `trainkit resume {url}`; or name another place, or set run.mirror=null."
            )


def is_in_a_trial(name: str) -> bool:
    return name[0].isdecimal() and "/" in name
