"""The options that shards have whatever they hold."""

from dataclasses import dataclass

from trainkit.foundations.arguments import PositiveInt


@dataclass(kw_only=True)
class ShardOptions:
    """
    Args:
        root: A folder, a file or a pattern such as train-{000..127}.tar, on disk or as a URL.
        window: How many shards are shuffled together. The cache should hold a few more.
        full_shuffle: Where one window holds all shards, take the samples in the order that a folder or table of them
            would give. With false, the order is always drawn shard by shard.
        index_dir: A folder or URL that keeps the index too, so that new machines need not make it again.
    """

    root: str
    window: PositiveInt = 8
    full_shuffle: bool = True
    index_dir: str | None = None
