"""The shards under one `data.root`, once they are indexed."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.cache import Cache, Entry
from trainkit.data.files.node import Node
from trainkit.data.readers.locating import ShardFile, find_shards
from trainkit.data.readers.rows import Damaged
from trainkit.data.shards import unpacking
from trainkit.data.shards.index import Index
from trainkit.data.shards.prefetch import Prefetcher
from trainkit.data.split import Indices, Sharding
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError

T = TypeVar("T")
Take = Callable[[IO[bytes], int, Any], T]


@dataclass(frozen=True)
class ShardSet:
    """Samples are numbered through all the shards."""

    files: Sequence[ShardFile]
    counts: Sequence[int]
    digests: Sequence[str]
    """Of each one's samples."""
    copies: Mapping[int, Entry]
    """By number, for those that cannot be read where they lie."""
    cache: Cache
    index: Index
    window: int
    full_shuffle: bool
    _names: dict[int, list[str]] = field(default_factory=dict)

    @functools.cached_property
    def starts(self) -> Indices:
        """The first sample of each shard, and then their total."""
        return np.cumsum([0, *self.counts])

    @property
    def room(self) -> float:
        """What the index leaves of the cache."""
        return self.cache.room - self.index.size

    def locate(self, samples: Indices) -> tuple[Indices, Indices]:
        """The shard of each, and its row there."""
        shards = np.searchsorted(self.starts, samples, side="right") - 1
        return shards, samples - self.starts[shards]

    def name(self, sample: int) -> str:
        """Names would take more memory than all the rest, so only a few shards' are at hand."""
        shard, row = (int(found[0]) for found in self.locate(np.array([sample])))
        if shard not in self._names:
            if len(self._names) > self.window:
                del self._names[next(iter(self._names))]
            (self._names[shard],) = self.index.read(self.files[shard], "names")
        return f"{self.files[shard].name}#{self._names[shard][row]}"

    def read(self, shards: Indices, places: Indices, take: Take[T]) -> list[T]:
        """`take(file, shard, place)` for each pair. It raises `Damaged` for what is not as it was indexed."""
        found: dict[int, T] = {}
        for shard in np.unique(shards).tolist():
            turns = np.flatnonzero(shards == shard)
            found.update(zip(turns.tolist(), self._read_in(shard, places[turns].tolist(), take), strict=True))
        return [found[turn] for turn in range(len(shards))]

    def sharding(self, bounds: Indices) -> Sharding:
        return _SplitInShards(self, bounds)

    def fingerprints(self) -> dict[str, str]:
        return {shard.name: digest for shard, digest in zip(self.files, self.digests, strict=True)}

    def _read_in(self, shard: int, places: list[Any], take: Take[T]) -> list[T]:
        copy = self.copies.get(shard)
        for _ in range(2 if copy else 1):  # the fault may be the copy's
            try:
                with self.cache.open(copy) if copy else unpacking.open_in_place(self.files[shard]) as file:
                    return [take(file, shard, place) for place in places]
            except Damaged as error:
                fault = error
            if copy:
                self.cache.discard(copy.key)
        raise self.changed(shard, fault)

    def changed(self, shard: int, fault: object) -> UsageError:
        self.index.discard(self.files[shard])
        return UsageError(
            f"The shard {self.files[shard].address} was changed or damaged after it was indexed: {fault}. "
            "Restore it, and resume."
        )


class _SplitInShards(Sharding):
    def __init__(self, shards: ShardSet, bounds: Indices) -> None:
        self._shards = shards
        self._used = np.flatnonzero(np.diff(bounds)).tolist()
        self._copies = {number: shards.copies[number] for number in self._used if number in shards.copies}
        self.bounds = bounds
        self.window = shards.window
        self.full_shuffle = shards.full_shuffle and len(self._used) <= self.window

    @contextmanager
    def fetching(self) -> Iterator[Callable[[Sequence[int], Sequence[int]], None]]:
        with closing(Prefetcher(self._shards.cache, self._copies, self.window, self._shards.room)) as prefetcher:
            yield prefetcher.expect

    def is_all_at_hand(self) -> bool:
        return sum(copy.size for copy in self._copies.values()) <= self._shards.room

    def fingerprints(self) -> dict[str, str]:
        return {self._shards.files[number].name: self._shards.digests[number] for number in self._used}


def describe(sets: Sequence[ShardSet]) -> None:
    """They share one cache."""
    cache, window = sets[0].cache, sets[0].window
    files = [shard for one in sets for shard in one.files]
    sizes = sorted(copy.size for one in sets for copy in one.copies.values())
    whole = f"Shards: {len(files):,}, with {sum(one.starts[-1] for one in sets):,} samples"
    held = f", read through a cache of {terminal.size(cache.room)} in {cache.folder}" if sizes else ""
    terminal.say(f"{whole} in {terminal.size(sum(shard.size for shard in files))}{held}")
    if (needed := sum(sizes[-window:])) > sets[0].room:
        terminal.warn(
            f"A window of {min(window, len(sizes))} shard(s) takes up to {terminal.size(needed)}, which is "
            "more than the cache holds, so shards are fetched again and again. Raise data.cache_limit_gb, or "
            "lower data.window."
        )


def warn_if_fetched_to_validate(data: Data) -> None:
    if data.train and data.val and not data.train.sharding.is_all_at_hand():
        in_both = data.train.sharding.fingerprints().keys() & data.val.sharding.fingerprints().keys()
        if len(in_both) > 1:
            terminal.warn(
                f"The validation samples are held out from {len(in_both):,} shards, and the cache holds only some, "
                "so each evaluation fetches them again. Move a few shards into a val folder, or set "
                "data.val_fraction=0."
            )


def agreed_shards(root: str, node: Node) -> list[ShardFile]:
    """One rank of each node lists them. Collective."""
    by_rank = node.group.gather(node.on_leader(lambda: find_shards(root)))
    own = node.among(by_rank)[0]
    assert own is not None
    refuse_other_copies({shard.name: shard.size for shard in own}, node)
    return own


def refuse_other_copies(facts: Mapping[str, object], node: Node) -> None:
    """Each node may have its own copy of the shards. `facts` has something of each, by name. Collective."""
    first = node.group.from_main(facts)
    differing = next((name for name in {**first, **facts} if first.get(name) != facts.get(name)), None)
    for rank, name in enumerate(node.group.gather(differing)):
        if name:
            raise UsageError(
                f"The shard {name} is not the same on {node.name_of(rank)} as on {node.name_of(0)}. "
                "Give every node the same copy."
            )
