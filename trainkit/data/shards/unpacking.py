"""Brings a shard to this machine, in a form in which any sample can be read at once."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from trainkit.data.cache import scratch_beside
from trainkit.data.shards import parquet, tar
from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.rows import Row
from trainkit.foundations import pulse, remote, terminal
from trainkit.foundations.errors import UsageError

_PATIENCE_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 10


def is_ready(shard: ShardFile) -> bool:
    """Whether it can be read where it lies."""
    return not (shard.is_remote or shard.is_parquet or shard.is_compressed)


def layout(shard: ShardFile) -> str:
    """What the unpacked form depends on, besides the shard."""
    return parquet.layout() if shard.is_parquet else "tar"


def unpack(shard: ShardFile, destination: Path) -> None:
    """Raises `Damaged`."""
    convert = parquet.unpack if shard.is_parquet else tar.decompress
    if not shard.is_remote:
        open_in_place(shard).close()  # for its message
        convert(Path(shard.address), destination)
    elif shard.is_parquet or shard.is_compressed:
        packed = scratch_beside(destination)
        try:
            _download(shard, packed)
            convert(packed, destination)
        finally:
            packed.unlink(missing_ok=True)
    else:
        _download(shard, destination)


def open_in_place(shard: ShardFile) -> IO[bytes]:
    try:
        return Path(shard.address).open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read the shard {shard.address}: {error.strerror}. Restore it.") from None


def rows(shard: ShardFile, unpacked: IO[bytes]) -> Iterator[Row]:
    """Raises `Damaged`."""
    return parquet.rows(unpacked) if shard.is_parquet else tar.rows(unpacked)


def class_names(shard: ShardFile, unpacked: IO[bytes]) -> dict[str, list[str]]:
    """By column, where the shard says what its class numbers mean."""
    return parquet.class_names(unpacked) if shard.is_parquet else {}


def _download(shard: ShardFile, destination: Path) -> None:
    """Outlasts a store's restart."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    pause = 0.0
    while True:
        try:
            return _download_once(shard, destination)
        except remote.StoreFailed as error:
            if time.monotonic() > deadline:
                raise
            if not pause:
                terminal.warn(f"{error}. Trying again for {terminal.duration(_PATIENCE_SECONDS)}.")
        pause = min(2 * pause or 0.5, _LONGEST_PAUSE_SECONDS)
        pulse.tick()
        time.sleep(pause)


def _download_once(shard: ShardFile, destination: Path) -> None:
    store, path = remote.file_system(shard.address, "data.root")
    from fsspec.callbacks import Callback

    with remote.reaching(shard.address):
        try:
            store.get_file(path, str(destination), callback=Callback(hooks={"pulse": lambda *_, **__: pulse.tick()}))
        except (FileNotFoundError, PermissionError) as error:
            if isinstance(error.__cause__, OSError):  # over HTTP, a refused connection comes as a missing file
                raise
            cause = "is gone" if isinstance(error, FileNotFoundError) else "may not be read"
            raise UsageError(f"The shard {shard.address} {cause}. Restore it.") from None
        size = destination.stat().st_size
        if shard.size and size != shard.size:
            if (now := store.size(path)) == shard.size:
                raise OSError(f"the download broke off after {size:,} bytes")
            raise UsageError(
                f"The shard {shard.address} changed during the run: it had {shard.size:,} bytes, and now has "
                f"{now:,}. Restore it, and resume."
            )
