"""The loader of a stream. Its state is where each reader has got to."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from trainkit.data.bundle import Data
from trainkit.data.loaders.base import Loader
from trainkit.data.order import BatchPartition
from trainkit.data.split import MicroBatch
from trainkit.data.stream import Stream, StreamSteps
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.seeds import Purpose, derive


class StreamLoader(Loader):
    _split: Stream

    def __init__(self, name: str, data: Data, seed: int, device: torch.device, group: Group, workers: int) -> None:
        super().__init__(name, data, seed, device, group, workers)
        self._reader_states: dict[int, Any] = {}

    @property
    def steps_per_epoch(self) -> None:
        return None

    def batch_size(self, steps_done: int) -> int:
        return self._data.batch_size

    def steps(self, steps: range, partition: BatchPartition) -> Iterator[list[MicroBatch]]:
        size = self._data.batch_size
        seed = derive(self._seed, Purpose.SAMPLE)
        states = dict(self._reader_states)
        source: Any = StreamSteps(self._split, seed, steps, size, partition.spans(size), partition.rank, states)
        if self.worker_count:
            source = self._start_workers(steps, self.worker_count, source)
        for parts, reader, state in filter(None, source):
            self._reader_states[reader] = state
            yield [MicroBatch(self._upload(batch), positions) for positions, batch in parts]

    def one_pass(self, batch_size: int) -> Iterator[MicroBatch]:
        return self._batches(derive(self._seed, Purpose.EVALUATION), batch_size, self._group)

    def batches_alone(self, batch_size: int) -> Iterator[MicroBatch]:
        return self._batches(derive(self._seed, Purpose.EVALUATION), batch_size, Group())

    def calibration(self, count: int, batch_size: int) -> Iterator[MicroBatch]:
        batches = self._batches(derive(self._seed, Purpose.CALIBRATION), batch_size, self._group)
        return itertools.takewhile(lambda part: part.indices[0] < count, batches)

    def preview(self, steps_done: int, count: int) -> MicroBatch:
        return self._first_of(self._batches(self._seed, count, Group()))

    def check(self) -> None:
        if self._split.self_sharded and self.name == "train" and self._data.workers == "auto":
            raise UsageError(
                "A stream that shards itself gives other batches for each number of workers, so data.workers=auto "
                "would make the results depend on the machine. Set data.workers to a number."
            )
        if self._split.self_sharded or self._group.size == 1:
            return
        # A stream that shards itself by rank without saying so would lose samples.
        if len(set(self._group.gather(self._split.opening(self._seed)))) > 1:
            raise UsageError(
                f"The ranks get different samples from data.{self.name}. If the stream gives each rank and "
                "worker its own, set data.self_sharded=true; otherwise seed it."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"workers": self.worker_count, "readers": self._group.gather(self._reader_states)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        ranks = len(state["readers"])
        workers = state["workers"]
        if self._data.workers == "auto":  # each worker has its own position, so their number stays on any machine
            self.worker_count = workers
        if ranks != self._group.size or max(workers, 1) != max(self.worker_count, 1):
            raise UsageError(
                f"This run reads a stream, so it must resume with {ranks} process(es) and data.workers={workers}."
            )
        self._reader_states = dict(state["readers"][self._group.rank])
        if not self._split.has_state:
            terminal.say("The stream has no state_dict, so its current pass is read again up to where it was.")

    def _batches(self, seed: int, batch_size: int, group: Group) -> Iterator[MicroBatch]:
        for positions, batch in self._split.one_pass(seed, batch_size, group.rank, group.size):
            yield MicroBatch(self._upload(batch), positions)
