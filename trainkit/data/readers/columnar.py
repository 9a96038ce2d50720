"""Parquet files, and the Arrow files that Hugging Face's `datasets` saves."""

import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from trainkit.data.readers.rows import Blob, Damaged, ReadOptions, Row, Rows
from trainkit.foundations import pulse
from trainkit.foundations.errors import in_brief

_ROWS_AT_ONCE = 256


class _Columnar(Rows):
    pads_with_nulls = True

    def __init__(self, schema: pa.Schema, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.header = schema.names
        self.class_names = _class_names(schema)

    def _rows(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Row]:
        columns, number = self.columns, 0
        with _reading():
            for batch in batches:
                pulse.tick()
                for cells in zip(*map(self._cells, batch.columns), strict=True):
                    number += 1
                    yield Row(number, dict(zip(columns, cells, strict=True)))

    def _cells(self, column: pa.Array) -> list[Any]:
        is_time = pa.types.is_temporal(column.type)  # as Python objects, times may need pandas
        return (column.cast(pa.string()) if is_time else column).to_pylist()


class ParquetRows(_Columnar):
    def __init__(self, file: IO[bytes], name: str, options: ReadOptions) -> None:
        self._file = _parquet_file(file)
        super().__init__(self._file.schema_arrow, name, options)

    def __iter__(self) -> Iterator[Row]:
        return self._rows(self._file.iter_batches(_ROWS_AT_ONCE, use_threads=False))


class ArrowRows(_Columnar):
    """The file is not compressed, so each image is a plain span of bytes, as in a tar file."""

    def __init__(self, file: IO[bytes], name: str, options: ReadOptions) -> None:
        self._file = file
        with _reading():
            self._whole = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            super().__init__(pa.ipc.open_stream(self._whole).schema, name, options)

    def __iter__(self) -> Iterator[Row]:
        return self._rows(iter(pa.ipc.open_stream(self._whole)))

    def _cells(self, column: pa.Array) -> list[Any]:
        if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:  # Hugging Face's Image
            column = column.flatten()[column.type.get_field_index("bytes")]
        if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
            return super()._cells(column)
        _, offsets, content = column.buffers()
        edges = np.frombuffer(offsets, np.int32 if pa.types.is_binary(column.type) else np.int64)
        start = content.address - self._whole.address
        return [
            Blob(self._file, start + low, high - low, self.options.encoding) if high > low else None
            for low, high in pairwise(edges[column.offset :][: len(column) + 1].tolist())
        ]


def parquet_to_arrow(source: Path, destination: Path) -> None:
    """A Parquet row cannot be read without its whole group, so a shard of images is first unpacked."""
    with source.open("rb") as packed, destination.open("wb") as plain:
        table = _parquet_file(packed)
        batches = table.iter_batches(_ROWS_AT_ONCE, use_threads=False)
        with pa.ipc.new_stream(plain, table.schema_arrow) as writer:
            while True:
                with _reading():
                    batch = next(batches, None)
                if batch is None:
                    return
                writer.write_batch(batch)
                pulse.tick()


def _parquet_file(file: IO[bytes]) -> Any:
    import pyarrow.parquet

    with _reading():
        return pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Of each column that Hugging Face marks as a `ClassLabel`, or as a list of them."""
    found = {}
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and isinstance(item.get("names"), list):
                found[column] = _told_apart(list(map(str, item["names"])))
    return found


def _told_apart(names: list[str]) -> list[str]:
    """ImageNet has two classes called crane."""
    first = {name: number for number, name in reversed(list(enumerate(names)))}
    return [name if first[name] == number else f"{name} ({number})" for number, name in enumerate(names)]


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Damaged(in_brief(error, 150)) from None
