"""Features by the content of their sample, in a folder that any number of processes fill together.

Processes that lack the same samples cut them into the same chunks, and each computes a chunk that no other has locked.
So ranks, folds and sweep trials share the work, a kill costs one chunk, and moving or relabelling a file costs nothing.
"""

import hashlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Indices
from trainkit.foundations import files, pulse, terminal

Features = NDArray[np.float32]
Compute = Callable[[Indices], Features]

_CHUNK = 128
_POLL_SECONDS = 0.1


class FeatureCache:
    def __init__(self, folder: Path | None, signature: Features, tolerance: float) -> None:
        """`signature` has the features of a fixed input. It shows a change in the model's code, which no hash does."""
        self._folder = folder
        self._signature = signature
        self._tolerance = tolerance
        self.computed = 0
        """How many samples no earlier run had left."""

    def features(self, contents: Indices, compute: Compute) -> Features:
        """A row for each of `contents`. `compute` takes positions in them, of which copies give only the first."""
        self._contents, firsts, places = np.unique(contents, return_index=True, return_inverse=True)
        self._features = np.empty((len(firsts), len(self._signature)), np.float32)
        self._is_known = np.zeros(len(firsts), bool)
        for path in sorted(self._folder.glob("*.npz")) if self._folder else ():
            self._read(path)

        missing = np.flatnonzero(~self._is_known)
        missing = missing[np.argsort(firsts[missing])]
        self.computed = len(missing)
        chunks = deque(missing[start : start + _CHUNK] for start in range(0, len(missing), _CHUNK))
        done = self._completed(chunks, lambda chunk: compute(firsts[chunk]))
        with closing(done):
            deque(terminal.with_progress(itertools.chain.from_iterable(done), len(missing), "Computing features"), 0)
        return self._features[places]

    def _completed(self, chunks: deque[Indices], compute: Compute) -> Generator[Indices, None, None]:
        while chunks:
            chunk = chunks.popleft()
            if self._complete(chunk, compute):
                yield chunk
            else:
                chunks.append(chunk)
                pulse.tick()
                time.sleep(_POLL_SECONDS)

    def _complete(self, chunk: Indices, compute: Compute) -> bool:
        """False while another process is computing it."""
        if self._folder:
            path = self._folder / f"{hashlib.sha256(self._contents[chunk].tobytes()).hexdigest()[:24]}.npz"
            try:
                return self._complete_under_lock(chunk, compute, path)
            except OSError as error:
                reason = error.strerror or error
                terminal.warn(f"Cannot keep features in {self._folder} ({reason}); data.cache_dir names another place.")
                self._folder = None
        self._features[chunk] = compute(chunk)
        return True

    def _complete_under_lock(self, chunk: Indices, compute: Compute, path: Path) -> bool:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = files.try_lock(path.with_suffix(".lock"))
        if lock is None:
            return False
        with lock:
            self._read(path)
            if not self._is_known[chunk].all():
                found = self._features[chunk] = compute(chunk)
                with files.atomic_path(path) as temporary, temporary.open("wb") as file:
                    np.savez(file, contents=self._contents[chunk], features=found, signature=self._signature)
        return True

    def _read(self, path: Path) -> None:
        """A file that is absent or fails its checksum gives nothing, so its samples are computed again."""
        pulse.tick()
        with suppress(Exception), np.load(path) as stored:  # zipfile and NumPy raise many kinds
            contents = stored["contents"]
            places = np.searchsorted(self._contents, contents).clip(max=len(self._contents) - 1)
            is_wanted = (self._contents[places] == contents) & ~self._is_known[places]
            if is_wanted.any() and self._is_the_same_model(stored["signature"]):
                self._features[places[is_wanted]] = stored["features"][is_wanted]
                self._is_known[places[is_wanted]] = True

    def _is_the_same_model(self, signature: Features) -> bool:
        return bool(np.linalg.norm(signature - self._signature) <= self._tolerance * np.linalg.norm(self._signature))
