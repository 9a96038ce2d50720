"""Images that are read from their shards, and decoded, whenever they are asked for."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.image.decoding import Unreadable
from trainkit.data.image.pixels import decode_pixels
from trainkit.data.image.store import ImageStore, Pixels, checksum_of
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.rows import Blob, Damaged
from trainkit.data.shards.shard_set import ShardSet
from trainkit.data.split import Indices, Sharding


class ShardImages(ImageStore):
    def __init__(
        self, shards: ShardSet, samples: Sequence[NDArray[Any]], preprocessing: Preprocessing, max_pixels: int
    ) -> None:
        """`samples` has an array of `image_index.SAMPLE` for each shard."""
        self.shards = shards
        self.preprocessing = preprocessing
        self.problems = []
        self._samples = samples
        self._max_pixels = max_pixels

    def name(self, file: int) -> str:
        return self.shards.name(file)

    def images(self, files: Indices) -> Iterator[Pixels]:
        contents = self.shards.read(*self.shards.locate(files), self._content)
        for file, content in zip(files.tolist(), contents, strict=True):
            try:
                image = decode_pixels(content, self.preprocessing, self._max_pixels)
            except Unreadable as error:  # a trained model may refuse what the index accepted
                raise Unreadable(f"{self.name(file)}: {error}.") from None
            yield self.preprocessing.reduce(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0).numpy()

    def shapes(self, files: Indices) -> NDArray[np.int64]:
        found = (self._samples[shard][row] for shard, row in zip(*self.shards.locate(files), strict=True))
        return np.array([self.preprocessing.reduced_size(int(one["height"]), int(one["width"])) for one in found])

    def checksums(self, files: Indices) -> NDArray[np.int64]:
        return self.every_checksum()[files, None]

    def every_checksum(self) -> NDArray[np.int64]:
        return np.concatenate([of_shard["checksum"] for of_shard in self._samples])

    def sharding(self, files: Indices) -> Sharding:
        return self.shards.sharding(np.searchsorted(files, self.shards.starts))

    def _content(self, file: IO[bytes], shard: int, row: int) -> bytes:
        offset, size, checksum, _, _ = self._samples[shard][row].tolist()
        content = Blob(file, offset, size).read()
        if checksum_of(content) != checksum:
            raise Damaged(f"{self.name(self.shards.starts[shard] + row)} is not what it was")
        return content
