"""The samples of all splits as one list."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import Indices, Split

T = TypeVar("T")


class Pool:
    """They are in the order of their names, which is the same for every fold and reads shards one after another."""

    def __init__(self, splits: Mapping[str, Split]) -> None:
        self.splits = dict(splits)
        names = [split.name(index) for split in splits.values() for index in range(len(split))]
        self._order = np.array(sorted(range(len(names)), key=names.__getitem__))
        self.names = [names[position] for position in self._order]
        self.sides = self.joined(lambda name, split: np.full(len(split), name))
        """The name of each sample's split."""
        self.indices: Indices = self.joined(lambda _, split: np.arange(len(split)))
        """Each sample's place in that split."""

    def __len__(self) -> int:
        return len(self.names)

    def joined(self, column: Callable[[str, Split], NDArray[Any]]) -> NDArray[Any]:
        """`column` gives a value for each sample of a split."""
        return np.concatenate([column(name, split) for name, split in self.splits.items()])[self._order]

    def rows_of(self, name: str) -> Indices:
        """The positions of a split's samples, in its own order."""
        rows = np.flatnonzero(self.sides == name)
        return rows[np.argsort(self.indices[rows])]

    def read(self, rows: Indices, read: Callable[[Split, Indices], Iterable[T]]) -> list[T]:
        """`read` gives an item for each of some samples of one split."""
        items: dict[int, T] = {}
        for name, split in self.splits.items():
            if len(own := rows[self.sides[rows] == name]):
                items.update(zip(own.tolist(), read(split, self.indices[own]), strict=True))
        return [items[row] for row in rows.tolist()]
