"""Local copies of shards, in a folder of limited size that all processes of a machine share.

Processes agree through file locks alone, so a killed one leaves nothing that others must wait for.
"""

import fcntl
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from trainkit.foundations import files, pulse
from trainkit.foundations.errors import UsageError

T = TypeVar("T")
_SHARE_OF_FREE_DISK = 0.5
_POLL_SECONDS = 0.02
_SCRATCH = ".scratch"


@dataclass(frozen=True)
class Copy:
    key: str
    """Has no dot."""
    size: int
    """In bytes; an estimate until the shard is indexed."""
    write: Callable[[Path], object]


class Cache:
    def __init__(self, folder: Path, byte_limit: float) -> None:
        self.folder = folder
        with files.writing(folder):
            (folder / "locks").mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free + sum(map(_size_of, self._files()))
        self.room = min(byte_limit, _SHARE_OF_FREE_DISK * free)

    def open(self, copy: Copy) -> IO[bytes]:
        """Fetches it if need be. An open file outlives its eviction."""
        with suppress(FileNotFoundError):
            return self._path(copy.key).open("rb")
        with self.pinned(copy):
            while not self.fetch(copy):
                pulse.tick()
                time.sleep(_POLL_SECONDS)
            return self._path(copy.key).open("rb")

    def make_anew(self, key: str, size: int, write: Callable[[Path], T]) -> T:
        """Writes a copy in this process, and returns what writing it has shown."""
        results: list[T] = []
        copy = Copy(key, size, lambda path: results.append(write(path)))
        while not results:
            self.discard(copy)
            self.open(copy).close()
        return results[0]

    def has(self, copy: Copy) -> bool:
        return self._path(copy.key).exists()

    def fetch(self, copy: Copy) -> bool:
        """False if another process or thread is doing so."""
        path = self._path(copy.key)
        with self._lock(f"{copy.key}.fetch", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_mine:
            if is_mine and not path.exists():
                with files.writing(path):
                    self._write(copy, path)
            return is_mine or path.exists()

    @contextmanager
    def pinned(self, copy: Copy) -> Iterator[None]:
        """No process evicts it meanwhile. It need not be there yet."""
        with self._lock(f"{copy.key}.pin", fcntl.LOCK_SH):
            try:
                yield
            finally:
                with suppress(OSError):
                    os.utime(self._path(copy.key))  # copies are evicted by the time of their last use

    def discard(self, copy: Copy) -> None:
        self._path(copy.key).unlink(missing_ok=True)

    def trim(self) -> None:
        with self._lock("room", fcntl.LOCK_EX):
            self._evict()

    def _write(self, copy: Copy, path: Path) -> None:
        partial = self.folder / f"{copy.key}.{copy.size}{files.PARTIAL}"  # the name reserves the room
        try:
            with self._lock("room", fcntl.LOCK_EX):
                partial.touch()
                self._evict()
            copy.write(partial)
            files.sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        self.trim()

    def _evict(self) -> None:
        """Down to the limit, as far as copies are not in use."""
        whole, unfinished = [], defaultdict(list)
        for path in self._files():
            with suppress(FileNotFoundError):
                if path.suffix == ".shard":
                    whole.append((path.stat().st_mtime_ns, path))
                else:
                    unfinished[path.name.partition(".")[0]].append(path)
        taken = sum(_size_of(path) for _, path in whole)
        for key, paths in unfinished.items():
            with self._lock(f"{key}.fetch", fcntl.LOCK_EX | fcntl.LOCK_NB) as was_killed:
                for path in paths:
                    if was_killed:
                        path.unlink(missing_ok=True)
                    elif path.suffix == files.PARTIAL:
                        taken += int(path.name.split(".")[1])
        for _, path in sorted(whole):
            if taken <= self.room:
                break
            with self._lock(f"{path.stem}.pin", fcntl.LOCK_EX | fcntl.LOCK_NB) as is_unused:
                if is_unused:
                    taken -= _size_of(path)
                    path.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.shard"

    def _files(self) -> list[Path]:
        return [path for path in self.folder.glob("*") if path.suffix in (".shard", _SCRATCH, files.PARTIAL)]

    @contextmanager
    def _lock(self, name: str, mode: int) -> Iterator[bool]:
        """Yields whether it was got. Unlike `files.try_lock`, it can be shared, and tells threads apart."""
        path = self.folder / "locks" / name
        with ExitStack() as stack:
            with files.writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)  # the cache may be deleted at any time
                handle = stack.enter_context(path.open("a+b"))
            try:
                fcntl.flock(handle, mode)
            except BlockingIOError:
                is_held = False
            except OSError:
                raise UsageError(f"{self.folder} has no file locks. Set data.cache_dir to a local disk.") from None
            else:
                is_held = True
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # closing would leave it to forked workers
            yield is_held


def scratch_beside(path: Path) -> Path:
    """A name for a file that writing `path` needs for a while. If a kill leaves it, the cache removes it."""
    return path.with_name(path.name + _SCRATCH)


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
