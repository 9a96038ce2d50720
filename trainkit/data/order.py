"""Which samples make up each step, and which of them each rank reads."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.sampler import Sampler
from trainkit.data.split import Indices, Request
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Purpose, derive, permutation, spread


class Order:
    """The global batches of a run, as a function of the seed.

    With `interleaves_repeats`, a batch goes `a b c a b c` and not `a a b b c c`. Ranks and micro-batches take
    consecutive samples, so they then get different samples, and not all the copies of a few.
    """

    def __init__(self, data: Data, seed: int, interleaves_repeats: bool = True) -> None:
        self._data, self._seed = data, seed
        self._interleaves = interleaves_repeats and data.repeats > 1
        self.sampler = None if data.sampler is None else Sampler(data.sampler, data.train, seed, data.shuffle)
        self._size = self.sampler.size if self.sampler else len(data.train)
        whole, rest = divmod(self._size, data.batch_size)
        self.steps_per_epoch = whole + bool(rest and not data.drop_last)
        if self.steps_per_epoch == 0:
            raise UsageError(
                f"data.batch_size={data.batch_size} is more than the {self._size} training samples, and "
                "data.drop_last leaves nothing. Lower the one or turn off the other."
            )
        self._current: tuple[int, Request] | None = None

    def batch(self, steps_done: int) -> Request:
        epoch, position = divmod(steps_done, self.steps_per_epoch)
        if self._current is None or self._current[0] != epoch:
            seeds = spread(derive(self._seed, Purpose.SAMPLE, epoch), np.arange(self._size))
            samples = Request(self.sampler.indices(epoch) if self.sampler else self._indices(epoch), seeds)
            self._current = epoch, self._interleaved(samples) if self._interleaves else samples
        size = self._data.batch_size
        return self._current[1].cut(slice(position * size, (position + 1) * size))

    def batch_size(self, steps_done: int) -> int:
        size = self._data.batch_size
        return min(size, self._size - steps_done % self.steps_per_epoch * size)

    def _indices(self, epoch: int) -> Indices:
        seed = derive(self._seed, Purpose.ORDER, epoch)
        distinct = math.ceil(self._size / self._data.repeats)
        indices = self._balanced(seed, distinct) if self._data.balance else np.arange(self._size)
        if self._data.shuffle:
            indices = indices[permutation(seed, len(indices))]
        return indices[:distinct].repeat(self._data.repeats)[: self._size]

    def _interleaved(self, epoch: Request) -> Request:
        """Each batch keeps its samples and their seeds: all first copies, then all second ones, and so on."""
        positions = np.arange(self._size)
        batch_numbers = positions // self._data.batch_size
        copy_numbers = positions % self._data.repeats
        order = np.lexsort((copy_numbers, batch_numbers))
        return Request(epoch.indices[order], epoch.seeds[order])

    def _balanced(self, seed: int, count: int) -> Indices:
        """Equal shares for the classes. A class repeats a sample only after it has used them all."""
        labels = self._data.train.labels()
        shuffled = permutation(derive(seed, 1), self._size)
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        members = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
        share, rest = divmod(count, len(members))
        gets_one_more = permutation(derive(seed, 2), len(members)) < rest
        return np.concatenate([np.resize(m, share + more) for m, more in zip(members, gets_one_more, strict=True)])


@dataclass(frozen=True)
class Division:
    """How a global batch is cut up: evenly over the ranks, then evenly into micro-batches."""

    rank: int = 0
    ranks: int = 1
    micro_batch_size: int | None = None

    def largest_share(self, size: int) -> int:
        return math.ceil(size / self.ranks)

    def share(self, size: int) -> slice:
        return _cut(0, size, self.ranks)[self.rank]

    def rounds(self, size: int) -> int:
        return math.ceil(self.largest_share(size) / (self.micro_batch_size or size))

    def spans(self, size: int) -> list[slice]:
        """This rank's micro-batches within a batch of `size`. There may be none, but never on rank 0."""
        share = self.share(size)
        return [span for span in _cut(share.start, share.stop, self.rounds(size)) if span.stop > span.start]


def _cut(start: int, stop: int, pieces: int) -> list[slice]:
    each, rest = divmod(stop - start, pieces)
    edges = [start + piece * each + min(piece, rest) for piece in range(pieces + 1)]
    return [slice(low, high) for low, high in pairwise(edges)]
