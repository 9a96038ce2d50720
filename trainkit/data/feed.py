"""Delivers batches to one rank's device."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainkit.data.bundle import Data
from trainkit.data.order import Division, Order, permutation
from trainkit.data.split import Indices, Part, Request, Split
from trainkit.data.stream import Stream, StreamSteps
from trainkit.data.workers import Workers
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainkitError, UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import tensors_in, to_device
from trainkit.foundations.seeds import Purpose, derive, spread


class Feed:
    def __init__(self, data: Data, seed: int, device: torch.device, group: Group) -> None:
        self._data, self._seed, self._device, self._group = data, seed, device, group
        self.order = Order(data, seed) if isinstance(data.train, Split) else None
        self._workers: dict[object, Workers] = {}
        self._stream_states: dict[int, Any] = {}
        self._on_cpu = device.type == "cpu"
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None
        for split in data.splits().values():
            if isinstance(split, Split) and data.workers == 0:
                split.keep_on(device)

    def training(self, steps: range, division: Division) -> Iterator[list[Part]]:
        """This rank's micro-batches for each step; `steps` counts the steps done before it."""
        if self.order is None:
            yield from self._streamed(steps, division)
            return
        order, spans = self.order, {}

        def requests() -> Iterator[list[Request]]:
            for step in steps:
                batch = order.batch(step)
                size = len(batch.indices)
                if size not in spans:
                    spans[size] = division.spans(size)
                yield [batch] if spans[size] == [slice(0, size)] else [batch.cut(span) for span in spans[size]]

        yield from self._read(self._data.train, requests, workers_key=("train", steps))

    def batch_size(self, steps_done: int) -> int:
        """Of the global batch; an epoch's last may be short."""
        return self.order.batch_size(steps_done) if self.order else self._data.batch_size

    def evaluation(self, name: str, batch_size: int, first_only: bool = False) -> Iterator[Part]:
        """Whole batches are dealt out to the ranks in turn, so a batch is the same on any number of them."""
        split, seed = self._data.splits()[name], derive(self._seed, Purpose.EVALUATION)
        if first_only:
            return itertools.islice(self._batches(split, seed, batch_size, Group()), 1)
        return self._batches(split, seed, batch_size, self._group, workers_key=(name, batch_size))

    def calibration(self, count: int, batch_size: int) -> Iterator[Part]:
        """This rank's share of `count` training samples. They are the same each time."""
        split, seed = self._data.train, derive(self._seed, Purpose.CALIBRATION)
        if isinstance(split, Stream):
            return itertools.takewhile(
                lambda part: part.indices[0] < count, self._batches(split, seed, batch_size, self._group)
            )
        chosen = permutation(seed, len(split))[:count]
        return self._batches(split, seed, batch_size, self._group, chosen, ("calibration", count, batch_size))

    def preview(self, steps_done: int, count: int) -> Part:
        """`count` samples of the coming step, for trying things out. The feed does not advance."""
        if self.order is None:
            return next(self._batches(self._data.train, self._seed, count, Group()))
        batch = self.order.batch(steps_done)
        request = Request(np.resize(batch.indices, count), np.resize(batch.seeds, count))
        return self._deliver(self._data.train, request, self._data.train.read(request))

    def check_streams(self) -> None:
        """Refuse a stream that shards itself by rank without saying so: it would lose samples. Collective."""
        for name, split in self._data.splits().items():
            undeclared = isinstance(split, Stream) and not split.self_sharded and self._group.size > 1
            if undeclared and len(set(self._group.gather(split.opening(self._seed)))) > 1:  # type: ignore[union-attr]
                raise UsageError(
                    f"The ranks get different samples from data.{name}. If the stream gives each rank and "
                    "worker its own, set data.self_sharded=true; otherwise seed it."
                )

    def state_dict(self) -> dict[str, Any]:
        """Only a stream has state. Collective."""
        if self.order is not None:
            return {}
        return {"workers": self._data.workers, "readers": self._group.gather(self._stream_states)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.order is not None:
            return
        ranks, workers = len(state["readers"]), state["workers"]
        if (ranks, max(workers, 1)) != (self._group.size, max(self._data.workers, 1)):
            raise UsageError(
                f"This run reads a stream, so it must resume with {ranks} process(es) and data.workers={workers}."
            )
        self._stream_states = dict(state["readers"][self._group.rank])
        if not self._data.train.has_state:
            terminal.say("The stream has no state_dict, so its current pass is read again up to where it was.")

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _streamed(self, steps: range, division: Division) -> Iterator[list[Part]]:
        size, seed = self._data.batch_size, derive(self._seed, Purpose.SAMPLE)
        source: Any = StreamSteps(
            self._data.train,
            seed,
            steps,
            size,
            division.spans(size),
            division.rank,
            dict(self._stream_states),
        )
        if self._data.workers:
            source = self._workers["stream"] = Workers(source, None, self._data.workers, bool(self._copies))
        for parts, lane, state in filter(None, source):
            self._stream_states[lane] = state
            yield [Part(self._upload(batch), positions) for positions, batch in parts]

    def _batches(
        self,
        split: Split | Stream,
        seed: int,
        batch_size: int,
        group: Group,
        chosen: Indices | None = None,
        workers_key: object = None,
    ) -> Iterator[Part]:
        if isinstance(split, Stream):
            for positions, batch in split.one_pass(seed, batch_size, group.rank, group.size):
                yield Part(self._upload(batch), positions)
            return
        indices = np.arange(len(split)) if chosen is None else chosen

        def requests() -> Iterator[list[Request]]:
            for start in range(group.rank * batch_size, len(indices), group.size * batch_size):
                batch = indices[start : start + batch_size]
                yield [Request(batch, spread(seed, batch))]

        for parts in self._read(split, requests, workers_key):
            yield parts[0]

    def _read(
        self, split: Split, requests: Callable[[], Iterator[list[Request]]], workers_key: object
    ) -> Iterator[list[Part]]:
        if not self._data.workers or workers_key is None:
            for step in requests():
                yield [self._deliver(split, request, split.read(request)) for request in step]
            return
        if workers_key not in self._workers:
            self._workers[workers_key] = Workers(
                _Reader(split), _Again(requests), self._data.workers, bool(self._copies)
            )
        for result in self._workers[workers_key]:
            if isinstance(result, TrainkitError):
                raise result
            yield [self._deliver(split, request, batch) for request, batch in result]

    def _deliver(self, split: Split, request: Request, batch: Any) -> Part:
        return Part(split.finish(batch if self._on_cpu else self._upload(batch), request), request.indices)

    def _upload(self, batch: Any) -> Any:
        if self._copies is None:
            return to_device(batch, self._device)
        # The host runs ahead of the GPU, so a copy on its own stream overlaps the previous step.
        with torch.cuda.stream(self._copies):
            batch = to_device(batch, self._device)
        compute = torch.cuda.current_stream(self._device)
        compute.wait_stream(self._copies)
        for tensor in tensors_in(batch):
            tensor.record_stream(compute)
        return batch


@dataclass
class _Reader:
    split: Split

    def __getitem__(self, requests: list[Request]) -> Any:
        try:
            return [(request, self.split.read(request)) for request in requests]
        except TrainkitError as error:
            return error  # raised in a worker, its message would be buried in a traceback


@dataclass
class _Again:
    """An iterable that can be iterated more than once."""

    make: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.make()
