"""Which samples make up each step, and which of them each rank reads."""

import functools
import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.sampler import Sampler
from trainkit.data.split import Indices, Request
from trainkit.data.windows import Walk
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Purpose, derive, permutation, spread


class Order:
    """The global batches of a run, as a function of the seed.

    With `data.repeats`, a batch goes `a b c a b c` and not `a a b b c c`. Ranks and micro-batches take
    consecutive samples, so they then get different samples, and not all the copies of a few.
    """

    def __init__(self, data: Data, seed: int) -> None:
        self._data, self._seed = data, seed
        self.sampler = None if data.sampler is None else Sampler(data.sampler, data.train, seed, data.shuffle)
        self._size = self.sampler.size if self.sampler else len(data.train)
        whole, rest = divmod(self._size, data.batch_size)
        self.steps_per_epoch = whole + bool(rest and not data.drop_last)
        if self.steps_per_epoch == 0:
            raise UsageError(
                f"data.batch_size={data.batch_size} is more than the {self._size} training samples, and "
                "data.drop_last leaves nothing. Lower the batch size, or set data.drop_last=false."
            )
        self._current: tuple[int, Request] | None = None

    def batch(self, steps_done: int) -> Request:
        epoch, position = divmod(steps_done, self.steps_per_epoch)
        if self._current is None or self._current[0] != epoch:
            seeds = spread(derive(self._seed, Purpose.SAMPLE, epoch), np.arange(self._size))
            samples = Request(self.sampler.indices(epoch) if self.sampler else self._indices(epoch), seeds)
            self._current = epoch, self._interleaved(samples) if self._data.repeats > 1 else samples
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


class WindowedOrder(Order):
    """For a split in shards. A batch is found without drawing the whole epoch, which may be very long."""

    def __init__(self, data: Data, seed: int) -> None:
        super().__init__(data, seed)
        self._sharding = data.train.sharding
        self._walk = functools.lru_cache(2)(self._walk_of)
        self.is_dictated = self.sampler is not None and self.sampler.gives_order
        """Whether the user's sampler sets the order, wherever its samples lie."""

    def batch(self, steps_done: int) -> Request:
        if self.is_dictated or self._sharding.full_shuffle:
            return super().batch(steps_done)
        epoch, step = divmod(steps_done, self.steps_per_epoch)
        repeats = self._data.repeats
        positions = step * self._data.batch_size + np.arange(self.batch_size(steps_done))
        positions = positions[np.argsort(positions % repeats, kind="stable")]  # interleaves the copies
        start, end = self._places(step, step + 1)
        indices = self._walk(epoch).samples(start, end)[positions // repeats - start]
        return Request(indices, spread(derive(self._seed, Purpose.SAMPLE, epoch), positions))

    def shards_for(self, first: int, end: int, end_of_run: int) -> tuple[list[int], list[int]]:
        """The shards that are in use from step `first` up to `end`, and up to a window of those that follow."""
        if self.is_dictated:
            return [], []
        if self._sharding.full_shuffle:
            return np.flatnonzero(np.diff(self._sharding.bounds)).tolist(), []
        in_use: list[int] = []
        for epoch in range(first // self.steps_per_epoch, (end - 1) // self.steps_per_epoch + 1):
            walk, offset = self._walk(epoch), epoch * self.steps_per_epoch
            span = walk.span(*self._places(max(first - offset, 0), end - offset))
            in_use += walk.shards[span].tolist()
        last_needed = walk.span(*self._places(0, end_of_run - offset)).stop
        following = walk.shards[span.stop : last_needed][: self._sharding.window].tolist()
        if len(following) < self._sharding.window and offset + self.steps_per_epoch < end_of_run:
            following += self._walk(epoch + 1).shards[: self._sharding.window - len(following)].tolist()
        return in_use, following

    def _places(self, first: int, end: int) -> tuple[int, int]:
        """In an epoch's walk, of these steps of that epoch. A sample's repeats share one place."""
        size = self._data.batch_size
        end_position = min(min(end, self.steps_per_epoch) * size, self._size)
        return first * size // self._data.repeats, math.ceil(end_position / self._data.repeats)

    def _walk_of(self, epoch: int) -> Walk:
        seed = derive(self._seed, Purpose.ORDER, epoch)
        chosen = None
        if self.sampler:
            chosen = self.sampler.indices(epoch)
        elif self._data.balance:
            chosen = self._balanced(seed, math.ceil(self._size / self._data.repeats))
        return Walk(self._sharding.bounds, self._sharding.window, seed if self._data.shuffle else None, chosen)


@dataclass(frozen=True)
class BatchPartition:
    """How a global batch is cut up: evenly over the ranks, then evenly into micro-batches."""

    rank: int = 0
    ranks: int = 1
    micro_batch_size: int | None = None
    micro_batch_tokens: int | None = None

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

    def spans_within_budget(self, lengths: Indices) -> list[slice]:
        """The same for samples with so many tokens. With its padding, only a lone sample may exceed the budget.

        All ranks get equally many, as far as their samples allow, since FSDP needs that and none could go on sooner.
        """
        by_rank = [self._filled(lengths, share) for share in _cut(0, len(lengths), self.ranks)]
        spans = by_rank[self.rank]
        while 0 < len(spans) < max(map(len, by_rank)):
            place, fullest = max(enumerate(spans), key=lambda item: item[1].stop - item[1].start)
            if fullest.stop - fullest.start == 1:
                break
            spans = [*spans[:place], *_cut(fullest.start, fullest.stop, 2), *spans[place + 1 :]]
        return spans

    def _filled(self, lengths: Indices, share: slice) -> list[slice]:
        spans: list[slice] = []
        for sample in range(share.start, share.stop):
            grown = lengths[spans[-1].start if spans else sample : sample + 1]
            is_too_many = len(grown) > (self.micro_batch_size or math.inf)
            if spans and not is_too_many and len(grown) * grown.max() <= (self.micro_batch_tokens or math.inf):
                spans[-1] = slice(spans[-1].start, sample + 1)
            else:
                spans.append(slice(sample, sample + 1))
        return spans


def _cut(start: int, stop: int, pieces: int) -> list[slice]:
    each, rest = divmod(stop - start, pieces)
    edges = [start + piece * each + min(piece, rest) for piece in range(pieces + 1)]
    return [slice(low, high) for low, high in pairwise(edges)]
