"""Holds the folder's files still while they travel, as the run goes on replacing and deleting them."""

import hashlib
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from trainkit.foundations import files
from trainkit.runs.mirror import layout
from trainkit.runs.mirror.ownership import MANIFEST_FILE, RUN_ID_FILE, is_in_a_trial

OUTBOX = ".outbox"
_NEVER_REWRITTEN = (".pt", ".safetensors", ".npz")
"""These are replaced by renaming, so a hard link keeps their content."""
_Identity = tuple[int, ...]


class Snapshot:
    def __init__(self, folder: Path, place: Path, digests: dict[_Identity, str]) -> None:
        self._folder = folder
        self._place = place
        self._digests = digests
        self._held: dict[str, tuple[Path, _Identity]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def add(self, name: str, unless_digest: str | None = None) -> None:
        """Passes over a file that is absent, or that is known to have this digest."""
        source = self._folder / name
        held = self._place / uuid.uuid4().hex
        with suppress(FileNotFoundError):
            if unless_digest is None or self._digests.get(_identity(source.stat())) != unless_digest:
                self._held[name] = held, _hold(source, held)

    def alias(self, name: str, original: str) -> None:
        self._held[name] = self._held[original]

    def path(self, name: str) -> Path:
        return self._held[name][0]

    def digest(self, name: str) -> str:
        path, identity = self._held[name]
        if identity not in self._digests:
            self._digests[identity] = digest_of(path)
        return self._digests[identity]

    def is_whole(self, name: str) -> bool:
        """By its own checksums, which only tensors have."""
        if start := layout.digest_in(name):
            return self.digest(name).startswith(start)
        if not (name.startswith(("checkpoints/", "weights/")) and name.endswith(".pt")):
            return True
        try:
            with zipfile.ZipFile(self.path(name)) as archive:
                return archive.testzip() is None
        except Exception:  # a damaged file can fail in any layer
            return False


class Outbox:
    """Takes snapshots of one folder, and reads no file twice for its digest."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[_Identity, str] = {}

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        root = self._folder / OUTBOX
        root.mkdir(exist_ok=True)  # without its parents: a folder that is gone must stay gone
        place = root / uuid.uuid4().hex
        place.mkdir()
        try:
            yield Snapshot(self._folder, place, self._digests)
        finally:
            shutil.rmtree(place, ignore_errors=True)
            with suppress(OSError):
                root.rmdir()

    def clear(self) -> None:
        """Of what a killed process has left."""
        shutil.rmtree(self._folder / OUTBOX, ignore_errors=True)


def names_in(folder: Path, is_sweep: bool) -> list[str]:
    """Every file to copy but the checkpoints. Only weights are followed through a link."""
    names = {f"weights/{path.name}" for path in folder.glob("weights/[!.]*.pt")}
    for parent, folders, entries in os.walk(folder):
        start = "" if parent == str(folder) else f"{Path(parent).relative_to(folder).as_posix()}/"
        folders[:] = [name for name in folders if _is_copied(f"{start}{name}/", is_sweep)]
        paths = {f"{start}{name}": Path(parent, name) for name in entries if _is_copied(start + name, is_sweep)}
        names |= {name for name, path in paths.items() if path.is_file() and not path.is_symlink()}
    return sorted(names)


def names_under(folder: Path, subfolder: str) -> list[str]:
    return [f"{subfolder}/{path.name}" for path in (folder / subfolder).glob("[!.]*")]


def has_digest(path: Path, digests: Mapping[str, str], name: str) -> bool:
    return name in digests and path.is_file() and digest_of(path) == digests[name]


def digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def _is_copied(name: str, is_sweep: bool) -> bool:
    is_machinery = name in (MANIFEST_FILE, RUN_ID_FILE, f"{OUTBOX}/", "checkpoints/") or Path(name).name in (
        ".lock",
        "__pycache__",
    )
    return not (is_machinery or name.rstrip("/").endswith(files.PARTIAL) or (is_sweep and is_in_a_trial(name)))


def _hold(source: Path, held: Path) -> _Identity:
    if source.suffix in _NEVER_REWRITTEN:
        with suppress(OSError):  # not every file system has hard links
            os.link(source.resolve(), held)
            return _identity(held.stat())
    with source.open("rb") as original, held.open("wb") as copy:
        identity = _identity(os.fstat(original.fileno()))
        shutil.copyfileobj(original, copy)
    return identity


def _identity(status: os.stat_result) -> _Identity:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
