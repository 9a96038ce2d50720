"""Features by the content of their sample, in a cache that any number of processes fill together.

Processes that lack the same samples cut them into the same chunks, and each computes a chunk that no other has locked.
So ranks, folds and sweep trials share the work, a kill costs one chunk, and moving or relabelling a file costs nothing.
"""

import io
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import Cache, Entry, key_for
from trainkit.data.split import Indices
from trainkit.foundations import terminal

Features = NDArray[np.float32]
Compute = Callable[[Indices], Features]

_CHUNK = 128


class FeatureCache:
    def __init__(self, cache: Cache | None, key: str, signature: Features, tolerance: float) -> None:
        """`signature` has the features of a fixed input. It shows a change in the model's code, which no `key` does."""
        self._cache = cache
        self._key = key
        self._signature = signature
        self._tolerance = tolerance
        self.computed = 0
        """How many samples no earlier run had left."""

    def features(self, contents: Indices, compute: Compute) -> Features:
        """A row for each of `contents`. `compute` takes positions in them, of which copies give only the first."""
        self._contents, firsts, places = np.unique(contents, return_index=True, return_inverse=True)
        self._features = np.empty((len(firsts), len(self._signature)), np.float32)
        self._is_known = np.zeros(len(firsts), bool)
        for key in self._cache.keys(self._key) if self._cache else ():
            self._read(key)

        missing = np.flatnonzero(~self._is_known)
        missing = missing[np.argsort(firsts[missing])]
        self.computed = len(missing)
        chunks = [missing[start : start + _CHUNK] for start in range(0, len(missing), _CHUNK)]
        done = self._completed(chunks, lambda chunk: compute(firsts[chunk]))
        deque(terminal.with_progress(itertools.chain.from_iterable(done), len(missing), "Computing features"), 0)
        return self._features[places]

    def _completed(self, chunks: list[Indices], compute: Compute) -> Iterator[Indices]:
        def write(chunk: Indices, path: Path) -> None:
            with path.open("wb") as file:
                for array in self._signature, self._contents[chunk], compute(chunk):
                    np.save(file, array)

        if self._cache:
            by_key = {key_for(self._key, self._contents[chunk].tobytes()): chunk for chunk in chunks}
            entries = (Entry(key, self._features[chunk].nbytes, partial(write, chunk)) for key, chunk in by_key.items())
            try:
                for entry in self._cache.as_completed(entries):
                    self._read(entry.key)
                    yield by_key[entry.key]
                self._cache.trim()
            except OSError as error:
                terminal.warn(f"Going on without the cache. {error}")
        for chunk in chunks:
            if not self._is_known[chunk].all():
                self._features[chunk] = compute(chunk)
                yield chunk

    def _read(self, key: str) -> None:
        assert self._cache
        if stored := self._cache.find(key):
            file = io.BytesIO(stored.array.data)
            signature, contents, features = (np.load(file) for _ in range(3))
            places = np.searchsorted(self._contents, contents).clip(max=len(self._contents) - 1)
            is_wanted = (self._contents[places] == contents) & ~self._is_known[places]
            if not self._is_the_same_model(signature):
                self._cache.discard(key)
            elif is_wanted.any():
                self._cache.touch(key)
                self._features[places[is_wanted]] = features[is_wanted]
                self._is_known[places[is_wanted]] = True

    def _is_the_same_model(self, signature: Features) -> bool:
        bound = self._tolerance * np.linalg.norm(self._signature)
        return signature.shape == self._signature.shape and bool(np.linalg.norm(signature - self._signature) <= bound)
