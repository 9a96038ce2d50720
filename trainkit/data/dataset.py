"""Any `torch.utils.data.Dataset` as a split."""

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


class DatasetSplit(Split):
    def __init__(self, dataset: Any, collate: Collate | None = None) -> None:
        self.dataset = dataset
        self._collate = collate or default_collate
        self._tensors = dataset.tensors if type(dataset) is TensorDataset and collate is None else None
        self.is_resident = collate is None and _is_only_tensors(dataset)
        # Taken now, before reading can fill any cache that the data set keeps.
        self._fingerprint = str(getattr(dataset, "fingerprint", None) or checksum(*_arrays_in(dataset)))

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


def _arrays_in(dataset: Any) -> Iterator[NDArray[Any]]:
    """The numbers that a data set holds in its public attributes. No sample is read."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(dataset, ConcatDataset | Subset) and name in ("dataset", "datasets"):
            for inner in value if name == "datasets" else [value]:
                yield from _arrays_in(inner)
        elif not name.startswith("_") and (name in ("targets", "labels", "indices") or type(value) is not list):
            arrays = map(_as_array, value if isinstance(value, tuple) else [value])
            yield from (array for array in arrays if array is not None)


def _as_array(value: Any) -> NDArray[Any] | None:
    if isinstance(value, Tensor) and value.layout is torch.strided:
        value = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
    elif isinstance(value, list | range) and all(isinstance(item, int | float | np.number) for item in value):
        value = np.asarray(value)
    return value if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf" else None
