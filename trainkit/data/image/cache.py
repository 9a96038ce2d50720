"""Decodes a set of image files once, for all ranks, workers and sweep trials. It holds just what decoding would give.

A hash of its name puts each file in one of up to 64 blocks. A block has two entries in the cache: its scan and, if the
set fits, its pixels. When files change, their blocks are written again, and take the rest from their earlier versions.
"""

import dataclasses
import functools
import hashlib
import io
import math
import os
import zlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from trainkit.data.cache import Cache, Entry, Mapped, Pin, key_for
from trainkit.data.files.node import Node
from trainkit.data.image.pixel_range import SIXTEEN_BITS, Range, measured_range
from trainkit.data.image.scan import progress_bar, scan
from trainkit.data.image.store import ImageFiles, Pixels, Scan, Store
from trainkit.data.split import Indices
from trainkit.foundations import pulse, terminal

_LAYOUT_VERSION = 5
_MOST_BITS = 6  # each block holds a file descriptor, of which macOS allows 256
_FEWEST_FILES_IN_A_BLOCK = 64
_SAMPLES_FOR_ESTIMATE = 32
_LOW_ESTIMATE = 0.8  # the real sizes have the last word


def open_store(files: ImageFiles, source: object, cache: Cache, keeps_pixels: bool, node: Node) -> Store:
    """`source` tells apart sets under one root. Collective."""
    members = _blocks_of(files)
    by_rank = node.group.gather({bits: _name_of(files, bits, members[bits]) for bits in node.own_share(list(members))})
    names = {bits: name for part in node.among(by_rank) for bits, name in part.items()}
    blocks = {names[bits]: indices for bits, indices in members.items()}
    on_any_node = {name for part in by_rank for name in part.values()}
    cache_of = partial(ImageCache, source, cache, keeps_pixels, node, blocks, on_any_node)
    # A model that was trained on 8-bit images has no range. It shares its training's cache, unless a file needs one.
    images = cache_of(files if files.preprocessing.pixel_range else _with_range(files, SIXTEEN_BITS))

    store, failure, verified = None, None, []
    try:  # nodes may fail apart, so no collective lies within
        found = images.scan(partial(_is_final, images.files, files))
        if not _is_final(images.files, files, found):
            images.drop_pixels()
            images = cache_of(files.with_range_from(found))
            found = images.scan(lambda _: True)
        entries, pin = images.pixels(found)
        verified = [cache.mapped(entry).stamp for entry in node.own_share(entries)]
    except OSError as error:
        failure = error
    verified = [stamp for part in node.among(node.group.gather(verified)) for stamp in part]
    try:
        if not failure:
            mapped = [cache.mapped(entry, verified) for entry in entries]
            store = Store(files, found, mapped, list(blocks.values()), pin)
    except OSError as error:
        failure = error
    cache.report(node.group, failure)
    if store is None:
        images.drop_pixels()
        with progress_bar(len(files.images)) as advance:
            return Store(files, scan(files, range(len(files.images)), None, math.ceil(node.cores), advance))
    if keeps_pixels:
        _describe(store, cache)
    return store


@dataclasses.dataclass
class ImageCache:
    source: object
    cache: Cache
    keeps_pixels: bool
    node: Node
    blocks: dict[str, Indices]
    """The files of each, by a name that changes with them."""
    current: Collection[str]
    """Those names, and those for other nodes' copies of the files."""
    files: ImageFiles

    def __post_init__(self) -> None:
        files, how = self.files, self.files.preprocessing
        reading = files.root, self.source, files.max_pixels, files.reads_heic, self.keeps_pixels
        decoding = how.channels, how.bands, how.pixel_range, how.resolution, how.interpolation
        self._set = key_for("images", _LAYOUT_VERSION, reading, decoding)
        self._advance: Callable[[int], None] = lambda _: pulse.tick()
        self._decoded: Counter[str] = Counter()
        self._stored = {key.removeprefix(f"{self._set}-scan-") for key in self.cache.keys(f"{self._set}-scan")}

    def scan(self, wants_pixels: Callable[[Scan], bool]) -> Scan:
        """Decodes what no process has yet. The pixels are kept if a sample says that they fit and are wanted."""
        for name in self._stored:  # so that other entries make room first
            self.cache.touch(self._key("scan", name))
            self.cache.touch(self._key("pixels", name))

        @functools.cache
        def bytes_per_file() -> float:
            if self._stored and not self.cache.keys(f"{self._set}-pixels"):
                return 0  # they were not wanted before, and `pixels` will add them if that has changed
            sample = self._sample()
            size = sample.sizes(self.files.preprocessing.channels).mean()
            fits = _LOW_ESTIMATE * size * len(self.files.images) <= self._room()
            return size if fits and wants_pixels(sample) else 0

        def write(name: str, path: Path) -> None:
            if self.keeps_pixels and (size := int(bytes_per_file() * len(self.blocks[name]))):
                states, found = self.cache.make_anew(self._key("pixels", name), size, partial(self._write_pixels, name))
            else:
                states, found = self._build(name, None)
            with path.open("wb") as file:
                np.save(file, states)
                found.save(file)

        entries = self._scans = [Entry(self._key("scan", name), 0, partial(write, name)) for name in self.blocks]
        with self.cache.pinned(*entries):
            self._complete(entries)
            parts = [_unpacked(self.cache.mapped(entry))[1] for entry in entries]
        self._evict_stale(within="")
        return Scan.joined(parts).take(np.argsort(np.concatenate(list(self.blocks.values()))))

    def pixels(self, found: Scan) -> tuple[list[Entry], Pin | None]:
        """An entry for each block, or none if they do not all fit. The pin keeps them and their scans."""

        def write(name: str, path: Path) -> None:
            if not np.array_equal(self._write_pixels(name, path)[1].checksums, found.checksums[self.blocks[name]]):
                raise OSError("an image has just changed")

        sizes = found.sizes(self.files.preprocessing.channels)
        beside = sum(self.cache.size_of(entry.key) for entry in self._scans)
        if not (self.keeps_pixels and 0 < sizes.sum() <= self._room() - beside):
            self.drop_pixels()
            self.cache.trim()
            return [], None
        entries = [
            Entry(self._key("pixels", name), int(sizes[indices].sum()), partial(write, name))
            for name, indices in self.blocks.items()
        ]
        pin = self.cache.pinned(*self._scans, *entries)
        self._complete(entries)
        return entries, pin

    def drop_pixels(self) -> None:
        for name in self.blocks:
            self.cache.evict(self._key("pixels", name))

    def _key(self, kind: str, name: str) -> str:
        return f"{self._set}-{kind}-{name}"

    def _room(self) -> float:
        return self.cache.room_for({self._key(kind, name) for kind in ("scan", "pixels") for name in self.blocks})

    def _sample(self) -> Scan:
        for name in self._stored:
            if stored := self.cache.find(self._key("scan", name)):
                return _unpacked(stored)[1]
        count = len(self.files.images)
        return scan(self.files, range(0, count, 1 + count // _SAMPLES_FOR_ESTIMATE), None, 1, lambda _: None)

    def _complete(self, entries: list[Entry]) -> None:
        """`entries` has one for each block."""
        names = dict(zip(entries, self.blocks, strict=True))
        missing = [entry for entry in entries if not self.cache.has(entry.key)]
        order = deque(missing)
        # Ranks start far apart, so that they share the work also where a lock holds only within its node.
        order.rotate(-(len(order) * self.node.group.rank // self.node.group.size))
        with progress_bar(sum(len(self.blocks[names[entry]]) for entry in missing)) as self._advance:
            for name in map(names.__getitem__, self.cache.as_completed(order)):
                self._advance(max(len(self.blocks[name]) - self._decoded.pop(name, 0), 0))
                self._evict_stale(within=_bits_in(name))

    def _evict_stale(self, within: str) -> None:
        """Earlier versions of the blocks whose bits start so. A live run keeps its own until a later start."""
        for name in self._stored.difference(self.current):
            if _bits_in(name).startswith(within) and self.cache.evict(self._key("pixels", name)):
                self.cache.evict(self._key("scan", name))

    def _write_pixels(self, name: str, path: Path) -> tuple[Indices, Scan]:
        with path.open("wb") as file:
            return self._build(name, file)

    def _build(self, name: str, output: IO[bytes] | None) -> tuple[Indices, Scan]:
        """The state of each of a block's files, and their scan. `output` takes their pixels, in order."""
        indices = self.blocks[name]
        states = _states_of(self.files, indices)
        is_new = np.ones(len(indices), bool)
        parts, places = [], []
        copies: dict[int, Pixels] = {}
        for old_states, old, pixels in self._earlier_versions(name, with_pixels=bool(output)):
            _, same, rows = np.intersect1d(states, old_states, return_indices=True)
            same, rows = same[is_new[same]], rows[is_new[same]]
            is_new[same] = False
            parts.append(old.take(rows))
            places.append(same)
            copies |= {index: pixels[row] for index, row in zip(indices[same], rows, strict=True) if pixels}
        waiting = deque(sorted(copies))

        def keep(index: float, pixels: Pixels) -> None:
            assert output
            while waiting and waiting[0] < index:
                output.write(copies[waiting.popleft()].data)
            output.write(pixels.tobytes())

        new = indices[is_new].tolist()
        parts.append(scan(self.files, new, keep if output else None, math.ceil(self.node.cores), self._advance))
        self._decoded[name] += len(new)
        if output:
            keep(math.inf, np.empty(0, np.uint8))
        return states, Scan.joined(parts).take(np.argsort(np.concatenate([*places, np.flatnonzero(is_new)])))

    def _earlier_versions(self, name: str, with_pixels: bool) -> Iterator[tuple[Indices, Scan, list[Pixels]]]:
        """Of a block, also from when the set had more or fewer. Each has its files' states, scan and pixels."""
        bits = _bits_in(name)
        for other in self._stored:
            is_related = bits.startswith(_bits_in(other)) or _bits_in(other).startswith(bits)
            if is_related and (stored := self.cache.find(self._key("scan", other))):
                states, found = _unpacked(stored)
                if not with_pixels:
                    yield states, found, []
                elif pixels := self.cache.find(self._key("pixels", other)):
                    ends = np.cumsum(found.sizes(self.files.preprocessing.channels))
                    yield states, found, np.split(pixels.array, ends)


def _blocks_of(files: ImageFiles) -> dict[str, Indices]:
    """The files of each, by the first bits of their names' hashes."""
    count = len(files.images)
    length = min(max(count // _FEWEST_FILES_IN_A_BLOCK, 1).bit_length() - 1, _MOST_BITS)
    numbers = np.fromiter(map(zlib.crc32, files.images.encoded()), np.int64, count) >> (32 - length)
    return {f"{number + (1 << length):b}": np.flatnonzero(numbers == number) for number in np.unique(numbers).tolist()}


def _name_of(files: ImageFiles, bits: str, indices: Indices) -> str:
    return key_for(bits, _states_of(files, indices).tobytes())


def _bits_in(name: str) -> str:
    return name.partition("-")[0]


def _states_of(files: ImageFiles, indices: Indices) -> Indices:
    """For each file, a hash of its name, size and times, and its mask's."""
    root, digests = str(files.root), []
    for index in indices.tolist():
        facts: list[object] = []
        for name in (files.images[index], files.masks[index]) if files.masks else (files.images[index],):
            facts.append(name)
            with suppress(OSError):
                found = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118 (three times as fast)
                facts += found.st_size, found.st_mtime_ns, found.st_ctime_ns
        digests.append(hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(digests), np.int64)


def _unpacked(stored: Mapped) -> tuple[Indices, Scan]:
    file = io.BytesIO(stored.array.data)
    return np.load(file), Scan.load(file)


def _with_range(files: ImageFiles, pixel_range: Range) -> ImageFiles:
    return dataclasses.replace(files, preprocessing=dataclasses.replace(files.preprocessing, pixel_range=pixel_range))


def _is_final(decoded: ImageFiles, wanted: ImageFiles, found: Scan) -> bool:
    """Whether they were decoded with the pixel range that their scan calls for. For 8-bit files, any will do."""
    is_same = decoded.preprocessing == wanted.with_range_from(found).preprocessing
    return is_same or not measured_range(found.readable_extents())


def _describe(store: Store, cache: Cache) -> None:
    resolution = store.files.preprocessing.resolution
    extent = f"shorter side at most {resolution} px" if resolution else "full resolution"
    size = terminal.size(store.size)
    if store.blocks:
        terminal.say(f"Cache: {len(store.files.images):,} images, {size}, {extent}, in {cache.folder}")
    elif store.size:
        terminal.say(
            f"A cache would take {size} ({extent}), which does not fit data.cache_limit_gb or the disk. "
            "Images are decoded each epoch."
        )
