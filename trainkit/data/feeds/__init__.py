"""A feed delivers one split's batches to one rank's device."""

import torch

from trainkit.data.bundle import Data
from trainkit.data.feeds.base import Feed
from trainkit.data.feeds.indexed import IndexedFeed
from trainkit.data.feeds.sharded import ShardedFeed
from trainkit.data.feeds.streamed import StreamFeed
from trainkit.data.split import Split
from trainkit.data.stream import Stream
from trainkit.data.workers import automatic_count
from trainkit.foundations.group import Group


def feeds_for(data: Data, seed: int, device: torch.device, group: Group, threads: int | None = None) -> dict[str, Feed]:
    """By the name of the split. `threads` are those that training will use, if not torch's own number. Collective."""
    workers = automatic_count(device, threads, group) if data.workers == "auto" else data.workers
    return {name: _kind_for(split)(name, data, seed, device, group, workers) for name, split in data.splits().items()}


def _kind_for(split: Split | Stream) -> type[Feed]:
    if isinstance(split, Stream):
        return StreamFeed
    return ShardedFeed if split.sharding else IndexedFeed
