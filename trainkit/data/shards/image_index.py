"""What the index keeps of a shard of images. Making it decodes each image once, as for a folder."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from trainkit.data.cache import Cache, Entry
from trainkit.data.files.packed import PackedStrings
from trainkit.data.files.scanning import is_image_name
from trainkit.data.image.scan import scan
from trainkit.data.image.store import ImageFiles
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.shards import unpacking
from trainkit.data.shards.index import Parts, key_of
from trainkit.data.shards.labels import label_column, label_of
from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.rows import Damaged, Row, Span
from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError, listing

SAMPLE = np.dtype([("offset", "<u8"), ("size", "<u4"), ("checksum", "<i8"), ("height", "<u4"), ("width", "<u4")])
"""All that stays in memory of an image, besides its class."""
_USUAL_COLUMNS = ("image", "img")


def copy_of(shard: ShardFile, size: int) -> Entry | None:
    return None if unpacking.is_ready(shard) else Entry(key_of(shard), size, partial(unpacking.unpack, shard))


def open_unpacked(shard: ShardFile, cache: Cache) -> IO[bytes]:
    copy = copy_of(shard, shard.size)
    return cache.open(copy) if copy else unpacking.open_in_place(shard)


def image_in(row: Row, given: str | None, shard: ShardFile) -> tuple[str, Span | None]:
    """Its name within the shard, and its bytes."""
    spans = {column: cell for column, cell in row.cells.items() if isinstance(cell, Span)}
    if given:
        columns = [given]
    elif shard.is_parquet:
        columns = [column for column in spans if column.lower() in _USUAL_COLUMNS] or list(spans)
    else:
        columns = [column for column in spans if is_image_name(f".{column}")]
    if len(columns) > 1:
        raise UsageError(f"{shard.name}#{row.key} has several images: {listing(columns)}. Set data.image_column.")
    if not columns or columns[0] not in spans:
        return row.key, None
    return row.key if shard.is_parquet else f"{row.key}.{columns[0]}", spans[columns[0]]


@dataclass(frozen=True)
class ImageIndexer:
    """The first five fields are all that the result depends on."""

    image_column: str | None
    label_column: str | None
    decoding: Preprocessing
    max_pixels: int
    reads_heic: bool
    cache: Cache
    threads: int

    @property
    def settings(self) -> object:
        return "images", self.image_column, self.label_column, self.decoding, self.max_pixels, self.reads_heic

    def __call__(self, shard: ShardFile) -> Parts:
        try:
            with open_unpacked(shard, self.cache) as file:
                return self._index(shard, file, list(unpacking.rows(shard, file)))
        except Damaged as error:
            return self._index(shard, None, [], damage=str(error))

    def _index(self, shard: ShardFile, file: Any, rows: list[Row], damage: str | None = None) -> Parts:
        images = [image_in(row, self.image_column, shard) for row in rows]
        names = [name for name, _ in images]
        spans = [span or Span(0, 0) for _, span in images]
        contents = _Contents(
            Path(), PackedStrings(names), None, self.decoding, self.max_pixels, self.reads_heic, False, file, spans
        )
        found = scan(contents, range(len(rows)), None, self.threads, lambda _: pulse.tick())
        problems = dict(found.problems)

        declared = unpacking.class_names(shard, file) if rows else {}
        labels: dict[str, int] = {}
        label_numbers = np.zeros(len(rows), np.uint32)
        for number, (row, (name, span)) in enumerate(zip(rows, images, strict=True)):
            label, problem = None, row.problem or (None if span else "it has no image")
            try:
                label = label_of(row, file, self.label_column, declared)
            except ValueError as error:
                problem = problem or str(error)
            if problem:
                problems[number] = f"{name}: {problem}"
            label_numbers[number] = labels.setdefault(json.dumps(label), len(labels))

        samples = np.zeros(len(rows), SAMPLE)
        samples["offset"], samples["size"] = np.array(spans, np.int64).reshape(-1, 2).T
        samples["height"], samples["width"] = found.shapes[:, :2].T
        samples["checksum"] = found.checksums[:, 0]
        extents = np.delete(found.extents, list(problems))
        columns = list(dict.fromkeys(column for row in rows[:100] for column in row.cells))
        digest = hashlib.sha256(samples["checksum"].tobytes() + label_numbers.tobytes() + ascii(labels).encode())
        facts = {
            "damage": damage,
            "problems": sorted(problems.items()),
            "has_images": any(span for _, span in images),
            "columns": columns,
            "labels": list(labels),
            "classes": declared.get(label_column(columns, self.label_column, declared) or ""),
            "animated": [names[number] for number in np.flatnonzero(found.animated)],
            "digest": digest.hexdigest()[:16],
            "size": file.seek(0, 2) if file else 0,
        }
        deep = extents[extents["type"] != ""]
        return {"samples": samples, "labels": label_numbers, "extents": deep, "facts": facts, "names": names}


def first_images(shards: Sequence[ShardFile], column: str | None, cache: Cache) -> Iterator[Callable[[], bytes]]:
    """For each image, a function that reads it, until the next is asked for."""
    for shard in shards:
        try:
            with open_unpacked(shard, cache) as file:
                spans = (image_in(row, column, shard)[1] for row in unpacking.rows(shard, file))
                yield from (partial(span.read, file) for span in spans if span)
        except Damaged:
            continue  # indexing will name it


@dataclass(frozen=True)
class _Contents(ImageFiles):
    file: Any = None
    spans: Sequence[Span] = ()

    def content(self, index: int) -> bytes:
        return self.spans[index].read(self.file)
