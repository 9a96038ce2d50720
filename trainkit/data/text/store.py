"""Where tokenised samples are kept: in one cache on disk, or shard by shard."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Indices, Sharding
from trainkit.data.text.samples import Sample


class TokenStore(ABC):
    """Samples by their row. Their tokens are numbered too, end to end."""

    label_sets: list[tuple[str, ...]]
    """Each distinct set of labels. A record's `labels` is a place in this list."""
    problems: list[str]
    """The first of the rows that could not be used."""
    problem_count: int

    @property
    @abstractmethod
    def records(self) -> Any:
        """By the name of a field, an array with its value in each row."""

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def samples(self, rows: Indices) -> list[Sample]: ...

    @abstractmethod
    def stretches(self, starts: Indices, ends: Indices) -> Sequence[NDArray[Any]]:
        """The tokens between each pair of places, which have no break between them."""

    def __len__(self) -> int:
        return len(self.records["tokens_end"])

    @property
    def token_count(self) -> int:
        return int(self.records["tokens_end"][-1]) if len(self) else 0

    @property
    def breaks(self) -> Indices:
        """The first row of each part that is stored by itself, and then the number of rows."""
        return np.array([0, len(self)])

    def token_breaks(self) -> Indices:
        return np.array([self.records["tokens_end"][row - 1] if row else 0 for row in self.breaks], np.int64)

    def sharding(self, bounds: Indices) -> Sharding | None:
        """For a split that has reached these samples at the breaks."""
        return None

    def kept_lengths(self) -> Indices:
        return np.diff(self.records["tokens_end"], prepend=0)
