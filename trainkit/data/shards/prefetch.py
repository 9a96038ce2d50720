"""Keeps the shards in use from being evicted, and fetches the coming ones in the background."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from trainkit.data.cache import Cache, Entry

# A worker that is forked in the middle of a fetch would inherit the locks of its imports and connections, held.
_NO_FORK = threading.Lock()
os.register_at_fork(before=_NO_FORK.acquire, after_in_parent=_NO_FORK.release, after_in_child=_NO_FORK.release)
_SECONDS_FOR_FORKS = 0.05


class Prefetcher:
    """For one pass of one rank. `copies` has those shards that cannot be read where they lie, by number."""

    def __init__(self, cache: Cache, copies: Mapping[int, Entry], window: int, room: float) -> None:
        self._cache = cache
        self._copies = copies
        self._window = window
        self._room = room
        # A rank that lags, or an evaluation, needs room for one more.
        self._room_ahead = room - max((copy.size for copy in copies.values()), default=0)
        self._expected: object = None
        self._wanted: list[Entry] = []
        self._pins = ExitStack()
        self._has_news = threading.Event()
        self._is_closed = False
        if copies:
            threading.Thread(target=self._fetch_wanted, name="shard-prefetch", daemon=True).start()

    def expect(self, in_use: Sequence[int], following: Sequence[int]) -> None:
        if not self._copies or (in_use, following) == self._expected:
            return
        self._expected = in_use, following
        self._wanted = self._fitting(self._copies_of(in_use), self._copies_of(following))
        with self._pins:  # the old ones go only once the new ones hold
            self._pins = ExitStack()
            self._pins.enter_context(self._cache.pinned(*self._wanted))
        self._has_news.set()

    def close(self) -> None:
        self._is_closed = True
        self._wanted = []
        self._has_news.set()
        self._pins.close()
        if self._copies:
            self._cache.trim()

    def _copies_of(self, shards: Sequence[int]) -> list[Entry]:
        return [self._copies[shard] for shard in dict.fromkeys(shards) if shard in self._copies]

    def _fitting(self, in_use: list[Entry], following: list[Entry]) -> list[Entry]:
        """A cache that holds a window keeps all that is in use, which is a little more while the window moves."""
        holds_a_window = sum(copy.size for copy in in_use[: self._window]) <= self._room
        kept = {copy.key: copy for copy in in_use} if holds_a_window else {}
        for copy in in_use + following:
            if copy.key not in kept and sum(other.size for other in kept.values()) + copy.size > self._room_ahead:
                break
            kept[copy.key] = copy
        return list(kept.values())

    def _fetch_wanted(self) -> None:
        """A shard that another rank is fetching is passed over, so a node's ranks fetch side by side."""
        while self._has_news.wait():
            self._has_news.clear()
            if self._is_closed:
                return
            for copy in self._wanted:
                if self._cache.has(copy.key):
                    continue
                time.sleep(_SECONDS_FOR_FORKS)
                if self._has_news.is_set():
                    break
                with _NO_FORK, suppress(Exception):  # whoever needs the shard meets the same fault, and reports it
                    self._cache.fetch(copy)
