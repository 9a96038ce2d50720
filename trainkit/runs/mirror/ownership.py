"""Whose a mirror is: the ledger in the mirror, and the badge in a folder."""

import json
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError
from trainkit.runs.mirror import layout
from trainkit.runs.mirror.store import Store

LEDGER = "mirror.json"
BADGE = ".mirror.json"


class Taken(UsageError):
    """The mirror is not this folder's to write."""


@dataclass
class Ledger:
    run: str
    writer: str
    """The folder that copies itself here."""
    digests: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that is known to have arrived."""
    needs: dict[str, list[str]] = field(default_factory=dict)
    """For each checkpoint, the other files that it needs."""

    @staticmethod
    def of(store: Store) -> "Ledger | None":
        with suppress(TypeError, ValueError, KeyError):
            stored = json.loads(store.read(LEDGER) or "")
            return Ledger(str(stored["run"]), str(stored["writer"]), dict(stored["digests"]), dict(stored["needs"]))
        return None

    def write(self, store: Store) -> None:
        store.write(LEDGER, files.to_json(asdict(self), indent=1).encode())


@dataclass(frozen=True)
class Badge:
    run: str
    """The same in every folder that was restored from the run's mirror."""
    folder: str
    path: str
    restored_from: str | None = None
    """The mirror's writer at that time."""

    @staticmethod
    def new(folder: Path, run: str | None = None) -> "Badge":
        return Badge(run or uuid.uuid4().hex, uuid.uuid4().hex, str(folder.resolve()))

    @staticmethod
    def of(folder: Path) -> "Badge | None":
        """None for a copy of a folder that is still there: it branches off, and is another run."""
        badge = Badge._stored_in(folder)
        if badge is None or Path(badge.path) == folder.resolve():
            return badge
        original = Badge._stored_in(Path(badge.path))
        if original == badge:
            return None
        return Badge(badge.run, badge.folder, str(folder.resolve()), badge.restored_from)

    @staticmethod
    def _stored_in(folder: Path) -> "Badge | None":
        with suppress(KeyError):
            stored = files.read_json(folder / BADGE)
            return Badge(str(stored["run"]), str(stored["folder"]), str(stored["path"]), stored["restored_from"])
        return None

    def write(self, folder: Path) -> None:
        if self != Badge._stored_in(folder):
            files.write_json(folder / BADGE, asdict(self))

    def follows(self, ledger: Ledger) -> bool:
        """Whether no other folder has continued the run since this one last dealt with the mirror."""
        return ledger.writer in (self.folder, self.restored_from)


@dataclass(frozen=True)
class Contents:
    """A look at a mirror."""

    names: frozenset[str]
    """Without the ledger, and without a sweep's trials, which are mirrors of their own."""
    trials: frozenset[str]
    ledger: Ledger | None

    @staticmethod
    def of(store: Store, is_sweep: bool = False) -> "Contents":
        ledger = Ledger.of(store)
        names = store.listing().keys() - {LEDGER}
        in_trials = {name for name in names if is_in_a_trial(name)} if is_sweep or "sweep.json" in names else set()
        return Contents(frozenset(names - in_trials), frozenset(name.split("/")[0] for name in in_trials), ledger)

    @property
    def is_sweep(self) -> bool:
        return "sweep.json" in self.names

    @property
    def step(self) -> int:
        return layout.newest_step(self.names)

    @property
    def is_vacant(self) -> bool:
        """A run that was killed in its first upload has left nothing worth keeping."""
        false_start = {layout.SUMMARY} if self.ledger else set()
        return all(name.endswith(files.PARTIAL) for name in self.names - false_start)

    def refuse_unless_of(self, badge: Badge | None, url: str) -> None:
        if self.is_vacant:
            return
        if self.ledger is None:
            raise Taken(f"run.mirror: {url} holds files that are not a mirror. Name a new or empty place.")
        if badge is None or badge.run != self.ledger.run:
            raise Taken(
                f"run.mirror: {url} is the mirror of another run, and is left as it is. "
                f"Continue that run with `trainkit resume {url}`; or name another place, or set run.mirror=null."
            )


def is_in_a_trial(name: str) -> bool:
    return name[0].isdecimal() and "/" in name
