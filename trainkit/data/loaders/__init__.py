"""A loader delivers one split's batches to one rank's device."""

import torch

from trainkit.data.bundle import Data
from trainkit.data.loaders.base import Loader
from trainkit.data.loaders.indexed import IndexedLoader
from trainkit.data.loaders.sharded import ShardedLoader
from trainkit.data.loaders.streamed import StreamLoader
from trainkit.data.split import Split
from trainkit.data.stream import Stream
from trainkit.data.workers import automatic_count
from trainkit.foundations.group import Group


def loaders_for(
    data: Data, seed: int, device: torch.device, group: Group, threads: int | None = None
) -> dict[str, Loader]:
    """By the name of the split. `threads` are those that training will use, if not torch's own number. Collective."""
    workers = automatic_count(device, threads, group) if data.workers == "auto" else data.workers
    return {name: _kind_for(split)(name, data, seed, device, group, workers) for name, split in data.splits().items()}


def _kind_for(split: Split | Stream) -> type[Loader]:
    if isinstance(split, Stream):
        return StreamLoader
    return ShardedLoader if split.sharding else IndexedLoader
