import itertools
import os
from array import array
from collections.abc import Iterable, Iterator


class PackedStrings:
    """Many paths in one buffer.

    Reading a list of `str` writes to each one's reference count, so a forked worker would slowly
    come to own a copy of them all.
    """

    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [os.fsencode(string) for string in strings]
        self._buffer = b"".join(encoded)
        self._ends = array("q", itertools.accumulate(map(len, encoded), initial=0))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def encoded(self) -> Iterator[bytes]:
        return (self._buffer[start:end] for start, end in itertools.pairwise(self._ends))

    def __getitem__(self, index: int) -> str:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return os.fsdecode(self._buffer[self._ends[index] : self._ends[index + 1]])
