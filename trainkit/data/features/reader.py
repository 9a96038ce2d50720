"""Reads the samples whose features are missing, in loader workers if there are any."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainkit.data.features.pool import Pool
from trainkit.data.features.split import inputs_of
from trainkit.data.split import Indices
from trainkit.data.workers import Calls, Workers

SAMPLES_AT_ONCE = 8
"""Less than a batch. The next chunk is not known until it is claimed, so all workers must share in each one."""


class PoolReader:
    """Its workers start at the first read, so features that are all in the cache cost none."""

    def __init__(self, pool: Pool, workers: int) -> None:
        self._read = functools.partial(pool.read, read=inputs_of)
        self._wanted: list[Indices] = []
        self._workers = Workers(Calls(self._read), self._wanted, workers, pin=False) if workers else None

    def inputs(self, rows: Indices) -> Iterator[Any]:
        """The model's input for each row, in order."""
        self._wanted[:] = np.split(rows, range(SAMPLES_AT_ONCE, len(rows), SAMPLES_AT_ONCE))
        return itertools.chain.from_iterable(self._workers or map(self._read, self._wanted))

    def close(self) -> None:
        if self._workers:
            self._workers.close()
