"""One folder of limited size for all that can be made again: pixels, tokens, features, shards and their indexes.

An entry is a file that is whole or absent, and never changes. Processes agree through file locks alone, so a killed
one leaves nothing that others must wait for.
"""

import fcntl
import hashlib
import mmap
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from trainkit.data.old_caches import remove_old_caches
from trainkit.foundations import files, paths, pulse, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group

T = TypeVar("T")
Files = dict[str, os.stat_result]
"""Those of one key, by ending."""
DEFAULT_LIMIT_GB = 32.0
_SHARE_OF_FREE_DISK = 0.5
_SHARE_BETWEEN_TRIMS = 0.001  # listing the folder for each of many small entries would take quadratic time
_POLL_SECONDS = 0.02
_ABANDONED_SECONDS = 3600
_ROOM = "trainkit-room.lock"
_OWN_FILE = re.compile(r"([a-z]+-[\w-]*[0-9a-f]{24})\.(entry|crc|lock|pin|\d+\.\w+\.partial.*)")
"""No other file is ever counted or removed."""


def key_for(prefix: str, *facts: object) -> str:
    """`prefix` is a lower-case word, or another key. `facts` are all that the content depends on."""
    return f"{prefix}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]}"


@dataclass(frozen=True)
class Entry:
    key: str
    """From `key_for`."""
    size: int
    """An estimate in bytes, for which room is made beforehand."""
    write: Callable[[Path], object]


def scratch_beside(path: Path, name: str = "scratch") -> Path:
    """For a file that writing `path` needs for a while. If a kill leaves it, the cache removes it."""
    return path.with_name(f"{path.name}.{name}")


def open_cache(cache_dir: str | None, limit_gb: float, group: Group | None = None) -> "Cache":
    """From `data.cache_dir` and `data.cache_limit_gb`. Collective for `group`, so that any rank's failure is shown."""
    home = Path(cache_dir).expanduser() if cache_dir else paths.cache_folder()
    warning = None
    try:
        remove_old_caches(home)
        cache = Cache(home / "entries", limit_gb * 1e9)
    except OSError as error:
        problem = f"Cannot keep a cache in {home} ({(error.__cause__ or error).args[-1]})"
        spare = Path(tempfile.gettempdir(), f"trainkit-cache-{os.getuid()}")
        with files.writing(spare):
            spare.mkdir(0o700, exist_ok=True)
        if spare.lstat().st_uid != os.getuid():
            raise UsageError(f"{problem}. Set data.cache_dir.") from None
        cache = Cache(spare, limit_gb * 1e9)
        warning = f"{problem}, so it is in {spare}. data.cache_dir names another place."
    for line in set(filter(None, group.gather(warning) if group else [warning])):
        terminal.warn(line)
    return cache


class Mapped:
    """An entry's bytes, which no process evicts while they are mapped."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self.path = path
        self.stamp = _stamp(file, path)
        """Tells this file from any other that has had its name."""
        self._array: NDArray[np.uint8] | None = _map(file)

    @property
    def array(self) -> NDArray[np.uint8]:
        if self._array is None:
            raise UsageError(f"The cache in {self.path.parent} was removed. Run the command again.")
        return self._array

    @property
    def is_lost(self) -> bool:
        """True in a spawned worker, if the file was deleted before it started."""
        return self._array is None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_array": None}  # a spawned worker maps the file again, rather than copy it

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with suppress(OSError), self.path.open("rb") as file:
            if _stamp(file, self.path) == self.stamp:
                self._array = _map(file)


class Pin:
    """A locked file that lists keys. It holds until it is closed or collected, or the process dies."""

    def __init__(self, folder: Path, keys: list[str]) -> None:
        self._keys = keys
        self._path = folder / f"pin-{uuid.uuid4().hex}.pin"
        self._path.write_text(" ".join(keys) + "\n")
        with self._path.open("rb") as file:
            self._map: object = _map(file)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_map": None}

    def close(self) -> None:
        for key in self._keys:
            _touch(self._path.with_name(f"{key}.entry"))
        self._path.unlink(missing_ok=True)
        self._map = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.close()


class Cache:
    def __init__(self, folder: Path, byte_limit: float) -> None:
        self.folder = folder.absolute()
        self._met_damage = False
        self._allowance = 0.0
        with self._lock(_ROOM):
            free = shutil.disk_usage(folder).free + sum(_taken(found) for found in self._files().values())
        self.room = min(byte_limit, _SHARE_OF_FREE_DISK * free)
        self.trim()

    def open(self, entry: Entry) -> IO[bytes]:
        """Makes it if need be. The reader verifies the parts that it takes. An open file outlives its eviction."""
        path = self._path(entry.key)
        _touch(path)
        with suppress(FileNotFoundError):
            return path.open("rb")
        with self.pinned(entry):
            while True:
                with suppress(FileNotFoundError):
                    return path.open("rb")
                if not self.fetch(entry):
                    _pause()

    def mapped(self, entry: Entry, verified: Collection[object] = ()) -> Mapped:
        """Makes it if it is absent or damaged. `verified` has the stamps of files that need no check."""
        for _ in range(3):
            with self.open(entry) as file:
                if found := self._if_sound(file, entry.key, verified):
                    return found
        raise files.WriteFailed(f"Files in {self.folder} do not read as they were written. Set data.cache_dir.")

    def find(self, key: str) -> Mapped | None:
        """None if it is absent or damaged. This does not count as a use."""
        with suppress(FileNotFoundError), self._path(key).open("rb") as file:
            return self._if_sound(file, key)
        return None

    def make_anew(self, key: str, size: int, write: Callable[[Path], T]) -> T:
        """Writes an entry in this process, and returns what `write` does."""
        results: list[T] = []
        entry = Entry(key, size, lambda path: results.append(write(path)))
        while not results:
            self.discard(key)
            self.open(entry).close()
        return results[0]

    def fetch(self, entry: Entry) -> bool:
        """Makes it if need be. False if another process or thread is doing so."""
        if self.has(entry.key):
            return True
        with self._lock(f"{entry.key}.lock", waits=False) as is_mine:
            if is_mine and not self.has(entry.key):
                with files.writing(self._path(entry.key)):
                    self._write(entry)
            return is_mine

    def as_completed(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Makes those that no other process is making, so processes that want the same entries share the work."""
        waiting = deque(entries)
        while waiting:
            entry = waiting.popleft()
            with self.pinned(entry):
                if self.fetch(entry):
                    yield entry
                else:
                    waiting.append(entry)
                    _pause()

    def pinned(self, *entries: Entry) -> Pin:
        """No process evicts them meanwhile. They need not be there yet."""
        with self._lock(_ROOM), files.writing(self.folder):
            return Pin(self.folder, [entry.key for entry in entries])

    def room_for(self, keys: Collection[str]) -> float:
        """What live runs leave of the limit, apart from those entries."""
        with self._lock(_ROOM):
            listed = self._files()
            pinned = self._pinned_keys(listed)
            others = [key for key in listed if key not in keys and (key in pinned or _is_mapped(self._path(key)))]
            return self.room - sum(_taken(listed[key]) for key in others)

    def report(self, group: Group, failure: OSError | None) -> None:
        """Shows what any rank has met, since only the first one prints. Collective."""
        met = group.gather((self._met_damage, failure and str(failure)))
        if any(is_damaged for is_damaged, _ in met):
            self._note_damage()
        for reason in {reason for _, reason in met if reason}:
            terminal.warn(f"Going on without the cache. {reason}")

    def has(self, key: str) -> bool:
        return self._path(key).exists()

    def size_of(self, key: str) -> int:
        with suppress(FileNotFoundError):
            return self._path(key).stat().st_size
        return 0

    def keys(self, prefix: str) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"{prefix}-*.entry"))

    def touch(self, key: str) -> None:
        """Counts as a use."""
        _touch(self._path(key))

    def discard(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def trim(self) -> None:
        """Evicts the least recently used entries down to the limit, as far as they are not in use."""
        with self._lock(_ROOM):
            listed = self._files()
            pinned = self._pinned_keys(listed)
            for key in [key for key, found in listed.items() if found.keys() != {"entry", "crc"}]:
                if not key.startswith("pin-"):
                    self._clear_leftovers(key, listed[key])
            excess = sum(map(_taken, listed.values())) - self.room
            for _, key in sorted(
                (found["entry"].st_mtime_ns, key) for key, found in listed.items() if "entry" in found
            ):
                if excess <= 0:
                    break
                if key not in pinned and self.evict(key):
                    excess -= _taken(listed[key])
                else:
                    self.touch(key)
            self._allowance = min(-excess, _SHARE_BETWEEN_TRIMS * self.room)

    def evict(self, key: str) -> bool:
        """False if a process has mapped it."""
        if _is_mapped(self._path(key)):
            return False
        self._path(key).with_suffix(".crc").unlink(missing_ok=True)
        self.discard(key)
        return True

    def _write(self, entry: Entry) -> None:
        path = self._path(entry.key)
        partial = path.with_suffix(f".{entry.size}.{_host()}{files.PARTIAL}")  # the name reserves the room
        try:
            partial.write_bytes(b"")
            self._spend(entry.size)
            entry.write(partial)
            with partial.open("rb") as file:
                path.with_suffix(".crc").write_bytes(checksum := _checksum(file))
                size = file.tell() + len(checksum)
            files.sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        self._spend(max(size - entry.size, 0))

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            self.trim()

    def _if_sound(self, file: IO[bytes], key: str, verified: Collection[object] = ()) -> Mapped | None:
        found = Mapped(file, self._path(key))
        if found.stamp in verified or found.stamp[-1] == _checksum(file):
            return found
        if _is_at(file, found.path):  # or else another process has already dealt with it
            self.discard(key)
            self._note_damage()
        return None

    def _note_damage(self) -> None:
        if not self._met_damage:
            terminal.say(f"The cache in {self.folder} is damaged, so part of it is built again.")
        self._met_damage = True

    def _pinned_keys(self, listed: dict[str, Files]) -> set[str]:
        """Takes the pins of dead processes off the disk and the list."""
        keys = set()
        for name in [name for name, found in listed.items() if "pin" in found]:
            path = self.folder / f"{name}.pin"
            with suppress(FileNotFoundError):
                if _is_mapped(path):
                    keys.update(path.read_text().split())
                else:
                    del listed[name]
                    path.unlink()
        return keys

    def _clear_leftovers(self, key: str, found: Files) -> None:
        """What a kill or `discard` has left of an entry that no process is writing."""
        with self._lock(f"{key}.lock", waits=False) as is_idle:
            kept = {"lock", "entry", "crc"} if self.has(key) else {"lock", "entry"}
            for ending in found.keys() - kept if is_idle else ():
                # Some shared file systems show a lock only on its own machine.
                is_elsewhere = files.PARTIAL in ending and _host() not in ending
                if not is_elsewhere or found[ending].st_mtime < time.time() - _ABANDONED_SECONDS:
                    (self.folder / f"{key}.{ending}").unlink(missing_ok=True)
                    del found[ending]

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.entry"

    def _files(self) -> dict[str, Files]:
        listed: dict[str, Files] = defaultdict(dict)
        for file in list(os.scandir(self.folder)):
            if match := _OWN_FILE.fullmatch(file.name):
                with suppress(FileNotFoundError):
                    listed[match[1]][match[2]] = file.stat()
        return listed

    @contextmanager
    def _lock(self, name: str, waits: bool = True) -> Iterator[bool]:
        """Yields whether it was got. Unlike `files.try_lock`, it tells threads apart and leaves no file."""
        path = self.folder / name
        with ExitStack() as stack:
            with files.writing(path), suppress(BlockingIOError):
                while True:
                    self.folder.mkdir(parents=True, exist_ok=True)  # the cache may be deleted at any time
                    handle = stack.enter_context(path.open("a+b"))
                    is_held = False
                    fcntl.flock(handle, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
                    stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # closing would leave it to forked workers
                    if is_held := _is_at(handle, path):
                        stack.callback(path.unlink, missing_ok=True)
                        break
                    stack.close()
            yield is_held


def _taken(found: Files) -> int:
    """By the files of one key. An unfinished one counts as the size in its name, at least."""
    return sum(
        max(status.st_size, int(ending.partition(".")[0]) if ending.endswith(files.PARTIAL) else 0)
        for ending, status in found.items()
    )


def _map(file: IO[bytes]) -> NDArray[np.uint8]:
    fcntl.flock(file, fcntl.LOCK_SH)  # the map has a copy of the descriptor, and so keeps the lock
    size = os.fstat(file.fileno()).st_size
    return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b"", np.uint8)


def _is_mapped(path: Path) -> bool:
    try:
        with suppress(FileNotFoundError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except (BlockingIOError, PermissionError):  # another user's may be
        return True
    return False


def _checksum(file: IO[bytes]) -> bytes:
    """Not through the map, whose pages would count as this process's memory."""
    checksum = 0
    while chunk := file.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    pulse.tick()
    return b"%08x" % checksum


def _stamp(file: IO[bytes], path: Path) -> tuple[int, int, int, bytes]:
    found, checksum = os.fstat(file.fileno()), b""
    with suppress(FileNotFoundError):
        checksum = path.with_suffix(".crc").read_bytes()
    return found.st_dev, found.st_ino, found.st_size, checksum


def _is_at(file: IO[bytes], path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)  # entries are evicted by this time


def _pause() -> None:
    pulse.tick()
    time.sleep(_POLL_SECONDS)
