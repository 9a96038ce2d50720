from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainkit.data.pictures import Originals
from trainkit.data.split import Indices, Inventory, Request, Split


class FeatureSplit(Split):
    """A split's features with its targets. A batch's third item leads back to the images, for the report."""

    is_resident = True

    def __init__(self, images: Split, features: Tensor, inventory: Inventory) -> None:
        self.images = images
        self.features = features
        self._inventory = inventory

    def __len__(self) -> int:
        return len(self.features)

    def read(self, request: Request) -> tuple[Tensor, Tensor]:
        targets = torch.from_numpy(self._inventory.targets[request.indices])
        return self.features[
            torch.from_numpy(request.indices)
        ], targets.long() if targets.ndim == 1 else targets.float()

    def finish(self, batch: tuple[Tensor, Tensor], request: Request) -> tuple[Tensor, Tensor, Originals]:
        return *batch, Originals(lambda rows: _pictures_of(self.images, request.indices[rows]))

    def fingerprint(self) -> str:
        return self.images.fingerprint()

    def name(self, index: int) -> str:
        return self.images.name(index)

    def hashes(self) -> Indices:
        return self._inventory.contents

    def inventory(self) -> Inventory:
        return self._inventory

    def cells(self, indices: Indices) -> list[dict[str, Any]]:
        return self.images.cells(indices)

    def labels(self) -> Indices | None:
        return self.images.labels()

    def class_counts(self, classes: int) -> list[int] | None:
        return self.images.class_counts(classes)

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        return self.images.overview({name: split.images for name, split in splits.items()})

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return self.images.findings({name: split.images for name, split in splits.items()})


def inputs_of(samples: Split, indices: Indices) -> Any:
    """The model's inputs, on the CPU, from a split that draws nothing at random."""
    return _batch_of(samples, indices)[0]


def _pictures_of(samples: Split, indices: Indices) -> Tensor:
    inputs, *_, last = _batch_of(samples, indices)
    return last.read(slice(None)) if isinstance(last, Originals) else inputs


def _batch_of(samples: Split, indices: Indices) -> Any:
    request = Request(indices, np.zeros(len(indices), np.uint64))
    return samples.finish(samples.read(request), request)
