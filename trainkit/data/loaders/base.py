from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from trainkit.data.bundle import Data
from trainkit.data.order import BatchPartition
from trainkit.data.split import MicroBatch
from trainkit.data.workers import Workers
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import tensors_in, to_device


class Loader(ABC):
    """Steps are counted by how many are done before them, so the first is 0."""

    def __init__(self, name: str, data: Data, seed: int, device: torch.device, group: Group, workers: int) -> None:
        self.name = name
        self.worker_count = workers
        self.precomputed: torch.Tensor | None = None
        """A row for each sample, which its batches then hold under this name."""
        self._data = data
        self._split: Any = data.splits()[name]
        self._seed = seed
        self._device = device
        self._group = group
        self._workers: dict[object, Workers] = {}
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int | None:
        """None for a stream, which has no length."""

    @abstractmethod
    def batch_size(self, steps_done: int) -> int:
        """Of the global batch. An epoch's last may be short."""

    @abstractmethod
    def steps(self, steps: range, partition: BatchPartition) -> Iterator[list[MicroBatch]]:
        """This rank's micro-batches for each step."""

    @abstractmethod
    def one_pass(self, batch_size: int) -> Iterator[MicroBatch]:
        """For evaluation. Whole batches are dealt out to the ranks, so a batch is the same on any number of them."""

    @abstractmethod
    def batches_alone(self, batch_size: int) -> Iterator[MicroBatch]:
        """For a dry run: those of `one_pass` on a single rank, read without workers."""

    @abstractmethod
    def calibration(self, count: int, batch_size: int) -> Iterator[MicroBatch]:
        """This rank's share of `count` samples. They are the same each time."""

    @abstractmethod
    def preview(self, steps_done: int, count: int) -> MicroBatch:
        """`count` samples for a dry run, from the coming step where that is possible. The loader does not advance."""

    def longest(self, count: int) -> MicroBatch:
        """For a dry run: `count` samples that need as much memory as any."""
        return self.preview(0, count)

    def first_batch(self, batch_size: int) -> MicroBatch:
        return self._first_of(self.batches_alone(batch_size))

    def check(self) -> None:  # noqa: B027
        """Refuse data that these ranks cannot share out. Collective."""

    def sample_name(self, index: int) -> str:
        return self._split.name(index)

    def non_finite_samples(self, steps_done: int, indices: Sequence[int]) -> list[int]:
        """Those of a step's samples that hold NaN or infinity, where they can be read again."""
        return []

    def state_dict(self) -> dict[str, Any]:
        """Collective."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        pass

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _first_of(self, parts: Iterator[MicroBatch]) -> MicroBatch:
        part = next(parts, None)
        if part is None:
            raise UsageError(f"data.{self.name} gave rank {self._group.rank} no samples.")
        return part

    def _start_workers(self, key: object, count: int, source: Any, keys: Any = None) -> Workers:
        self._workers[key] = Workers(source, keys, count, pin=self._copy_stream is not None)
        return self._workers[key]

    def _upload(self, batch: Any) -> Any:
        if self._copy_stream is None:
            return to_device(batch, self._device)
        # The host runs ahead of the GPU, so a copy on its own stream overlaps the previous step.
        with torch.cuda.stream(self._copy_stream):
            batch = to_device(batch, self._device)
        compute = torch.cuda.current_stream(self._device)
        compute.wait_stream(self._copy_stream)
        for tensor in tensors_in(batch):
            tensor.record_stream(compute)
        return batch
