"""`data.views`: each training sample several times over, augmented differently."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainkit.data.split import Indices, Request, Split
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import derive, spread


class Views(Split):
    """A batch's input gains an axis, N×views×…. The rest of the batch is that of the first view."""

    def __init__(self, split: Split, count: int) -> None:
        self._split = split
        self._count = count
        self.is_resident = split.is_resident
        self.sharding = split.sharding

    def __len__(self) -> int:
        return len(self._split)

    def read(self, request: Request) -> list[Any]:
        return [self._split.read(view) for view in self._requests(request)]

    def finish(self, batch: list[Any], request: Request) -> Any:
        views = [self._split.finish(*view) for view in zip(batch, self._requests(request), strict=True)]
        if isinstance(views[0], Tensor):
            return torch.stack(views, 1)
        if not isinstance(views[0], list | tuple) or not isinstance(views[0][0], Tensor):
            raise UsageError("data.views needs samples that are a tensor, or a tuple that starts with one.")
        return torch.stack([view[0] for view in views], 1), *views[0][1:]

    def fingerprint(self) -> str:
        return self._split.fingerprint()

    def name(self, index: int) -> str:
        return self._split.name(index)

    def cells(self, indices: Indices) -> list[dict[str, Any]]:
        return self._split.cells(indices)

    def labels(self) -> Indices | None:
        return self._split.labels()

    def keep_on(self, device: torch.device) -> None:
        self._split.keep_on(device)

    def _requests(self, request: Request) -> list[Request]:
        seeds: Any = np.asarray(request.seeds)
        return [Request(request.indices, spread(derive(view), seeds)) for view in range(self._count)]
