"""Tar files in WebDataset's convention: files whose names agree up to the first dot are one sample."""

import bz2
import gzip
import itertools
import lzma
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from trainkit.data.readers.json_rows import parse_json
from trainkit.data.readers.rows import BadRow, Blob, Damaged, ReadOptions, Row, Rows
from trainkit.foundations import pulse
from trainkit.foundations.errors import in_brief

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CHUNK_BYTES = 1 << 20
_ROWS_FOR_THE_HEADER = 1000
_USUAL_NAMES = {"txt": "text", "cls": "label", "json": "messages"}
"""Of WebDataset's extensions. `json` is a column only where the file holds a list."""


def decompress(source: Path, destination: Path) -> None:
    """By content: a browser may have unpacked the file, and left its name."""
    with source.open("rb") as file:
        opener = _opener_for(file)
    if opener is None:
        shutil.copyfile(source, destination)
        return
    with opener(source) as packed, destination.open("wb") as plain:
        while True:
            try:
                chunk = packed.read(_CHUNK_BYTES)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise Damaged(in_brief(error)) from None
            if not chunk:
                return
            plain.write(chunk)
            pulse.tick()


class TarRows(Rows):
    """A column is a file's extension, or else a key in the sample's JSON object."""

    def __init__(self, file: IO[bytes], name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._samples = _samples(file, options.encoding)
        first = list(itertools.islice(self, _ROWS_FOR_THE_HEADER))
        self.header = list(dict.fromkeys(column for row in first for column in row.cells))
        usual = {column: _USUAL_NAMES.get(column, column.removesuffix(".txt")) for column in self.header}
        self.aliases = {column: name for column, name in usual.items() if name not in self.header}

    def __iter__(self) -> Iterator[Row]:
        for number, (key, blobs) in enumerate(self._samples, start=1):
            described: dict[str, Any] = {}
            problem = None
            try:
                value = parse_json(blobs["json"].text()) if "json" in blobs else {}
                described = value if isinstance(value, dict) else {"json": value}
            except (ValueError, BadRow) as error:
                problem = f"its .json file is not valid JSON ({in_brief(error, 100)})."
            files = {extension: blob for extension, blob in blobs.items() if extension != "json"}
            yield Row(number, described | files, problem, key)


def _samples(file: IO[bytes], encoding: str | None) -> list[tuple[str, dict[str, Blob]]]:
    """A sample's files need not be neighbours, since `tar` packs a folder in any order."""
    samples: list[tuple[str, dict[str, Blob]]] = []
    latest: dict[str, dict[str, Blob]] = {}
    for path, blob in _members(file, encoding):
        folder, slash, name = path.removeprefix("./").rpartition("/")
        stem, dot, extension = name.partition(".")
        if not stem or not dot or path.startswith("__"):  # hidden files, and those of macOS and WebDataset itself
            continue
        key = folder + slash + stem
        if key not in latest or extension.lower() in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][extension.lower()] = blob
    return samples


def _members(file: IO[bytes], encoding: str | None) -> Iterator[tuple[str, Blob]]:
    """tarfile takes a bad or missing header for the end. So what follows must be padding, or another archive."""
    if _opener_for(file):
        raise Damaged("it is compressed; name it .tar.gz")
    blobs: dict[str, Blob] = {}
    size = os.fstat(file.fileno()).st_size
    start: int | None = 0
    while start is not None:
        end = file.seek(start)
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                for member in archive:
                    pulse.tick()
                    end = member.offset_data + -(-member.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
                    if member.issym() or member.issparse():
                        raise Damaged(f"{member.name} is a link or sparse file; pack it with tar --dereference")
                    if member.isfile():
                        blobs[member.name] = Blob(file, member.offset_data, member.size, encoding)
                        yield member.name, blobs[member.name]
                    elif member.islnk() and member.linkname in blobs:
                        yield member.name, blobs[member.linkname]
        except tarfile.TarError as error:
            raise Damaged(f"{error}, after byte {end:,}") from None
        if end + tarfile.BLOCKSIZE > size:
            raise Damaged(f"it breaks off after {size:,} bytes")
        start = _next_archive(file, end)


def _next_archive(file: IO[bytes], end: int) -> int | None:
    """Where more than zeros follow the `end` of an archive's last member."""
    position = file.seek(end)
    while block := file.read(tarfile.BLOCKSIZE):
        if any(block):
            if position == end:
                raise Damaged(f"a header is not valid, after byte {end:,}")
            return position
        position += len(block)
        if position - end > _CHUNK_BYTES:  # as a download leaves it that had reserved its room
            raise Damaged(f"it has only zeros after byte {end:,}")
    return None


def _opener_for(file: IO[bytes]) -> Any:
    head = os.pread(file.fileno(), tarfile.BLOCKSIZE, 0)
    is_plain = head[257:262] == b"ustar"
    return None if is_plain else next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
