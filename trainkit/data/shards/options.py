"""The options that shards have whatever they hold."""

from dataclasses import dataclass

from trainkit.foundations.arguments import PositiveInt


@dataclass(kw_only=True)
class ShardOptions:
    """
    Args:
        root: A folder, a file or a pattern such as train-{000..127}.tar, on disk or as a URL.
        window: How many shards are shuffled together. The cache should have room for a few more than this.
        full_shuffle: If one window holds all shards, shuffle the samples as those of a folder or table would be. With
            false, they are always shuffled shard by shard.
        index_dir: A folder or URL that also keeps the shards' index, so that a new machine need not build it again.
    """

    root: str
    window: PositiveInt = 8
    full_shuffle: bool = True
    index_dir: str | None = None
