"""What the index keeps of a shard of images. Making it decodes each image once, as for a folder."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from trainkit.data.cache import Cache, Entry
from trainkit.data.columns.class_label import ClassLabel
from trainkit.data.columns.image import EmbeddedImage
from trainkit.data.files.packed import PackedStrings
from trainkit.data.image.scan import scan
from trainkit.data.image.store import ImageFiles
from trainkit.data.labels import Labels
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.locating import ShardFile
from trainkit.data.readers.rows import Blob, Damaged
from trainkit.data.shards import unpacking
from trainkit.data.shards.index import Parts, key_of
from trainkit.data.table import SampleTable, TypedRows
from trainkit.foundations import pulse

SAMPLE = np.dtype([("offset", "<u8"), ("size", "<u4"), ("checksum", "<i8"), ("height", "<u4"), ("width", "<u4")])
"""All that stays in memory of an image, besides its class."""


def copy_of(shard: ShardFile, size: int) -> Entry | None:
    return None if unpacking.is_ready(shard) else Entry(key_of(shard), size, partial(unpacking.unpack, shard))


def open_unpacked(shard: ShardFile, cache: Cache) -> IO[bytes]:
    copy = copy_of(shard, shard.size)
    return cache.open(copy) if copy else unpacking.open_in_place(shard)


@dataclass(frozen=True)
class ImageIndexer:
    """The first five fields are all that the result depends on."""

    image_column: str | None
    label: ClassLabel
    decoding: Preprocessing
    max_pixels: int
    reads_heic: bool
    cache: Cache
    threads: int

    @property
    def settings(self) -> object:
        return "images", self.image_column, self.label, self.decoding, self.max_pixels, self.reads_heic

    def __call__(self, shard: ShardFile) -> Parts:
        problems: list[str] = []
        try:
            with open_unpacked(shard, self.cache) as file:
                schema = {"image": EmbeddedImage(self.image_column, not shard.is_tar), "label": self.label}
                typed = TypedRows(unpacking.rows(shard, file), schema)
                parts = self._index(typed.table(problems.append), file, problems)
        except Damaged as error:
            parts = self._index(SampleTable.of({}), None, [f"{shard.name}: the shard is damaged ({error})"])
            parts["facts"]["is_damaged"] = True
            return parts
        declared = [
            name for column in typed.use.used.get("label", ()) for name in typed.rows.class_names.get(column, ())
        ]
        parts["facts"] |= {"use": vars(typed.use), "columns": typed.rows.columns, "classes": declared}
        return parts

    def _index(self, table: SampleTable, file: Any, bad_rows: list[str]) -> dict[str, Any]:
        images = table["image"]
        names = [
            str(row - 1) if key is None else f"{key}.{image['column']}"
            for row, key, image in zip(table["row"], table["key"], images, strict=True)
        ]
        blobs = [Blob(file, image["offset"], image["size"]) for image in images]
        contents = _Contents(
            Path(), PackedStrings(names), None, self.decoding, self.max_pixels, self.reads_heic, False, blobs
        )
        found = scan(contents, range(len(table)), None, self.threads, lambda _: pulse.tick())
        labels = Labels.of(table["label"])
        samples = np.zeros(len(table), SAMPLE)
        samples["offset"], samples["size"] = [blob.offset for blob in blobs], [blob.size for blob in blobs]
        samples["height"], samples["width"] = found.shapes[:, :2].T
        samples["checksum"] = found.checksums[:, 0]
        extents = np.delete(found.extents, list(found.problems))
        digest = hashlib.sha256(
            samples["checksum"].tobytes() + labels.numbers.tobytes() + ascii(labels.distinct).encode()
        )
        facts = {
            "bad_rows": bad_rows,
            "problems": sorted(found.problems.items()),
            "labels": labels.distinct,
            "animated": [names[number] for number in np.flatnonzero(found.animated)],
            "digest": digest.hexdigest()[:16],
            "size": file.seek(0, 2) if file else 0,
        }
        deep = extents[extents["type"] != ""]
        return {"samples": samples, "labels": labels.numbers, "extents": deep, "facts": facts, "names": names}


def first_images(shards: Sequence[ShardFile], column: str | None, cache: Cache) -> Iterator[Callable[[], bytes]]:
    """For each image, a function that reads it, until the next is asked for."""
    for shard in shards:
        with suppress(Damaged), open_unpacked(shard, cache) as file:  # indexing will name a damaged one
            typed = TypedRows(unpacking.rows(shard, file), {"image": EmbeddedImage(column, not shard.is_tar)})
            yield from (one.row.cells[one.values["image"]["column"]].read for one in typed if not one.problem)


@dataclass(frozen=True)
class _Contents(ImageFiles):
    blobs: Sequence[Blob] = ()

    def content(self, index: int) -> bytes:
        return self.blobs[index].read()
