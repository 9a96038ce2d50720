"""Decodes a set of files once, into a folder that ranks, workers and sweep trials share.

The cache changes speed and nothing else: it holds exactly what decoding would give.
"""

import dataclasses
import hashlib
import json
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from trainkit.data.files.store import ImageFiles, Pixels, Store, Survey
from trainkit.data.files.survey import survey
from trainkit.foundations import files as atomic
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError

_LAYOUT_VERSION = 2
_CHUNK_BYTES = 1 << 20
_SAMPLES_FOR_ESTIMATE = 32
_SHARE_OF_FREE_DISK = 0.5


def default_folder() -> Path:
    if "TRAINKIT_CACHE" in os.environ:
        return Path(os.environ["TRAINKIT_CACHE"])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainkit"


def open_store(files: ImageFiles, source: object, folder: Path, byte_limit: float) -> Store:
    """`source` tells apart sets under one root. A `byte_limit` of 0 keeps no pixels."""
    state = _state_of(files)
    home = _home(files, source, folder, byte_limit)
    entry = home / state
    try:
        # First without the lock, so that the ranks verify a warm cache side by side.
        store = _load(files, entry, byte_limit) or _from_training(files, source, folder, state, byte_limit)
        if store is None:
            with atomic.locked(home / ".lock"):
                store = _load(files, entry, byte_limit, say_if_damaged=True) or _build(files, entry, byte_limit)
    except OSError as error:
        terminal.warn(f"Cannot keep a cache in {folder} ({error.strerror}); data.cache_dir names another place.")
        store = Store(files, survey(files, None), None)
    resolution = files.preprocessing.resolution
    extent = f"shorter side at most {resolution} px" if resolution else "full resolution"
    if store.pixels_file:
        place = store.pixels_file.parent.parent
        terminal.say(f"Cache: {len(files.images):,} images, {terminal.size(store.size)}, {extent}, in {place}")
    elif byte_limit and store.size:
        terminal.say(
            f"A cache would take {terminal.size(store.size)} ({extent}), which does not fit data.cache_limit_gb "
            "or the disk. Images are decoded each epoch."
        )
    return store


def _home(files: ImageFiles, source: object, folder: Path, byte_limit: float) -> Path:
    preprocessing = files.preprocessing
    settings = [_LAYOUT_VERSION, files.root, source, files.max_pixels, files.reads_heic, byte_limit > 0]
    settings += [preprocessing.channels, preprocessing.bands, preprocessing.resolution, preprocessing.interpolation]
    settings += ["measured" if files.measures_range else preprocessing.pixel_range]
    return folder / f"{files.root.name[:40]}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]}"


def _from_training(files: ImageFiles, source: object, folder: Path, state: str, byte_limit: float) -> Store | None:
    """Evaluation is given the pixel range that training measured, and can use training's cache."""
    if files.measures_range:
        return None
    measuring = dataclasses.replace(files, measures_range=True)
    store = _load(measuring, _home(measuring, source, folder, byte_limit) / state, byte_limit)
    return store if store and store.files.preprocessing == files.preprocessing else None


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


def _load(files: ImageFiles, entry: Path, byte_limit: float, say_if_damaged: bool = False) -> Store | None:
    if not (entry / "checksums.json").exists():
        return None
    try:
        expected = atomic.read_json(entry / "checksums.json")
        _verify(entry / "survey.npz", expected)
        with np.load(entry / "survey.npz") as arrays:
            fields: dict[str, Any] = dict(arrays)
        fields["problems"] = dict(json.loads(str(fields["problems"])))
        store = Store(files, Survey(**fields), None)
        if "pixels.bin" in expected and store.size <= byte_limit:
            _verify(entry / "pixels.bin", expected)
            return Store(files, store.survey, entry / "pixels.bin")
    except OSError:
        if say_if_damaged:
            terminal.say(f"The cache in {entry.parent} is damaged, so it is built again.")
        return None
    return None if 0 < store.size <= _room(entry, byte_limit) else store


def _verify(path: Path, expected: dict[str, Any]) -> None:
    if _size_and_checksum(path) != expected.get(path.name):
        raise OSError(f"{path} is not as it was written")


def _size_and_checksum(path: Path) -> list[int]:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        return [file.tell(), checksum]


def _build(files: ImageFiles, entry: Path, byte_limit: float) -> Store:
    # Entries for earlier states of the files, and what a kill has left. A run that has mapped one keeps it.
    for stale in entry.parent.glob("[!.]*"):
        shutil.rmtree(stale, ignore_errors=True)
    entry.mkdir()
    pixels = entry / "pixels.bin"
    room = _room(entry, byte_limit)
    if room and _estimate(files) > room:
        room = 0
    found, sink = _decode_into(pixels, files, room)
    store = Store(files, found, None)
    # Only now is the set's pixel range known.
    if sink.size and store.files.preprocessing.pixel_range not in (None, files.preprocessing.pixel_range):
        found, sink = _decode_into(pixels, store.files, room)
    is_whole = sink.size == store.size > 0
    atomic.sync(pixels) if is_whole else pixels.unlink()
    arrays: dict[str, Any] = {**vars(found), "problems": json.dumps(list(found.problems.items()))}
    with atomic.atomic_path(entry / "survey.npz") as temporary, temporary.open("wb") as index:
        np.savez(index, **arrays)
    checksums = {"survey.npz": _size_and_checksum(entry / "survey.npz")}
    if is_whole:
        checksums["pixels.bin"] = [sink.size, sink.checksum]
    atomic.write_json(entry / "checksums.json", checksums)  # last: an entry without it is not whole
    return Store(files, found, pixels if is_whole else None)


def _decode_into(path: Path, files: ImageFiles, room: float) -> tuple[Survey, "_Sink"]:
    with path.open("wb", buffering=0) as file:
        sink = _Sink(file, room)
        return survey(files, sink.write if room else None), sink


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
        self._file = file
        self._room = room
        self.size = 0
        self.checksum = 0

    def write(self, array: Pixels) -> None:
        content = array.tobytes()
        with suppress(OSError):
            if self.size + len(content) <= self._room and self._file.write(content) == len(content):
                self.size += len(content)
                self.checksum = zlib.crc32(content, self.checksum)
                return
        self._room = 0
        self.size = 0
        self._file.truncate(0)
