"""A small file for each shard, with what reading it once has shown. Each is made once, by one rank."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import Cache, Entry, key_for
from trainkit.data.readers.locating import ShardFile
from trainkit.data.shards.unpacking import layout
from trainkit.foundations import remote, terminal
from trainkit.foundations.errors import TrainkitError
from trainkit.foundations.group import Group

_LAYOUT_VERSION = 1
Parts = Mapping[str, Any]
"""Arrays and plain values, by name."""


def key_of(shard: ShardFile, settings: object = None, prefix: str = "shard") -> str:
    return key_for(prefix, _LAYOUT_VERSION, shard.address, shard.size, shard.version, layout(shard), settings)


@dataclass
class Index:
    cache: Cache
    shared_folder: str | None
    """A path or URL that outlasts this machine."""
    settings: object
    """Whatever `build` depends on, besides the shard."""
    build: Callable[[ShardFile], Parts]
    size: int = 0
    """The bytes that it takes of the cache, once it is complete."""

    def complete(self, shards: Sequence[ShardFile], group: Group) -> None:
        """Ranks that lack the same files divide them, and hand each other the results. Collective."""
        entries = list({entry.key: entry for entry in map(self._entry, shards)}.values())  # links share a key
        self._pin = self.cache.pinned(*entries)  # or the shards that pass through the cache would evict them
        lacking = {entry.key: entry for entry in entries if not self.cache.has(entry.key)}
        turns = _dealt_out(group.gather(list(lacking)))
        rounds = max(map(len, turns))
        if rounds:
            terminal.say(f"Indexing {sum(map(len, turns)):,} shard(s), once. The index is kept in {self.cache.folder}")
            if not self.shared_folder and any(shard.is_remote for shard in shards):
                terminal.say("With data.index_dir=URL, other machines get this index and need not read every shard.")
        for turn in terminal.with_progress(range(rounds), rounds, "Indexing shards"):
            outcome: Any = {}
            try:
                outcome = {key: self._content(lacking[key]) for key in turns[group.rank][turn : turn + 1]}
            except TrainkitError as error:
                outcome = error
            for found in group.gather(outcome):
                if isinstance(found, TrainkitError):
                    raise found
                for key in found.keys() & lacking.keys():
                    self.cache.open(Entry(key, 0, partial(Path.write_bytes, data=found[key]))).close()
        self.size = sum(self.cache.size_of(entry.key) for entry in entries)
        if self.shared_folder:
            group.on_main(lambda: self._share_rest(entries))

    def read(self, shard: ShardFile, *names: str) -> list[Any]:
        """A file that is damaged or was deleted is made again."""
        entry = self._entry(shard)
        # The zip format verifies just the parts that are read, which is faster than the cache's checksum.
        with self.cache.open(entry) as file, suppress(Exception):  # zipfile and NumPy raise many kinds
            return _unpacked(file, names)
        return _unpacked(io.BytesIO(self._content(entry)), names)

    def discard(self, shard: ShardFile) -> None:
        self.cache.discard(self._entry(shard).key)

    def _entry(self, shard: ShardFile) -> Entry:
        key = key_of(shard, self.settings, "index")

        def write(path: Path) -> None:
            content = self._download(_shared_name(key))
            if content is None:
                content = _packed(self.build(shard))
                self._upload(_shared_name(key), content)
            path.write_bytes(content)

        return Entry(key, 0, write)

    def _content(self, entry: Entry) -> bytes:
        return self.cache.mapped(entry).array.tobytes()

    def _download(self, name: str) -> bytes | None:
        if self.shared_folder:
            store, folder = remote.file_system(self.shared_folder, "data.index_dir")
            with remote.reaching(self.shared_folder), suppress(FileNotFoundError, zipfile.BadZipFile):
                content = store.cat_file(f"{folder}/{name}")
                return None if zipfile.ZipFile(io.BytesIO(content)).testzip() else content
        return None

    def _upload(self, name: str, content: bytes) -> None:
        if self.shared_folder:
            store, folder = remote.file_system(self.shared_folder, "data.index_dir")
            with remote.reaching(self.shared_folder):
                if "file" in store.protocol:  # an object store has no folders, and would take this for a new bucket
                    store.makedirs(folder, exist_ok=True)
                store.pipe_file(f"{folder}/{name}", content)

    def _share_rest(self, entries: Sequence[Entry]) -> None:
        """Those that this machine had made before."""
        assert self.shared_folder
        store, folder = remote.file_system(self.shared_folder, "data.index_dir")
        with remote.reaching(self.shared_folder):
            present = {path.rpartition("/")[2] for path in store.find(folder, maxdepth=1)}
        for entry in entries:
            if _shared_name(entry.key) not in present:
                self._upload(_shared_name(entry.key), self._content(entry))


def _shared_name(key: str) -> str:
    return f"{key.removeprefix('index-')}.npz"


def _dealt_out(lacking_by_rank: list[list[str]]) -> list[list[str]]:
    """Each file goes to the least busy of the ranks that lack it."""
    ranks_of = defaultdict(list)
    for rank, names in enumerate(lacking_by_rank):
        for name in names:
            ranks_of[name].append(rank)
    turns: list[list[str]] = [[] for _ in lacking_by_rank]
    for name, ranks in ranks_of.items():
        min((turns[rank] for rank in ranks), key=len).append(name)
    return turns


def _packed(parts: Parts) -> bytes:
    """Plain values are kept as JSON, so that nothing is pickled."""
    arrays: dict[str, Any] = {
        name: part if isinstance(part, np.ndarray) else np.array(json.dumps(part).encode())
        for name, part in parts.items()
    }
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _unpacked(file: IO[bytes], names: Sequence[str]) -> list[Any]:
    with np.load(file) as stored:
        arrays: list[NDArray[Any]] = [stored[name] for name in names]
    return [array if array.ndim else json.loads(array.item()) for array in arrays]
