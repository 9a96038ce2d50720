import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from trainkit.data.audio import decoding
from trainkit.data.columns.audio import Audio
from trainkit.data.inputs.base import Example, Item, Prepared
from trainkit.data.inputs.files import FileInput
from trainkit.foundations import process
from trainkit.foundations.paths import local_path


class AudioClips(FileInput):
    """Audio files, their bytes, or `(samples, rate)` as soundfile reads them. A table lists files under `path`.

    Args:
        max_seconds: A longer clip is refused.
    """

    usage = "CLIPS"
    file_type = Audio

    def __init__(self, max_seconds: float = decoding.MAX_SECONDS) -> None:
        self.max_seconds = max_seconds

    def read(self, sources: Sequence[Any]) -> Iterable[Item]:
        return process.map_in_threads(self._read, self.undecoded(sources))

    def prepare(self, items: Sequence[Item]) -> Prepared:
        return Prepared([item.value for item in items], items)

    def is_one(self, given: Any) -> bool:
        return not isinstance(given, list | tuple) or _is_samples_and_rate(given)

    def example(self) -> Example:
        generator = torch.Generator().manual_seed(0)
        shapes = (2, decoding.RATE), (1, 7001), (3, 2 * decoding.RATE + 99)
        batch, *others = ({"audio": 0.1 * torch.randn(shape, generator=generator)} for shape in shapes)
        return Example(batch, {"audio": {1: "samples"}}, others)

    def metadata(self) -> Mapping[str, Any]:
        return {"sample_rate": decoding.RATE, "channels": 1}

    def _read(self, item: Item) -> Item:
        try:
            return item if item.problem else replace(item, value=torch.from_numpy(self._samples(item.value)))
        except decoding.Unreadable as error:
            return replace(item, value=None, problem=str(error))

    def _samples(self, source: Any) -> decoding.Samples:
        if isinstance(source, str | os.PathLike | bytes):
            return decoding.read_clip(source if isinstance(source, bytes) else local_path(source), self.max_seconds)
        if not _is_samples_and_rate(source):
            raise decoding.Unreadable("give a path, a file's bytes, or (samples, rate)")
        samples = np.asarray(source[0])
        if samples.dtype.kind != "f" or samples.ndim > 2 or samples.shape[1:] > samples.shape[:1]:
            raise decoding.Unreadable("its samples must be floats from -1 to 1, with a column for each channel")
        return decoding.as_clip(samples, source[1], self.max_seconds)


def _is_samples_and_rate(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], int)
