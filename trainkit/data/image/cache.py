"""Decodes a set of files once, into a folder that ranks, workers and sweep trials share.

The cache changes speed and nothing else: it holds exactly what decoding would give.
"""

import dataclasses
import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path

from trainkit.data.files.node import Node
from trainkit.data.files.pixel_range import SIXTEEN_BITS
from trainkit.data.files.shard import Shard
from trainkit.data.files.shelf import Shelf, shard_name, spans_of
from trainkit.data.image.scan import progress_bar, scan
from trainkit.data.image.store import ImageFiles, Store
from trainkit.foundations import terminal

_LAYOUT_VERSION = 4


def open_store(files: ImageFiles, source: object, folder: Path, byte_limit: float, node: Node) -> Store:
    """`source` tells apart sets under one root. A `byte_limit` of 0 keeps no pixels. Collective."""
    cache = _Cache(files, source, folder, byte_limit, node)
    store, shards = cache.open()
    damaged = _damaged_among(shards, node)
    if any(node.group.gather(bool(damaged) or cache.met_damage())):
        terminal.say(f"The cache in {folder} is damaged, so part of it is built again.")
    if damaged:
        store, _ = cache.open(damaged)
    for reason in set(filter(None, node.group.gather(cache.failure))):
        terminal.warn(f"Cannot keep a cache in {folder} ({reason}); data.cache_dir names another place.")
    _describe(store, byte_limit)
    return store


class _Cache:
    """Making one is collective. Opening it is not, as nodes may find their caches in different states."""

    def __init__(self, files: ImageFiles, source: object, folder: Path, byte_limit: float, node: Node) -> None:
        self._files = files
        self._source = source
        self._folder = folder
        self._byte_limit = byte_limit
        self._node = node
        self._shelves: list[Shelf] = []
        self.failure: str | None = None

        spans = spans_of(len(files.images))
        by_rank = node.group.gather({span.start: _state_of(files, span) for span in node.own_share(spans)})
        of_this_node = {start: state for states in node.among(by_rank) for start, state in states.items()}
        self._states = [of_this_node[span.start] for span in spans]
        self._states_on_any_node = {state for states in by_rank for state in states.values()}

    def met_damage(self) -> bool:
        return any(shelf.met_damage for shelf in self._shelves)

    def open(self, damaged: Sequence[Shard] = ()) -> tuple[Store, list[Shard]]:
        """The store, and the shards that hold its pixels. Those are yet to be verified."""
        try:
            for shard in damaged:
                shard.pixels.remove_file()
            return self._from(self._shelf_of_training() or self._shelf(self._files))
        except OSError as error:
            self.failure = error.strerror or str(error)
        everything = range(len(self._files.images))
        with progress_bar(len(everything)) as advance:
            found = scan(self._files, everything, None, math.ceil(self._node.cores), advance)
        return Store(self._files, found), []

    def _from(self, shelf: Shelf) -> tuple[Store, list[Shard]]:
        store = Store(shelf.files, shelf.scan())
        # Only now is the set's pixel range known.
        if store.files.preprocessing.pixel_range not in (None, shelf.files.preprocessing.pixel_range):
            shelf.drop_pixels()
            shelf = self._shelf(store.files, beside=shelf)
        shards = shelf.shards_with_pixels(store.size)
        return Store(store.files, store.scan, [shard.pixels for shard in shards]), shards

    def _shelf_of_training(self) -> Shelf | None:
        """Evaluation is given the pixel range that training measured, and can use training's cache."""
        if self._files.measures_range:
            return None
        preprocessing = self._files.preprocessing
        stand_in = dataclasses.replace(preprocessing, pixel_range=SIXTEEN_BITS)
        shelf = self._shelf(dataclasses.replace(self._files, preprocessing=stand_in, measures_range=True))
        if shelf.is_scanned() and shelf.files.with_range_from(shelf.scan()).preprocessing == preprocessing:
            return shelf
        return None

    def _shelf(self, files: ImageFiles, beside: Shelf | None = None) -> Shelf:
        in_use = {shard_name(files, state) for state in self._states_on_any_node}.union(beside.in_use if beside else ())
        home = beside.home if beside else self._home(files)
        self._shelves.append(Shelf(home, files, self._states, in_use, self._byte_limit, self._node))
        return self._shelves[-1]

    def _home(self, files: ImageFiles) -> Path:
        preprocessing = files.preprocessing
        settings = [_LAYOUT_VERSION, files.root, self._source, files.max_pixels, files.reads_heic, self._byte_limit > 0]
        settings += [preprocessing.channels, preprocessing.bands, preprocessing.resolution, preprocessing.interpolation]
        settings += ["measured" if files.measures_range else preprocessing.pixel_range]
        return self._folder / f"{files.root.name[:40]}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]}"


def _state_of(files: ImageFiles, span: range) -> str:
    digest, root = hashlib.sha256(ascii(span).encode()), str(files.root)
    for names in filter(None, (files.images, files.masks)):
        for name in map(names.__getitem__, span):
            try:
                found = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118 (three times as fast)
                digest.update(ascii((name, found.st_size, found.st_mtime_ns, found.st_ctime_ns)).encode())
            except OSError:
                digest.update(ascii(name).encode())
    return digest.hexdigest()


def _damaged_among(shards: list[Shard], node: Node) -> list[Shard]:
    """A node's ranks verify a part each, and each then whatever it holds that none found sound. Collective."""
    verified = [shard for shard in node.own_share(shards) if not shard.is_new and shard.has_sound_pixels()]
    vouched_for = [shard.pixels.stamp for shard in shards if shard.is_new] + [shard.pixels.stamp for shard in verified]
    sound = set().union(*node.among(node.group.gather(vouched_for)))
    return [shard for shard in shards if shard.pixels.stamp not in sound and not shard.has_sound_pixels()]


def _describe(store: Store, byte_limit: float) -> None:
    resolution = store.files.preprocessing.resolution
    extent = f"shorter side at most {resolution} px" if resolution else "full resolution"
    if store.blocks:
        place = store.blocks[0].path.parent.parent
        terminal.say(f"Cache: {len(store.files.images):,} images, {terminal.size(store.size)}, {extent}, in {place}")
    elif byte_limit and store.size:
        terminal.say(
            f"A cache would take {terminal.size(store.size)} ({extent}), which does not fit data.cache_limit_gb "
            "or the disk. Images are decoded each epoch."
        )
