"""The shards of one set of files, which any number of processes decode together.

A process locks one shard, decodes it, and takes the next that is free. So ranks, nodes and sweep trials share the
work just where they share the folder, none can deadlock, and a kill costs only the shards that were under way.
"""

import hashlib
import math
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trainkit.data.files import shard as shard_files
from trainkit.data.files.node import Node
from trainkit.data.files.shard import Shard
from trainkit.data.image.scan import progress_bar, scan
from trainkit.data.image.store import ImageFiles, Scan
from trainkit.foundations.errors import UsageError
from trainkit.foundations.files import PARTIAL, try_lock

_MOST_SHARDS = 64  # each holds a file descriptor, of which macOS allows 256
_FEWEST_FILES_IN_A_SHARD = 64
_SAMPLES_FOR_ESTIMATE = 32
_SHARE_OF_FREE_DISK = 0.5
_POLL_SECONDS = 0.1


def spans_of(count: int) -> list[range]:
    """The files of each shard."""
    length = max(_FEWEST_FILES_IN_A_SHARD, math.ceil(count / _MOST_SHARDS))
    return [range(start, min(start + length, count)) for start in range(0, count, length)]


def shard_name(files: ImageFiles, state: str) -> str:
    return hashlib.sha256(ascii((state, files.preprocessing.pixel_range)).encode()).hexdigest()[:20]


@dataclass
class Shelf:
    home: Path
    files: ImageFiles
    states: Sequence[str]
    """For each shard, a digest of its files' names, sizes and times."""
    in_use: Collection[str]
    """The names of all shards that are not stale, such as those for another node's copy of the files."""
    byte_limit: float
    node: Node

    def __post_init__(self) -> None:
        self._spans = spans_of(len(self.files.images))
        self._paths = [self.home / shard_name(self.files, state) / "pixels.bin" for state in self.states]
        self._shards: dict[int, Shard] = {}
        self.met_damage = False

    def is_scanned(self) -> bool:
        """Decodes nothing."""
        return not self._missing(needs_pixels=False)

    def scan(self) -> Scan:
        """Decodes the files that no process has decoded yet, and keeps their pixels if the set seems to fit."""
        self._complete(needs_pixels=False)
        return Scan.joined([shard.scan for shard in self._in_order()])

    def shards_with_pixels(self, size: int) -> list[Shard]:
        """All shards, or none if the `size` bytes of their pixels do not fit."""
        if 0 < size <= self.byte_limit:
            if self._missing(needs_pixels=True) and size <= self._room():
                self._complete(needs_pixels=True)
            if not self._missing(needs_pixels=True):
                return self._in_order()
        if any(shard.is_new and shard.pixels.size for shard in self._shards.values()):  # others' limits may be higher
            self.drop_pixels()
        return []

    def drop_pixels(self) -> None:
        """Gives back their space, and keeps the scans."""
        for number in [number for number, shard in self._shards.items() if shard.pixels.size]:
            del self._shards[number]  # another rank may have been first
            if self._finds(number, needs_pixels=False) and self._shards[number].pixels.size:
                with suppress(OSError):  # they only take room
                    self._shards[number] = shard_files.write_without_pixels(
                        self._paths[number], self._shards[number].scan
                    )

    def _missing(self, needs_pixels: bool) -> list[int]:
        return [number for number in range(len(self._spans)) if not self._finds(number, needs_pixels)]

    def _complete(self, needs_pixels: bool) -> None:
        missing = self._missing(needs_pixels)
        if not missing:
            return
        self._clear_stale()
        keeps_pixels = needs_pixels or (self.byte_limit > 0 and self._estimate() <= self._room())
        # Ranks start far apart, so that they share the work on a file system without locks too.
        start = len(missing) * self.node.group.rank // self.node.group.size
        missing = missing[start:] + missing[:start]
        with progress_bar(sum(len(self._spans[number]) for number in missing)) as advance:
            while missing:
                own = next((n for n in missing if self._decodes(n, needs_pixels, keeps_pixels, advance)), None)
                of_others = [number for number in missing if number != own and self._finds(number, needs_pixels)]
                advance(sum(len(self._spans[number]) for number in of_others))
                missing = [number for number in missing if number != own and number not in of_others]
                if missing and own is None:
                    time.sleep(_POLL_SECONDS)

    def _decodes(self, number: int, needs_pixels: bool, keeps_pixels: bool, advance: Callable[[int], None]) -> bool:
        """False if another process is decoding the shard, or has done so."""
        path = self._paths[number]
        path.parent.mkdir(exist_ok=True)
        lock = try_lock(path.with_suffix(".lock"))
        if lock is None:
            return False
        with lock:
            # Listing the folder also makes an NFS client forget that the shard was absent.
            for left_by_a_kill in path.parent.glob(f"*{PARTIAL}"):
                left_by_a_kill.unlink(missing_ok=True)
            if self._finds(number, needs_pixels):
                return False
            room = self._room() - self._bytes_taken() if keeps_pixels else 0
            if needs_pixels:  # their exact size is known, and fits
                room = math.inf
            threads = math.ceil(self.node.cores)
            decode = partial(scan, self.files, self._spans[number], threads=threads, advance=advance)
            self._shards[number] = shard_files.write(path, decode, room)
            return True

    def _finds(self, number: int, needs_pixels: bool) -> bool:
        """Whether the shard is at hand, or can be read."""

        def will_do(shard: Shard | None) -> bool:
            return shard is not None and (not needs_pixels or self._has_pixels(shard))

        if not will_do(self._shards.get(number)):
            try:
                self._shards[number] = shard_files.read(self._paths[number])
            except FileNotFoundError:
                pass
            except shard_files.Damaged:
                self.met_damage = True
        return will_do(self._shards.get(number))

    def _has_pixels(self, shard: Shard) -> bool:
        return shard.pixels.size == int(shard.scan.sizes(self.files.preprocessing.channels).sum())

    def _in_order(self) -> list[Shard]:
        return [self._shards[number] for number in range(len(self._spans))]

    def _clear_stale(self) -> None:
        """Shards for earlier states of the files. A run that has mapped one keeps it."""
        self.home.mkdir(parents=True, exist_ok=True)
        for path in self.home.iterdir():
            if path.name not in self.in_use:
                shutil.rmtree(path, ignore_errors=True)  # it only takes room

    def _room(self) -> float:
        """For the whole set. What it has already taken counts as free, so the answer holds while it is written."""
        free = shutil.disk_usage(self.home).free + self._bytes_taken()
        return min(self.byte_limit, _SHARE_OF_FREE_DISK * free)

    def _bytes_taken(self) -> int:
        total = 0
        for path in (path for shard in self._paths for path in shard.parent.glob("*")):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def _estimate(self) -> float:
        count = len(self.files.images)
        sizes = []
        for index in range(0, count, 1 + count // _SAMPLES_FOR_ESTIMATE):
            with suppress(UsageError):
                decoded = self.files.decode(index)
                sizes.append(decoded.image.size + (decoded.mask.codes.size if decoded.mask else 0))
        return 0.8 * count * sum(sizes) / max(len(sizes), 1)  # low, since the real sizes have the last word
