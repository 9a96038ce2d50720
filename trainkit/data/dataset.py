"""Any `torch.utils.data.Dataset` as a split."""

import json
import zlib
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset, default_collate

from trainkit.data.split import Indices, Request, Split, checksum
from trainkit.foundations import pulse
from trainkit.foundations.arguments import IS_FUNCTION
from trainkit.foundations.seeds import seed_globals

Collate = Annotated[Callable[[list[Any]], Any], IS_FUNCTION]
_MOST_ROWS_COMPARED = 100_000


class DatasetSplit(Split):
    def __init__(self, dataset: Any, collate: Collate | None = None) -> None:
        self.dataset = dataset
        self._collate = collate or default_collate
        self._tensors = dataset.tensors if type(dataset) is TensorDataset and collate is None else None
        self.is_resident = collate is None and _is_only_tensors(dataset)
        # Taken now, before reading can fill any cache that the data set keeps.
        stated = getattr(dataset, "fingerprint", None)
        self._fingerprint = str(stated or checksum(*_arrays_in(dataset)))
        self.tables = None if stated or not (found := list(_tables_in(dataset))) else checksum(*found)
        """A checksum of those that it holds, if any."""

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, request: Request) -> Any:
        if self._tensors is not None:
            rows = torch.from_numpy(request.indices)
            return [tensor.index_select(0, rows.to(tensor.device)) for tensor in self._tensors]
        samples = []
        for index, seed in zip(request.indices.tolist(), request.seeds.tolist(), strict=True):
            pulse.tick()
            seed_globals(seed)
            samples.append(self.dataset[index])
        return self._collate(samples)

    def fingerprint(self) -> str:
        return self._fingerprint

    def digest(self) -> str:
        return self.tables or super().digest()

    def labels(self) -> Indices | None:
        return _labels_of(self.dataset)


def class_names(dataset: Any) -> list[str] | None:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    return None if names is None else [str(name) for name in names]


def _is_only_tensors(dataset: Any) -> bool:
    """A subclass may do any work for a sample."""
    if type(dataset) is Subset:
        return _is_only_tensors(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return all(map(_is_only_tensors, dataset.datasets))
    return type(dataset) is TensorDataset


def _labels_of(dataset: Any) -> Indices | None:
    if isinstance(dataset, Subset):
        labels = _labels_of(dataset.dataset)
        return None if labels is None else labels[np.asarray(dataset.indices)]
    if isinstance(dataset, TensorDataset):
        found = dataset.tensors[1] if len(dataset.tensors) > 1 else None
    else:
        found = getattr(dataset, "targets", getattr(dataset, "labels", None))
    labels = _as_array(found)
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu" or len(labels) != len(dataset):
        return None
    return labels.astype(np.int64)


def _held_by(dataset: Any) -> Iterator[tuple[str, Any]]:
    """Its public attributes, and those of the data sets that it wraps. No sample is read."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(dataset, ConcatDataset | Subset) and name in ("dataset", "datasets"):
            for inner in value if name == "datasets" else [value]:
                yield from [("", inner), *_held_by(inner)]
        elif not name.startswith("_"):
            yield name, value


def _arrays_in(dataset: Any) -> Iterator[NDArray[Any]]:
    for name, value in _held_by(dataset):
        if name in ("targets", "labels", "indices") or type(value) is not list:
            arrays = map(_as_array, value if isinstance(value, tuple) else [value])
            yield from (array for array in arrays if array is not None)


def _tables_in(dataset: Any) -> Iterator[NDArray[Any]]:
    """As text: pandas' and Arrow's tables, Hugging Face's data sets, and lists of rows."""
    for value in dataset, *(value for _, value in _held_by(dataset)):
        package = type(value).__module__.partition(".")[0]
        if package not in ("pandas", "pyarrow", "datasets", "builtins") or not hasattr(value, "__len__"):
            continue
        chosen = list(range(0, len(value), 1 + len(value) // _MOST_ROWS_COMPARED))
        if hasattr(value, "iloc"):
            rows = value.iloc[chosen].to_numpy().tolist()
        elif package == "datasets" and hasattr(value, "with_format"):
            rows = value.with_format("arrow")[chosen].to_pylist()
        elif hasattr(value, "to_pylist"):
            rows = value.take(chosen).to_pylist() if chosen else []
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            rows = [value[row] for row in chosen]
        else:
            continue
        yield np.array(
            [len(value), *(zlib.crc32(json.dumps(row, default=_plain, skipkeys=True).encode()) for row in rows)]
        )


def _plain(cell: Any) -> Any:
    """Other objects count for nothing, as their text may hold an address."""
    if isinstance(cell, bytes):
        return zlib.crc32(cell)
    return None if (array := _as_array(cell)) is None else checksum(array)


def _as_array(value: Any) -> NDArray[Any] | None:
    if isinstance(value, Tensor) and value.layout is torch.strided:
        value = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
    elif isinstance(value, list | range) and all(isinstance(item, int | float | np.number) for item in value):
        value = np.asarray(value)
    return value if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf" else None
