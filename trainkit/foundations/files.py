"""Files that are whole or absent, whenever the process dies."""

import errno
import fcntl
import json
import math
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from trainkit.foundations.errors import TrainingError, UsageError

PARTIAL = ".partial"
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # torch does not say why a write failed
_held_folders: list[Path] = []


class WriteFailed(TrainingError, OSError):
    """A full disk, a vanished folder or the like."""


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """For the folder of a live run or sweep. If it vanishes, writes into it fail, here and in forked processes."""
    folder = folder.absolute()
    _held_folders.append(folder)
    try:
        yield
    finally:
        _held_folders.remove(folder)


def make_folder(folder: Path) -> None:
    """With its parents, but never a held one: a stub in its place would pass for the run."""
    _refuse_if_vanished(folder)
    folder.mkdir(parents=True, exist_ok=True)


def _holders_of(path: Path) -> list[Path]:
    """The outermost first."""
    return sorted(folder for folder in _held_folders if path.absolute().is_relative_to(folder))


def _refuse_if_vanished(path: Path) -> None:
    for folder in _holders_of(path):
        if not folder.is_dir():
            raise WriteFailed(f"{folder} was moved or deleted while in use, so nothing more can be saved.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into one short message."""
    try:
        yield
    except WriteFailed:
        raise
    except OSError as error:
        _refuse_if_vanished(path)
        raise WriteFailed(_explanation(path, error)) from error


def _explanation(path: Path, error: OSError) -> str:
    problem = f"Could not save {path}: {error.strerror or error}"
    try:
        free = shutil.disk_usage(path.parent).free
    except OSError:
        return f"{problem} (its folder is missing)."
    if error.errno not in _OUT_OF_ROOM:
        return f"{problem}."
    advice = "Earlier files are whole: make room, and resume." if _holders_of(path) else "Make room, and try again."
    return f"{problem} ({free / 1e6:.0f} MB of the disk are free). {advice}"


@contextmanager
def atomic_path(path: Path, syncs: bool = True) -> Iterator[Path]:
    """Yield a temporary path; on success it takes the place of `path`. `syncs` makes that outlast a power cut."""
    # Short, as the real name may be as long as names get; and random, so that no link can lie in wait there.
    temporary = path.with_name(f".{uuid.uuid4().hex[:16]}{PARTIAL}")
    with writing(path):
        make_folder(path.parent)
        try:
            yield temporary
            if syncs:
                sync(temporary)
            temporary.replace(path)
            if syncs:
                sync(path.parent)
        finally:
            temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN and infinity become null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False, default=str)


def link(source: Path, target: Path) -> None:
    """Give `source` a second name, at no cost where the file system has hard links."""
    with atomic_path(target) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copyfile(source, temporary)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync folders
            raise
    finally:
        os.close(descriptor)


def check_writable(folder: Path, key: str) -> None:
    """`folder` need not exist yet."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"{key}: cannot write to {existing}. Choose another place.")


def clear_partials(folder: Path) -> None:
    for leftover in folder.rglob(f".*{PARTIAL}"):
        with suppress(OSError):  # it only takes room
            leftover.unlink()


def try_lock(path: Path, patience: float = 0) -> IO[str] | None:
    """Lock `path` until the returned file is closed or the process dies; None if another holds it.

    A POSIX record lock is not inherited, so an orphaned loader worker cannot keep it.
    """
    handle = path.open("a+", encoding="utf-8")
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                return handle  # the file system has no locks; go on without
            if time.monotonic() >= deadline:
                handle.close()
                return None
            time.sleep(0.1)
        else:
            return handle


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock, however long another process holds it."""
    with writing(path):
        make_folder(path.parent)
        handle = try_lock(path, patience=math.inf)
    assert handle is not None
    with handle:
        yield


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if the file is absent or holds something else."""
    with suppress(OSError, ValueError, RecursionError):
        value = json.loads(path.read_bytes()) if path.is_file() else None  # a pipe would never end
        if isinstance(value, dict):
            return value
    return {}


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value
