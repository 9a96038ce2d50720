"""An `IterableDataset` as a source of batches, sharded over ranks and workers.

Unless a stream shards itself, every reader walks through all of it and keeps its own samples.
"""

import copy
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, default_collate, get_worker_info

from trainkit.data.dataset import Collate
from trainkit.data.split import Indices, checksum
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import tensors_in
from trainkit.foundations.seeds import derive, seed_globals
from trainkit.foundations.torch_internals import hide_worker_info

_END = object()


class Stream:
    def __init__(self, dataset: Any, collate: Collate | None, self_sharded: bool) -> None:
        self.dataset, self.self_sharded = dataset, self_sharded
        self.collate = collate or default_collate
        self.has_state = hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")

    def fingerprint(self) -> str:
        return str(getattr(self.dataset, "fingerprint", ""))

    def name(self, index: int) -> str:
        return f"#{index}"

    def fresh(self) -> Any:
        """A copy to iterate, so that one reader never moves another's position."""
        try:
            return copy.deepcopy(self.dataset)
        except TypeError:  # it holds an open file or a lock
            return copy.copy(self.dataset)

    def opening(self, seed: int) -> str:
        """A checksum of the first sample, by which ranks can tell whether they see the same stream."""
        batch = next(self.one_pass(seed, batch_size=1))[1]
        return checksum(*(tensor.double().numpy(force=True) for tensor in tensors_in(batch)))

    def one_pass(self, seed: int, batch_size: int, rank: int = 0, ranks: int = 1) -> Iterator[tuple[Indices, Any]]:
        """This rank's batches, each with its samples' positions."""
        cursor = Cursor(self, seed)
        for number in itertools.count():
            samples = list(itertools.islice(cursor.rest_of_pass(), batch_size))
            if not samples:
                if number == 0 and not self.self_sharded:
                    raise UsageError("The stream gave no samples.")
                return
            positions = np.arange(cursor.taken - len(samples), cursor.taken)
            if self.self_sharded:
                yield positions * ranks + rank, self.collate(samples)
            elif number % ranks == rank:
                yield positions, self.collate(samples)


class Cursor:
    """A position in a stream that starts over whenever it ends."""

    def __init__(self, stream: Stream, seed: int, state: Mapping[str, Any] | None = None) -> None:
        self._stream, self._seed = stream, seed
        self._dataset = stream.fresh()
        self._iterator: Iterator[Any] | None = None
        state = state or {"passes": 0, "pass_start": 0, "taken": 0}
        self._passes, self._pass_start, self.taken = state["passes"], state["pass_start"], state["taken"]
        self._begin_pass(state.get("stream"))
        if "stream" not in state:  # read the pass again, up to where it was
            self.taken = self._pass_start
            self.take(state["taken"] - self.taken, keep=False)

    def state_dict(self) -> dict[str, Any]:
        state = {"passes": self._passes, "pass_start": self._pass_start, "taken": self.taken}
        if self._stream.has_state:
            state["stream"] = copy.deepcopy(self._dataset.state_dict())
        return state

    def rest_of_pass(self) -> Iterator[Any]:
        while True:
            pulse.tick()
            seed_globals(derive(self._seed, self.taken))
            if self._iterator is None:
                self._iterator = iter(self._dataset)
            sample = next(self._iterator, _END)
            if sample is _END:
                return
            self.taken += 1
            yield sample

    def take(self, count: int, keep: bool = True) -> list[Any]:
        samples: list[Any] = []
        goal, rewound = self.taken + count, False
        while True:
            samples += (sample for sample in itertools.islice(self.rest_of_pass(), goal - self.taken) if keep)
            if self.taken == goal:
                return samples
            if self.taken > self._pass_start:
                self._passes, self._pass_start, rewound = self._passes + 1, self.taken, False
            elif rewound:
                raise UsageError("The training stream gave no samples.")
            else:  # a stream that keeps its position stays at its end
                self._dataset, rewound = self._stream.fresh(), True
            self._begin_pass()

    def _begin_pass(self, position: Any = None) -> None:
        if hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(self._passes)
        if position is not None:
            self._dataset.load_state_dict(copy.deepcopy(position))
        self._iterator = None


@dataclass
class StreamSteps(IterableDataset[Any]):
    """One rank's micro-batches for each step. With n workers, worker w reads the steps w, w+n, ..."""

    stream: Stream
    seed: int
    steps: range
    batch_size: int
    spans: list[slice]
    rank: int
    states: Mapping[int, Mapping[str, Any]]

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        lane, lanes = (worker.id, worker.num_workers) if worker else (0, 1)
        seed = self.seed
        if self.stream.self_sharded:
            seed = derive(seed, self.rank, lane)
        else:  # a stream that shards by worker would be sharded twice, and lose samples
            hide_worker_info()
        if lane < self.steps.start % lanes:
            yield None  # the loader always asks worker 0 first
        cursor = Cursor(self.stream, seed, self.states.get(lane))
        for step in self.steps[(lane - self.steps.start) % lanes :: lanes]:
            parts = []
            for span in self.spans:
                first = step * self.batch_size + span.start
                if not self.stream.self_sharded:
                    cursor.take(first - cursor.taken, keep=False)
                samples = cursor.take(span.stop - span.start)
                parts.append((np.arange(first, first + len(samples)), self.stream.collate(samples)))
            yield parts, lane, cursor.state_dict()
