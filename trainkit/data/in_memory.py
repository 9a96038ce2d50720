"""Images of one size, held as a single uint8 tensor."""

import functools
import hashlib

import numpy as np
import torch
from torch import Tensor

from trainkit.data.augment import Augment
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices, Inventory, Request, Split, checksum
from trainkit.foundations.nested import to_device

_SHARE_OF_FREE_MEMORY = 0.1


class InMemoryImages(Split):
    is_resident = True

    def __init__(self, images: Tensor, targets: Tensor, preprocessing: Preprocessing, augment: Augment) -> None:
        self._images, self._targets = images, targets
        self._preprocessing, self._augment = preprocessing, augment
        self._labels = targets.numpy()
        self._fingerprint = checksum(images.numpy(), self._labels)

    def __len__(self) -> int:
        return len(self._images)

    def read(self, request: Request) -> tuple[Tensor, Tensor]:
        rows = to_device(torch.from_numpy(request.indices), self._images.device)
        return self._preprocessing.fit(self._images.index_select(0, rows)), self._targets.index_select(0, rows)

    def finish(self, batch: tuple[Tensor, Tensor], request: Request) -> tuple[Tensor, Tensor]:
        return self._augment(batch[0], request.seeds, self._preprocessing), batch[1]

    def fingerprint(self) -> str:
        return self._fingerprint

    def labels(self) -> Indices:
        return self._labels

    def hashes(self) -> Indices:
        return self._hashes

    @functools.cached_property
    def _hashes(self) -> Indices:
        digests = (hashlib.sha1(image.tobytes()).digest()[:8] for image in self._images.cpu().numpy())
        return np.frombuffer(b"".join(digests), np.int64)

    def inventory(self) -> Inventory:
        return Inventory(self._hashes, self._labels)

    def subset(self, indices: Indices) -> Split:
        return InMemoryImages(self._images[indices], self._targets[indices], self._preprocessing, self._augment)

    def unaugmented(self) -> Split:
        return InMemoryImages(self._images, self._targets, self._preprocessing, Augment())

    def keep_on(self, device: torch.device) -> None:
        if device.type != "cuda" or self._images.shape[-2:] != self._preprocessing.size:
            return  # only the CPU resizes uint8
        if self._images.nbytes < _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]:
            self._images, self._targets = self._images.to(device), self._targets.to(device)
