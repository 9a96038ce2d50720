"""The loader of a split that lies in shards. It reads a few at a time, and tells the split which come next."""

import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TypeVar

import torch

from trainkit.data.bundle import Data
from trainkit.data.loaders.indexed import IndexedLoader
from trainkit.data.order import BatchPartition, WindowedOrder
from trainkit.data.split import MicroBatch
from trainkit.data.windows import Walk
from trainkit.data.workers import BATCHES_AHEAD
from trainkit.foundations import terminal
from trainkit.foundations.group import Group
from trainkit.foundations.seeds import Purpose, derive

T = TypeVar("T")
Needs = tuple[Sequence[int], Sequence[int]]
"""The shards that are in use, and those that follow them."""


class ShardedLoader(IndexedLoader):
    _order: WindowedOrder

    def __init__(self, name: str, data: Data, seed: int, device: torch.device, group: Group, workers: int) -> None:
        super().__init__(name, data, seed, device, group, workers)
        assert self._split.sharding is not None
        self._sharding = self._split.sharding
        self._passes: weakref.WeakSet[Generator[object, None, None]] = weakref.WeakSet()

    def steps(self, steps: range, partition: BatchPartition) -> Iterator[list[MicroBatch]]:
        needs = (self._order.shards_for(step, min(step + self._in_flight, steps.stop), steps.stop) for step in steps)
        return self._fetching(super().steps(steps, partition), needs)

    def one_pass(self, batch_size: int) -> Iterator[MicroBatch]:
        walk = Walk(self._sharding.bounds, self._sharding.window, seed=None)
        return self._fetching(super().one_pass(batch_size), self._needs_along(walk, len(self._split), batch_size))

    def calibration(self, count: int, batch_size: int) -> Iterator[MicroBatch]:
        walk = Walk(self._sharding.bounds, self._sharding.window, derive(self._seed, Purpose.CALIBRATION))
        count = min(count, len(self._split))
        parts = self._dealt_out(walk.samples(0, count), Purpose.CALIBRATION, batch_size)
        return self._fetching(parts, self._needs_along(walk, count, batch_size))

    def check(self) -> None:
        super().check()
        if self.name == "train" and self._order.is_dictated and not self._sharding.is_all_at_hand():
            terminal.warn(
                "data.sampler gives its own order, and the shards do not all fit data.cache_limit_gb, so one may be "
                "fetched many times an epoch. Let it give weights, or raise the limit."
            )

    def close(self) -> None:
        for unfinished in list(self._passes):
            unfinished.close()
        super().close()

    def _make_order(self) -> WindowedOrder:
        return WindowedOrder(self._data, self._seed)

    @property
    def _in_flight(self) -> int:
        """How many batches are being read when one is waited for."""
        return 1 + BATCHES_AHEAD * self.worker_count

    def _needs_along(self, walk: Walk, count: int, batch_size: int) -> Iterator[Needs]:
        """Every rank holds the shards of all ranks' batches, so that none is dropped between two of them."""
        round_size = batch_size * self._group.size
        end_of_pass = walk.span(0, count).stop
        for start in range(0, count, round_size):
            span = walk.span(start, min(start + self._in_flight * round_size, count))
            following = walk.shards[span.stop : end_of_pass][: self._sharding.window]
            yield walk.shards[span].tolist(), following.tolist()

    def _fetching(self, batches: Iterator[T], needs: Iterable[Needs]) -> Iterator[T]:
        def announced() -> Generator[T, None, None]:
            with self._sharding.fetching() as expect:
                for in_use, following in needs:
                    expect(in_use, following)
                    if (batch := next(batches, None)) is None:  # this rank has none in the last round
                        return
                    yield batch
                yield from batches  # lets the workers finish their pass

        self._passes.add(started := announced())
        return started
