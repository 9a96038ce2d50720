"""Tar files in WebDataset's convention: files whose names agree up to the first dot are one sample."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from trainkit.data.shards.rows import Damaged, Row, Span
from trainkit.foundations import pulse
from trainkit.foundations.errors import in_brief

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CHUNK_BYTES = 1 << 20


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


def rows(file: IO[bytes]) -> Iterator[Row]:
    """A column is a file's extension, or else a key in the sample's JSON object."""
    for key, spans in _samples(file):
        described: dict[str, Any] = {}
        problem = None
        if "json" in spans:
            try:
                value = json.loads(spans.pop("json").text(file), strict=False)
                described = value if isinstance(value, dict) else {"json": value}
            except (ValueError, RecursionError) as error:
                problem = f"its .json file is not valid JSON ({in_brief(error, 100)})"
        yield Row(key, described | spans, problem)


def _samples(file: IO[bytes]) -> list[tuple[str, dict[str, Span]]]:
    """A sample's files need not be neighbours, since `tar` packs a folder in any order."""
    samples: list[tuple[str, dict[str, Span]]] = []
    latest: dict[str, dict[str, Span]] = {}
    for path, span in _members(file):
        folder, slash, name = path.removeprefix("./").rpartition("/")
        stem, dot, extension = name.partition(".")
        if not stem or not dot or path.startswith("__"):  # hidden files, and those of macOS and WebDataset itself
            continue
        key = folder + slash + stem
        if key not in latest or extension.lower() in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][extension.lower()] = span
    return samples


def _members(file: IO[bytes]) -> Iterator[tuple[str, Span]]:
    """tarfile takes a bad or missing header for the end. So what follows must be padding, or another archive."""
    if _opener_for(file):
        raise Damaged("it is compressed; name it .tar.gz")
    spans: dict[str, Span] = {}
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
                        spans[member.name] = Span(member.offset_data, member.size)
                        yield member.name, spans[member.name]
                    elif member.islnk() and member.linkname in spans:
                        yield member.name, spans[member.linkname]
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
