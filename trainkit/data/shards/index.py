"""A small file for each shard, with what reading it once has shown. Each is made once, by one rank."""

import hashlib
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.unpacking import layout
from trainkit.foundations import files, remote, terminal
from trainkit.foundations.errors import TrainkitError
from trainkit.foundations.group import Group

_LAYOUT_VERSION = 1
Parts = Mapping[str, Any]
"""Arrays and plain values, by name."""


def key_of(shard: ShardFile, settings: object = None) -> str:
    facts = _LAYOUT_VERSION, shard.address, shard.size, shard.version, layout(shard), settings
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Index:
    folder: Path
    shared_folder: str | None
    """A path or URL that outlasts this machine."""
    settings: object
    """Whatever `build` depends on, besides the shard."""
    build: Callable[[ShardFile], Parts]

    def complete(self, shards: Sequence[ShardFile], group: Group) -> None:
        """Ranks that lack the same files divide them, and hand each other the results. Collective."""
        lacking = {name: shard for shard in shards if not (self.folder / (name := self._name(shard))).exists()}
        turns = _dealt_out(group.gather(list(lacking)))
        rounds = max(map(len, turns))
        if rounds:
            terminal.say(f"Indexing {sum(map(len, turns)):,} shard(s). This is done once, and kept in {self.folder}")
            if not self.shared_folder and any(shard.is_remote for shard in shards):
                terminal.say("With data.index_dir=URL, other machines get this index and need not read every shard.")
        for turn in terminal.with_progress(range(rounds), rounds, "Indexing shards"):
            outcome: Any = {}
            try:
                outcome = {name: self._obtain(lacking[name]) for name in turns[group.rank][turn : turn + 1]}
            except TrainkitError as error:
                outcome = error
            for found in group.gather(outcome):
                if isinstance(found, TrainkitError):
                    raise found
                for name in found.keys() & lacking.keys():
                    self._keep(self.folder / name, found[name])
        if self.shared_folder:
            group.on_main(lambda: self._share_rest(shards))

    def read(self, shard: ShardFile, *names: str) -> list[Any]:
        """A file that is damaged or was deleted is made again."""
        with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return _unpacked(self.folder / self._name(shard), names)
        self.discard(shard)
        return _unpacked(io.BytesIO(self._obtain(shard)), names)

    def discard(self, shard: ShardFile) -> None:
        (self.folder / self._name(shard)).unlink(missing_ok=True)

    def _name(self, shard: ShardFile) -> str:
        return f"{key_of(shard, self.settings)}.npz"

    def _obtain(self, shard: ShardFile) -> bytes:
        path = self.folder / self._name(shard)
        with files.locked(path.with_suffix(".lock")):  # a sweep's trials start together
            with suppress(FileNotFoundError):
                return path.read_bytes()
            content = self._download(path.name)
            if content is None:
                content = _packed(self.build(shard))
                self._upload(path.name, content)
            self._keep(path, content)
            return content

    def _keep(self, path: Path, content: bytes) -> None:
        if not path.exists():
            with files.atomic_path(path) as temporary:
                temporary.write_bytes(content)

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

    def _share_rest(self, shards: Sequence[ShardFile]) -> None:
        """Those that this machine had made before."""
        assert self.shared_folder
        store, folder = remote.file_system(self.shared_folder, "data.index_dir")
        with remote.reaching(self.shared_folder):
            present = {path.rpartition("/")[2] for path in store.find(folder, maxdepth=1)}
        for shard in shards:
            if self._name(shard) not in present:
                self._upload(self._name(shard), self._obtain(shard))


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


def _unpacked(file: Any, names: Sequence[str]) -> list[Any]:
    with np.load(file) as stored:
        arrays: list[NDArray[Any]] = [stored[name] for name in names]
    return [array if array.ndim else json.loads(array.item()) for array in arrays]
