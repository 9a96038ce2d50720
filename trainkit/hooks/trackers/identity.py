"""The key by which a tracker knows a run or a sweep. It is on disk before any tracker hears of it."""

import re
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.foundations import files

TRACKING_FOLDER = "tracking"
_KEY = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Identity:
    folder: Path
    key: str
    created: float
    """In seconds since 1970."""

    @staticmethod
    def of(folder: Path, tracker: str) -> "Identity":
        """A folder that was moved keeps its key. A copy gets its own, or two runs would write to one."""
        stored = _stored(folder, tracker)
        if not stored:
            return Identity.renewed(folder, tracker)
        identity = Identity(folder, stored["key"], stored["created"])
        earlier = Path(stored["folder"])
        if _stored(earlier, tracker).get("key") != identity.key:
            identity._store(tracker)
        elif not earlier.samefile(folder):
            return Identity.renewed(folder, tracker)
        return identity

    @staticmethod
    def renewed(folder: Path, tracker: str) -> "Identity":
        identity = Identity(folder, uuid.uuid4().hex, time.time())
        identity._store(tracker)
        return identity

    def _store(self, tracker: str) -> None:
        record = {"key": self.key, "created": self.created, "folder": str(self.folder.resolve())}
        files.write_json(_file(self.folder, tracker), record)


def lock_file(folder: Path, purpose: str) -> Path:
    return folder / TRACKING_FOLDER / f".{purpose}.lock"


def _file(folder: Path, tracker: str) -> Path:
    return folder / TRACKING_FOLDER / f"{tracker}.json"


def _stored(folder: Path, tracker: str) -> dict[str, Any]:
    """Empty if it is absent or damaged."""
    record = files.read_json(_file(folder, tracker))
    has_key = _KEY.fullmatch(str(record.get("key")))
    is_whole = has_key and isinstance(record.get("created"), float) and isinstance(record.get("folder"), str)
    return record if is_whole else {}
