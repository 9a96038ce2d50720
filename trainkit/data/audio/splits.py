"""Splits of audio files: whole clips for evaluation, and random crops for training."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.audio import spectrograms
from trainkit.data.audio.decoding import RATE, Unreadable, read_clip, read_crop
from trainkit.data.pictures import Originals
from trainkit.data.readers.listing import ListedRows
from trainkit.data.split import UNREADABLE, Indices, Inventory, Request, Split, checksum
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError


@dataclass(frozen=True)
class ClipFiles:
    """All files of a data set, with an entry for each in every array."""

    root: Path
    names: Sequence[str]
    contents: Indices
    lengths: Indices
    targets: NDArray[Any]
    rows: ListedRows | None
    problems: Sequence[str]

    def read(self, file: int, crop: tuple[float, float] | None = None) -> Tensor:
        path = self.root / self.names[file]
        try:
            return torch.from_numpy(read_crop(path, *crop) if crop else read_clip(path, np.inf))
        except Unreadable as error:
            raise UsageError(f"{path} has changed since the run began: {error}. Restore it.") from None


class Clips(Split):
    """A batch is a list of whole clips and their targets. With `crop_seconds`, it has crops, padded to one length."""

    def __init__(self, files: ClipFiles, chosen: Indices, crop_seconds: float | None = None) -> None:
        self._files, self._chosen, self._crop_seconds = files, chosen, crop_seconds

    def __len__(self) -> int:
        return len(self._chosen)

    def read(self, request: Request) -> tuple[Any, Tensor]:
        files = self._chosen[request.indices].tolist()
        targets = torch.from_numpy(self._files.targets[files])
        targets = targets.long() if targets.ndim == 1 else targets.float()
        if self._crop_seconds is None:
            return list(map(self._files.read, files)), targets
        places = (request.seeds / 2.0**64).tolist()
        crops = [self._files.read(file, (self._crop_seconds, place)) for file, place in zip(files, places, strict=True)]
        audio = torch.nn.utils.rnn.pad_sequence(crops, batch_first=True)
        return {"audio": audio, "lengths": torch.tensor(list(map(len, crops)))}, targets

    def finish(self, batch: tuple[Any, Tensor], request: Request) -> tuple[Any, Tensor, Originals]:
        return *batch, Originals(lambda rows: self.pictures(request.indices[rows]))

    def pictures(self, indices: Indices) -> Tensor:
        return torch.stack([spectrograms.picture(self.clip(index)) for index in indices])

    def clip(self, index: int) -> Tensor:
        return self._files.read(self._chosen[index])

    def lengths(self) -> Indices:
        return self._files.lengths[self._chosen]

    def unaugmented(self) -> "Clips":
        return Clips(self._files, self._chosen)

    def for_overfitting(self) -> "Clips":
        return self

    def subset(self, indices: Indices) -> "Clips":
        fewer = copy.copy(self)
        fewer._chosen = self._chosen[indices]
        return fewer

    def inventory(self) -> Inventory:
        return Inventory(self.hashes(), self._files.targets[self._chosen])

    def hashes(self) -> Indices:
        return self._files.contents[self._chosen]

    def fingerprint(self) -> str:
        return checksum(*self.inventory())

    def name(self, index: int) -> str:
        return self._files.names[self._chosen[index]]

    def labels(self) -> Indices | None:
        return self._files.targets[self._chosen].astype(np.int64) if self._files.targets.ndim == 1 else None

    def class_counts(self, classes: int) -> list[int] | None:
        return super().class_counts(classes) or self._files.targets[self._chosen].sum(0, np.int64).tolist()

    def cells(self, indices: Indices) -> list[dict[str, Any]]:
        return self._files.rows(self._chosen[indices]) if self._files.rows else super().cells(indices)

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        return {f"Length of a {name} clip": _in_words(split.lengths() / RATE) for name, split in splits.items()}

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return {UNREADABLE: list(self._files.problems)}


def _in_words(seconds: NDArray[Any]) -> str:
    total = terminal.duration(seconds.sum())
    return f"{seconds.min():.2f} s to {seconds.max():.2f} s, median {np.median(seconds):.2f} s; {total} in all"
