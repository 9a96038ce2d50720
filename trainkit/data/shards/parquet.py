"""Parquet files, as Hugging Face publishes them.

A row cannot be read without its whole group, so a file is first unpacked to Arrow's uncompressed form.
There each image is a plain span of bytes, as in a tar file.
"""

import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from trainkit.data.shards.rows import Damaged, Row, Span
from trainkit.foundations import pulse
from trainkit.foundations.errors import in_brief, require_packages

_ROWS_AT_ONCE = 256


def layout() -> str:
    """What the positions in an unpacked file depend on."""
    require_packages("Parquet", {"pyarrow": "pyarrow"})
    import pyarrow

    return f"arrow {pyarrow.__version__}"


def unpack(source: Path, destination: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    with source.open("rb") as packed, destination.open("wb") as plain:
        with _reading():
            table = pyarrow.parquet.ParquetFile(packed, page_checksum_verification=True)
            batches = table.iter_batches(_ROWS_AT_ONCE, use_threads=False)
        with pyarrow.ipc.new_stream(plain, table.schema_arrow) as writer:
            while True:
                with _reading():
                    batch = next(batches, None)
                if batch is None:
                    return
                writer.write_batch(batch)
                pulse.tick()


def rows(file: IO[bytes]) -> Iterator[Row]:
    """Of an unpacked file. A row's key is its number, from 0."""
    import pyarrow

    whole = pyarrow.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    number = 0
    for batch in pyarrow.ipc.open_stream(whole):
        pulse.tick()
        columns = [_cells(column, whole.address) for column in batch.columns]
        for cells in zip(*columns, strict=True):
            yield Row(str(number), dict(zip(batch.schema.names, cells, strict=True)))
            number += 1


def class_names(file: IO[bytes]) -> dict[str, list[str]]:
    """Of each column that Hugging Face marks as a `ClassLabel`, or as a list of them."""
    import pyarrow

    file.seek(0)
    metadata = pyarrow.ipc.open_stream(file).schema.metadata or {}
    found = {}
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        for column, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel" and item.get("names"):
                found[column] = _told_apart(list(map(str, item["names"])))
    return found


def _told_apart(names: list[str]) -> list[str]:
    """ImageNet has two classes called crane."""
    first = {name: number for number, name in reversed(list(enumerate(names)))}
    return [name if first[name] == number else f"{name} ({number})" for number, name in enumerate(names)]


def _cells(column: Any, start: int) -> list[Any]:
    """`start` is the address of the file in memory."""
    from pyarrow import types

    if types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:  # Hugging Face's Image
        column = column.flatten()[column.type.get_field_index("bytes")]
    if not (types.is_binary(column.type) or types.is_large_binary(column.type)):
        return [None] * len(column) if types.is_temporal(column.type) else column.to_pylist()  # times may need pandas
    _, offsets, content = column.buffers()
    edges = np.frombuffer(offsets, np.int32 if types.is_binary(column.type) else np.int64)
    edges = edges[column.offset :][: len(column) + 1].tolist()
    return [Span(content.address - start + low, high - low) if high > low else None for low, high in pairwise(edges)]


@contextmanager
def _reading() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise Damaged(in_brief(error, 150)) from None
