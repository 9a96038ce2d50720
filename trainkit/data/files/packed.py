import itertools
import os
from collections.abc import Iterable, Iterator

import numpy as np


class PackedStrings:
    """Many paths in one buffer.

    Reading a list of `str` writes to each one's reference count, so a forked worker would slowly
    come to own a copy of them all.
    """

    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [os.fsencode(string) for string in strings]
        self._buffer = b"".join(encoded)
        self._ends = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def encoded(self) -> Iterator[bytes]:
        return (self._buffer[start:end] for start, end in itertools.pairwise(self._ends.tolist()))

    def __getitem__(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return os.fsdecode(self._buffer[self._ends[index] : self._ends[index + 1]])
