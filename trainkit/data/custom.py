"""The user's own data sets, named in the config."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from trainkit.data.bundle import Data
from trainkit.data.dataset import Collate
from trainkit.data.info import DataInfo
from trainkit.data.inputs.base import Input
from trainkit.data.split import Request, Split
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError


def custom(
    train: Any,
    val: Any = None,
    test: Any = None,
    classes: Sequence[str | float] | None = None,
    num_classes: PositiveInt | None = None,
    collate: Collate | None = None,
    self_sharded: bool = False,
    input: Input | None = None,
) -> Data:
    """Any torch Dataset or IterableDataset.

    torch, NumPy and `random` are seeded before each sample, so results do not depend on the number of workers. An
    IterableDataset needs `trainer.steps`, and counts 1,000 steps as an epoch. When it ends it starts over, after a
    call to its `set_epoch` if it has one. On resume it continues from its `state_dict`, or else is read again up to
    its place.

    Args:
        train: The training set, as a `_target_` with its arguments. Arguments may hold further targets, such as
            transforms.
        val: The validation set, in the same form, or null.
        test: The test set, in the same form, or null.
        classes: Class names in index order. By default, the training set's `classes`.
        num_classes: The number of classes, if they have no names. By default, it comes from the training set's
            `targets`.
        collate: A function that makes a batch from a list of samples.
        self_sharded: Set it if your streams already give each rank and worker its own samples. Otherwise each reads the
            whole stream and keeps its share.
        input: The `_target_` of a `trainkit.Input`, with which `predict` reads new files. By default, it reads arrays.
    """
    names = [str(name) for name in classes] if classes else None
    data = Data(train, val, test, classes=names, collate=collate, self_sharded=self_sharded, input=input)
    if data.info.classes:
        if num_classes not in (None, len(data.info.classes)):
            raise UsageError(f"data.num_classes is {num_classes}, but {len(data.info.classes)} are named.")
        return data
    if num_classes is None and isinstance(data.train, Split) and (labels := data.train.labels()) is not None:
        num_classes = int(labels.max()) + 1
    return dataclasses.replace(data, classes=[str(index) for index in range(num_classes or 0)] or None)


def with_input_shape(data: Data) -> DataInfo:
    """Read one sample to learn the shape of the model's input."""
    if isinstance(data.train, Split):
        batch = data.train.read(Request(np.zeros(1, np.int64), np.zeros(1, np.uint64)))
    else:
        batch = next(data.train.one_pass(seed=0, batch_size=1))[1]
    inputs = batch[0] if isinstance(batch, list | tuple) else batch
    shape = tuple(inputs.shape[1:]) if isinstance(inputs, Tensor) else None
    return dataclasses.replace(data.info, input_shape=shape)
