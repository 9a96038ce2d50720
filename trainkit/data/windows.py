"""An order of samples in which reads stay within a few shards at a time."""

import functools
from collections.abc import Callable

import numpy as np

from trainkit.data.split import Indices
from trainkit.foundations.seeds import derive, permutation


class Walk:
    """One pass, any part of which is found without computing the rest.

    The shards are shuffled, and a window slides over them one shard at a time. At each stop it takes a piece of
    every shard in it, and shuffles those together. Shards thus enter and leave singly, and can be fetched at an
    even pace. A sample's place is its number in the pass.

    Args:
        bounds: Shard `n` holds the samples from `bounds[n]` up to `bounds[n + 1]`.
        seed: With None, samples come in their stored order.
        chosen: The samples of the pass, if it does not have each once.
    """

    def __init__(self, bounds: Indices, window: int, seed: int | None, chosen: Indices | None = None) -> None:
        self._seed = seed
        self._chosen = None if chosen is None else np.sort(chosen)
        self._bounds = bounds if self._chosen is None else np.searchsorted(self._chosen, bounds)
        used = np.flatnonzero(np.diff(self._bounds))
        self.shards = used if seed is None else used[permutation(derive(seed, 1), len(used))]
        """In the order in which they are first needed."""
        self._window = 1 if seed is None else min(window, len(used))
        self._stops = len(used) - self._window + 1
        self._sizes = np.diff(self._bounds)[self.shards]
        starts, ends = self._pieces(np.arange(self._stops)[:, None])
        self._first_places = np.concatenate([[0], np.cumsum((ends - starts).sum(1))])
        self._members: Callable[[int], Indices] = functools.lru_cache(self._window + 1)(self._shuffled_members)
        self._samples_at: Callable[[int], Indices] = functools.lru_cache(2)(self._shuffled_pieces)

    def samples(self, start: int, end: int) -> Indices:
        """Those at the places from `start` up to `end`."""
        parts = []
        for stop in range(self._stop_of(start), self._stop_of(end - 1) + 1):
            first = self._first_places[stop]
            parts.append(self._samples_at(stop)[max(start - first, 0) : end - first])
        return np.concatenate(parts)

    def span(self, start: int, end: int) -> slice:
        """The part of `shards` that is in use at those places."""
        return slice(self._stop_of(start), self._stop_of(end - 1) + self._window)

    def _stop_of(self, place: int) -> int:
        return min(int(np.searchsorted(self._first_places, place, side="right")), self._stops) - 1

    def _pieces(self, stop: int | Indices) -> tuple[Indices, Indices]:
        """Where the piece of each shard in the window starts and ends, among that shard's samples."""
        turns = stop + np.arange(self._window)
        # The first and last shards are in the window for fewer stops, so their pieces are larger.
        enters = np.maximum(turns - self._window + 1, 0)
        stays = np.minimum(turns, self._stops - 1) - enters + 1
        return self._sizes[turns] * (stop - enters) // stays, self._sizes[turns] * (stop - enters + 1) // stays

    def _shuffled_pieces(self, stop: int) -> Indices:
        shards = self.shards[stop : stop + self._window].tolist()
        pieces = zip(shards, *self._pieces(stop), strict=True)
        samples = np.concatenate([self._members(shard)[start:end] for shard, start, end in pieces])
        return self._shuffled(samples, 2, stop)

    def _shuffled_members(self, shard: int) -> Indices:
        members = np.arange(self._bounds[shard], self._bounds[shard + 1])
        return self._shuffled(members if self._chosen is None else self._chosen[members], 3, shard)

    def _shuffled(self, samples: Indices, *coordinates: int) -> Indices:
        return samples if self._seed is None else samples[permutation(derive(self._seed, *coordinates), len(samples))]
