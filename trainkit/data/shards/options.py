"""The options that shards have whatever they hold."""

from dataclasses import dataclass
from pathlib import Path

from trainkit.data.shards.cache import Cache
from trainkit.foundations import files
from trainkit.foundations.arguments import PositiveInt


@dataclass(kw_only=True)
class ShardOptions:
    """
    Args:
        root: A folder, a file or a pattern such as train-{000..127}.tar, on disk or as a URL.
        window: How many shards are shuffled together. The cache should hold a few more.
        index_dir: A folder or URL that keeps the index too, so that new machines need not make it again.
    """

    root: str
    window: PositiveInt = 8
    index_dir: str | None = None


def open_cache(folder: Path, limit_gb: float) -> tuple[Cache, Path]:
    """The cache of shards, and the folder for their index."""
    files.check_writable(folder, "data.cache_dir")
    return Cache(folder / "shards", limit_gb * 1e9), folder / "shard-index"
