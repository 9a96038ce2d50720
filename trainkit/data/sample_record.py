"""Which samples a run has used, by their hashes. Weights keep it, so that nothing they have seen is ever scored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainkit.data.split import Indices, Split
from trainkit.data.splits import SPLITS


class SampleRecord(NamedTuple):
    train: Indices
    val: Indices
    test: Indices
    inherited: Indices
    """What else the weights were trained on, as by the run of `init_from`."""

    @staticmethod
    def of(splits: Mapping[str, object], seen: Indices | None) -> "SampleRecord | None":
        """None if nothing is known, as of a stream."""
        found = {name: split.hashes() for name, split in splits.items() if isinstance(split, Split)}
        if found.get("train") is None and seen is None:
            return None
        train, val, test, earlier = (
            np.zeros(0, np.int64) if hashes is None else hashes for hashes in (*map(found.get, SPLITS), seen)
        )
        return SampleRecord(train, val, test, earlier[~np.isin(earlier, train)])

    @staticmethod
    def from_tensors(stored: Mapping[str, Tensor]) -> "SampleRecord":
        return SampleRecord(*(stored[name].numpy().copy() for name in SampleRecord._fields))

    def to_tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(hashes) for name, hashes in self._asdict().items()}

    def seen(self) -> Indices:
        return np.concatenate([self.train, self.inherited])

    def never_scored(self) -> Indices:
        """For a run that continues. With `data.keep_copies`, it scores some of what it has seen."""
        seen = self.seen()
        return seen[~np.isin(seen, np.concatenate([self.val, self.test]))]


def without_seen(split: object, seen: Indices | None) -> tuple[Any, int]:
    """The split, or None if nothing is left; and how many samples were left out."""
    if seen is None or not isinstance(split, Split) or (hashes := split.hashes()) is None:
        return split, 0
    kept = np.flatnonzero(~np.isin(hashes, seen))
    return split if len(kept) == len(split) else split.subset(kept) if len(kept) else None, len(split) - len(kept)
