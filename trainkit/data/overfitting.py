"""`trainer.overfit_batches`: a few training samples, the same in every epoch, which are also the validation data."""

import copy
from typing import Any

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.split import Indices, Request, Split, checksum
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import permutation, spread


def with_few_batches(data: Data, batches: int) -> Data:
    if not isinstance(data.train, Split):
        raise UsageError(
            "trainer.overfit_batches picks samples, which a stream cannot do. Use a Dataset with a length."
        )
    few = copy.copy(data)
    # At random, as files are often sorted by class.
    few.train = few.val = _Picked(
        data.train.for_overfitting(), permutation(0, len(data.train))[: batches * data.batch_size]
    )
    few.test = few.sampler = None
    few.shuffle, few.balance, few.repeats = False, False, 1
    return few


class _Picked(Split):
    """Each sample has a fixed seed, so it comes out the same even from a Dataset that augments."""

    def __init__(self, whole: Split, indices: Indices) -> None:
        self._whole, self._indices = whole, indices

    def __len__(self) -> int:
        return len(self._indices)

    def read(self, request: Request) -> Any:
        return self._whole.read(self._in_the_whole(request))

    def finish(self, batch: Any, request: Request) -> Any:
        return self._whole.finish(batch, self._in_the_whole(request))

    def fingerprint(self) -> str:
        return self._whole.fingerprint()

    def digest(self) -> str:
        return checksum(self._indices)

    def name(self, index: int) -> str:
        return self._whole.name(int(self._indices[index]))

    def _in_the_whole(self, request: Request) -> Request:
        indices: Indices = self._indices[np.asarray(request.indices)]
        return Request(indices, spread(0, indices))
