"""The loader of a split whose samples can be read in any order. It needs no position: the seed gives every step."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainkit.data.bundle import Data
from trainkit.data.loaders.base import Loader
from trainkit.data.order import BatchPartition, Order
from trainkit.data.split import Indices, MicroBatch, Request, Split
from trainkit.data.views import Views
from trainkit.data.workers import Calls, worth_starting
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import tensors_in
from trainkit.foundations.seeds import Purpose, derive, permutation, spread

Requests = Callable[[], Iterator[list[Request]]]


class IndexedLoader(Loader):
    _split: Split

    def __init__(self, name: str, data: Data, seed: int, device: torch.device, group: Group, workers: int) -> None:
        super().__init__(name, data, seed, device, group, workers)
        self._needs_upload = device.type != "cpu"
        if name == "train" and data.views:
            self._split = Views(self._split, data.views)
        if data.workers == "auto" and self._split.is_resident:
            self.worker_count = 0
        if self.worker_count == 0:
            self._split.keep_on(device)

    @property
    def steps_per_epoch(self) -> int:
        return self._order.steps_per_epoch

    def batch_size(self, steps_done: int) -> int:
        return self._order.batch_size(steps_done)

    def steps(self, steps: range, partition: BatchPartition) -> Iterator[list[MicroBatch]]:
        spans_of = functools.cache(partition.spans)

        def requests() -> Iterator[list[Request]]:
            for step in steps:
                batch = self._order.batch(step)
                lengths = self._split.token_counts(batch.indices) if partition.micro_batch_tokens else None
                spans = spans_of(len(batch.indices)) if lengths is None else partition.spans_within_budget(lengths)
                is_undivided = len(spans) == 1 and partition.ranks == 1
                yield [batch] if is_undivided else [batch.cut(span) for span in spans]

        return self._read(requests, len(steps), workers_key=steps)

    def one_pass(self, batch_size: int) -> Iterator[MicroBatch]:
        return self._dealt_out(np.arange(len(self._split)), Purpose.EVALUATION, batch_size)

    def batches_alone(self, batch_size: int) -> Iterator[MicroBatch]:
        for start in range(0, len(self._split), batch_size):
            indices = np.arange(start, min(start + batch_size, len(self._split)))
            yield self._read_here(Request(indices, spread(derive(self._seed, Purpose.EVALUATION), indices)))

    def calibration(self, count: int, batch_size: int) -> Iterator[MicroBatch]:
        chosen = permutation(derive(self._seed, Purpose.CALIBRATION), len(self._split))[:count]
        return self._dealt_out(chosen, Purpose.CALIBRATION, batch_size)

    def preview(self, steps_done: int, count: int) -> MicroBatch:
        batch = self._order.batch(steps_done)
        return self._read_here(Request(np.resize(batch.indices, count), np.resize(batch.seeds, count)))

    def longest(self, count: int) -> MicroBatch:
        if (lengths := self._split.token_counts()) is None:
            return super().longest(count)
        indices = np.full(count, lengths.argmax())
        return self._read_here(Request(indices, spread(self._seed, indices)))

    def non_finite_samples(self, steps_done: int, indices: Sequence[int]) -> list[int]:
        batch = self._order.batch(steps_done)
        found = []
        for row in np.flatnonzero(np.isin(batch.indices, indices)):
            sample = self._split.read(batch.cut(slice(row, row + 1)))
            if not all(tensor.isfinite().all() for tensor in tensors_in(sample)):
                found.append(int(batch.indices[row]))
        return found

    def check(self) -> None:
        if self.name == "train" and self._sampled and len(set(self._group.gather(self._sampled))) > 1:
            raise UsageError(
                "The ranks get different samples from data.sampler. Let it depend on seed and epoch alone."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"sampled": self._sampled}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("sampled") != self._sampled:
            raise UsageError(
                "data.sampler no longer gives the samples that this run began with. Restore it, and let it depend "
                "on seed and epoch alone. Or use another run.dir; init_from= can carry the weights over."
            )

    @property
    def _sampled(self) -> str | None:
        return self._order.sampler.fingerprint if self._order.sampler else None

    @functools.cached_property
    def _order(self) -> Order:
        return self._make_order()

    def _make_order(self) -> Order:
        return Order(self._data, self._seed)

    def _dealt_out(self, indices: Indices, purpose: Purpose, batch_size: int) -> Iterator[MicroBatch]:
        seed = derive(self._seed, purpose)

        def requests() -> Iterator[list[Request]]:
            for start in range(self._group.rank * batch_size, len(indices), self._group.size * batch_size):
                batch = indices[start : start + batch_size]
                yield [Request(batch, spread(seed, batch))]

        rounds = math.ceil(len(indices) / batch_size / self._group.size)
        return (part for (part,) in self._read(requests, rounds, workers_key=(purpose, len(indices), batch_size)))

    def _read(self, requests: Requests, batches: int, workers_key: object) -> Iterator[list[MicroBatch]]:
        """Passes with the same `workers_key` make the same requests, and so can reuse their workers."""
        count = worth_starting(self.worker_count, batches) if self._data.workers == "auto" else self.worker_count
        if not count:
            for step in requests():
                yield [self._read_here(request) for request in step]
            return
        if workers_key not in self._workers:
            self._start_workers(
                workers_key, count, Calls(functools.partial(_read_all, self._split)), _Repeatable(requests)
            )
        for result in self._workers[workers_key]:
            yield [self._deliver(request, batch) for request, batch in result]

    def _read_here(self, request: Request) -> MicroBatch:
        return self._deliver(request, self._split.read(request))

    def _deliver(self, request: Request, batch: Any) -> MicroBatch:
        if self.precomputed is not None:
            batch = {**batch, "precomputed": self.precomputed[torch.tensor(request.indices)]}
        if self._needs_upload:
            batch = self._upload(batch)
        return MicroBatch(self._split.finish(batch, request), request.indices)


def _read_all(split: Split, requests: list[Request]) -> list[tuple[Request, Any]]:
    """What the loader workers run."""
    return [(request, split.read(request)) for request in requests]


@dataclass
class _Repeatable:
    requests: Requests

    def __iter__(self) -> Iterator[list[Request]]:
        return self.requests()
