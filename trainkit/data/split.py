"""The contract between a set of samples and the loop."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import Seeds

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
UNREADABLE = "Unusable samples"
"""The heading of the findings that would stop a run."""


class Request(NamedTuple):
    """Samples to read. All randomness in a sample comes from its seed."""

    indices: Indices
    seeds: Seeds

    def cut(self, span: slice) -> "Request":
        return Request(self.indices[span], self.seeds[span])


class MicroBatch(NamedTuple):
    """A batch on the device: one rank's micro-batch in training, a whole batch in evaluation."""

    batch: Any
    indices: Indices


class Inventory(NamedTuple):
    """What is known of each sample without reading it."""

    contents: Indices
    """A checksum of its input."""
    targets: NDArray[Any]
    """Its class, or a row of flags or numbers."""


class Sharding(ABC):
    """How a split lies in large files, of which only a few should be read at a time."""

    bounds: Indices
    """Shard `n` holds the samples from `bounds[n]` up to `bounds[n + 1]`."""
    window: int
    """How many shards are shuffled together."""
    full_shuffle = False
    """Whether samples come in the order of a split without shards. One window then holds them all."""

    @abstractmethod
    def fetching(self) -> AbstractContextManager[Callable[[Sequence[int], Sequence[int]], None]]:
        """Yields a function to call before each batch, with the shards in use and those that follow.

        It only makes reading faster: `Split.read` must work without it.
        """

    @abstractmethod
    def is_all_at_hand(self) -> bool:
        """Whether reading in any order is cheap."""

    @abstractmethod
    def fingerprints(self) -> dict[str, str]:
        """Of each shard, by its name."""


class Split(ABC):
    """Samples that are read a batch at a time."""

    is_resident = False
    """Whether a batch is only picked from tensors in memory, which takes less time than a worker needs to send it."""
    sharding: Sharding | None = None
    """None where any sample is as cheap to read as the next one."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, request: Request) -> Any:
        """Make the batch. May run in a loader worker."""

    def finish(self, batch: Any, request: Request) -> Any:
        """Work on the batch once it is on the training device."""
        return batch

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the samples do, but not when they move."""

    def hashes(self) -> Indices | None:
        """Of each sample's input, where that is known without reading them. Copies have the same."""
        return None

    def digest(self) -> str:
        """The same wherever these samples are scored, however they are prepared for a model."""
        if (hashes := self.hashes()) is not None:
            return checksum(np.sort(hashes))
        labels = self.labels()
        return checksum(np.array(len(self)) if labels is None else labels)

    def name(self, index: int) -> str:
        """What to call a sample in messages and reports."""
        return f"#{index}"

    def labels(self) -> Indices | None:
        """The class of each sample, where that is known without reading them."""
        return None

    def token_counts(self, indices: Indices | slice = slice(None)) -> Indices | None:
        """For text: how long each of these samples is."""
        return None

    def inventory(self) -> Inventory | None:
        """For frozen features, which are kept by content."""
        return None

    def class_counts(self, classes: int) -> list[int] | None:
        """Targets of each class. A label beyond `classes` makes the list longer."""
        labels = self.labels()
        return None if labels is None else np.bincount(labels[labels >= 0], minlength=classes).tolist()

    def subset(self, indices: Indices) -> "Split":
        """Only these samples. A split that has `hashes` must define it."""
        raise UsageError("data.exclude needs samples with names: image files, or rows of text. Drop it.")

    def cells(self, indices: Indices) -> list[dict[str, Any]]:
        """For samples that came from a table: the user's own columns. It may read the whole table again."""
        return [{} for _ in indices]

    def text(self, index: int) -> str | None:
        """For a sample that is named by its line: what stands there."""
        return None

    def shown(self, index: int) -> str:
        """For `check --sample`: a sample as the model gets it."""
        raise UsageError("--sample is for rows of text and chats. Drop it.")

    def unaugmented(self) -> "Split":
        """The same samples as evaluation would see them, where that can be arranged."""
        return self

    def for_overfitting(self) -> "Split":
        """Without augmentation, unless a training step needs its crops."""
        return self.unaugmented()

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        """For `check`: what there is to know of this and the data's other splits, by heading."""
        return {}

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        """For `check`: what is wrong in this and the data's other splits, as lines by heading."""
        return {}

    def keep_on(self, device: torch.device) -> None:  # noqa: B027
        """Move all samples to `device`, if they are few enough."""


def checksum(*arrays: NDArray[Any], most_bytes: int = 1 << 26) -> str:
    """Of the shapes and contents. From an array above `most_bytes`, evenly spaced rows are taken."""
    value = 0
    for array in arrays:
        rows = np.atleast_1d(array)[:: 1 + array.nbytes // most_bytes]
        value = zlib.crc32(np.ascontiguousarray(rows).data, zlib.crc32(str(array.shape).encode(), value))
    return f"{value:08x}"
