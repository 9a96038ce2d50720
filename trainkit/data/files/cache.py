"""Decodes a set of files once, into a folder that ranks, workers and sweep trials share.

The cache changes speed and nothing else: it holds exactly what decoding would give.
"""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from trainkit.data.files.decoding import Unreadable
from trainkit.data.files.store import Decoded, ImageFiles, Store, Survey
from trainkit.foundations import files as atomic
from trainkit.foundations import process, terminal
from trainkit.foundations.errors import UsageError

_LAYOUT_VERSION = 1
_SAMPLES_FOR_ESTIMATE = 32
_SHARE_OF_FREE_DISK = 0.5


def default_folder() -> Path:
    if "TRAINKIT_CACHE" in os.environ:
        return Path(os.environ["TRAINKIT_CACHE"])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainkit"


def open_store(files: ImageFiles, source: object, folder: Path, byte_limit: float) -> Store:
    """`source` tells apart sets under one root. A `byte_limit` of 0 keeps no pixels."""
    resolution = files.preprocessing.resolution
    settings = [_LAYOUT_VERSION, files.root, source, files.max_pixels, byte_limit > 0]
    settings += [files.preprocessing.channels, resolution, files.preprocessing.interpolation]
    home = folder / f"{files.root.name[:40]}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]}"
    try:
        with atomic.locked(home / ".lock"):
            store = _load(files, home / _state_of(files), byte_limit)
            store = store or _build(files, home / _state_of(files), byte_limit)
    except OSError as error:
        terminal.warn(f"Cannot keep a cache in {folder} ({error.strerror}); data.cache_dir names another place.")
        store = Store(files, _survey(files, None), None)
    extent = f"shorter side at most {resolution} px" if resolution else "full resolution"
    if store.pixels_file:
        terminal.say(f"Cache: {len(files.images):,} images, {terminal.size(store.size)}, {extent}, in {home}")
    elif byte_limit:
        terminal.say(
            f"A cache would take {terminal.size(store.size)} ({extent}), which does not fit data.cache_limit_gb "
            "or the disk. Images are decoded each epoch."
        )
    return store


def _state_of(files: ImageFiles) -> str:
    digest, root = hashlib.sha256(), str(files.root)
    for names in filter(None, (files.images, files.masks)):
        for name in map(names.__getitem__, range(len(names))):
            try:
                found = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118 (three times as fast)
                digest.update(ascii((name, found.st_size, found.st_mtime_ns, found.st_ctime_ns)).encode())
            except OSError:
                digest.update(ascii(name).encode())
    return digest.hexdigest()[:16]


def _load(files: ImageFiles, entry: Path, byte_limit: float) -> Store | None:
    try:
        with np.load(entry / "survey.npz") as arrays:
            fields: dict[str, Any] = dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile):
        return None
    fields["problems"] = dict(json.loads(str(fields["problems"])))
    store, pixels = Store(files, Survey(**fields), None), entry / "pixels.bin"
    if pixels.exists() and store.size <= byte_limit:
        return Store(files, store.survey, pixels) if pixels.stat().st_size == store.size else None
    return None if 0 < store.size <= _room(entry, byte_limit) else store


def _build(files: ImageFiles, entry: Path, byte_limit: float) -> Store:
    # Entries for earlier states of the files, and what a kill has left. A run that has mapped one keeps it.
    for stale in entry.parent.glob("[!.]*"):
        shutil.rmtree(stale, ignore_errors=True)
    entry.mkdir()
    pixels, room = entry / "pixels.bin", _room(entry, byte_limit)
    with pixels.open("wb", buffering=0) as file:
        survey = _survey(files, _Sink(file, room) if room and _estimate(files) <= room else None)
    is_whole = pixels.stat().st_size == Store(files, survey, None).size > 0
    atomic.sync(pixels) if is_whole else pixels.unlink()
    # Written last: an entry without it is not whole.
    arrays: dict[str, Any] = {**vars(survey), "problems": json.dumps(list(survey.problems.items()))}
    with atomic.atomic_path(entry / "survey.npz") as temporary, temporary.open("wb") as index:
        np.savez(index, **arrays)
    return Store(files, survey, pixels if is_whole else None)


def _room(entry: Path, byte_limit: float) -> float:
    return min(byte_limit, _SHARE_OF_FREE_DISK * shutil.disk_usage(entry.parent).free)


def _estimate(files: ImageFiles) -> float:
    sizes = []
    for index in range(0, len(files.images), 1 + len(files.images) // _SAMPLES_FOR_ESTIMATE):
        with suppress(UsageError):
            decoded = files.decode(index)
            sizes.append(decoded.image.size + (decoded.mask.codes.size if decoded.mask else 0))
    return 0.8 * len(files.images) * sum(sizes) / max(len(sizes), 1)  # low, since the sink has the last word


class _Sink:
    """Takes pixels until they no longer fit, and then gives the space back."""

    def __init__(self, file: IO[bytes], room: float) -> None:
        self._file, self._room = file, room

    def write(self, array: Any) -> None:
        self._room -= array.size
        with suppress(OSError):
            if self._room >= 0 and self._file.write(array.tobytes()) == array.size:
                return
        self._room = -1
        self._file.truncate(0)


def _survey(files: ImageFiles, sink: _Sink | None) -> Survey:
    count = len(files.images)
    shapes, checksums = np.zeros((count, 4), np.int64), np.zeros((count, 2), np.int64)
    problems, modes, entries = {}, np.zeros(count if files.masks else 0, "U7"), []
    for index, result in enumerate(terminal.with_progress(_decode_all(files), count, "Decoding images")):
        if isinstance(result, Unreadable):
            problems[index] = str(result)
            continue
        arrays = [result.image]
        shapes[index, :2], checksums[index, 0] = result.image.shape[:2], result.checksum
        if mask := result.mask:
            arrays.append(mask.codes)
            shapes[index, 2:], modes[index] = mask.codes.shape, mask.mode
            checksums[index, 1] = zlib.crc32(mask.codes.tobytes(), zlib.crc32(str(mask.values).encode()))
            entries += [(index, *entry) for entry in zip(mask.values, mask.colors, mask.counts, strict=True)]
        for array in arrays if sink else ():
            sink.write(array)  # type: ignore[union-attr]
    return Survey(shapes, checksums, problems, modes, np.array(entries, np.int64).reshape(-1, 4))


def _decode_all(files: ImageFiles) -> Iterator[Decoded | Unreadable]:
    def attempt(index: int) -> Decoded | Unreadable:
        try:
            return files.decode(index)
        except Unreadable as error:
            return error

    return process.map_in_threads(attempt, range(len(files.images)))
