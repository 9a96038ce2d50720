"""Brings a shard to this machine, in a form in which any sample can be read at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow

from trainkit.data.cache import scratch_beside
from trainkit.data.readers import columnar, tar
from trainkit.data.readers.locating import ShardFile
from trainkit.data.readers.rows import ReadOptions, Rows
from trainkit.foundations import pulse, remote, terminal
from trainkit.foundations.errors import UsageError

_PATIENCE_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 10


def is_ready(shard: ShardFile) -> bool:
    """Whether it can be read where it lies."""
    return not (shard.is_remote or shard.is_parquet or shard.is_compressed)


def layout(shard: ShardFile) -> str:
    """What the unpacked form depends on, besides the shard."""
    return f"arrow {pyarrow.__version__}" if shard.is_parquet else "tar"


def unpack(shard: ShardFile, destination: Path) -> None:
    """Raises `Damaged`."""
    if shard.is_parquet:
        with fetched(shard, scratch_beside(destination)) as packed:
            columnar.parquet_to_arrow(packed, destination)
    elif shard.is_compressed:
        with _downloaded(shard, scratch_beside(destination, "packed")) as packed:
            tar.decompress(packed, destination)
    else:
        _download(shard, destination)


@contextmanager
def fetched(file: ShardFile, scratch: Path) -> Iterator[Path]:
    """A local file that a reader can open. It is `scratch`, and is not kept, if a copy is needed."""
    if not file.is_compressed:
        with _downloaded(file, scratch) as path:
            yield path
        return
    try:
        unpack(file, scratch)
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _downloaded(file: ShardFile, scratch: Path) -> Iterator[Path]:
    if not file.is_remote:
        open_in_place(file).close()  # for its message
        yield Path(file.address)
        return
    try:
        _download(file, scratch)
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def open_in_place(shard: ShardFile) -> IO[bytes]:
    try:
        return Path(shard.address).open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {shard.address}: {error.strerror}. Restore it.") from None


def rows(shard: ShardFile, unpacked: IO[bytes]) -> Rows:
    """Raises `Damaged`."""
    found = (tar.TarRows if shard.is_tar else columnar.ArrowRows)(unpacked, shard.name, ReadOptions())
    found.numbers_are_keys = True
    return found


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
        except Exception as error:
            if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):  # waiting will not help
                raise UsageError(f"{shard.address} may not be read. Ask for access, and log in.") from None
            raise
        size = destination.stat().st_size
        if shard.size and size != shard.size:
            if (now := store.size(path)) == shard.size:
                raise OSError(f"the download broke off after {size:,} bytes")
            raise UsageError(
                f"The shard {shard.address} changed during the run: it had {shard.size:,} bytes, and now has "
                f"{now:,}. Restore it, and resume."
            )
