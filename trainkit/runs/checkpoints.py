"""Stores and finds checkpoints. This is the one place that reads and writes their files."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from trainkit.foundations import files, process, tensor_files, terminal
from trainkit.foundations.errors import TrainkitError, UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import map_tensors
from trainkit.foundations.tensor_files import DamagedFile
from trainkit.runs import formats, shard_files
from trainkit.runs.folder import RunFolder
from trainkit.runs.shard_files import Manifest, ShardFiles


class ReadOnce:
    """Reads a checkpoint's record, and gives the same content again for as long as the file is the same."""

    def __init__(self) -> None:
        self.maps_files = False
        """For a rank that needs only its own rows of a checkpoint that was saved whole."""
        self._contents: dict[object, tuple[dict[str, Any], ShardFiles | None]] = {}

    def __call__(self, path: Path) -> dict[str, Any]:
        return self._opened(path)[0]

    def verified(self, path: Path) -> dict[str, Any]:
        """The record, if its shards are whole too."""
        record, shards = self._opened(path)
        if shards:
            shards.verify()
        return record

    def with_tensors(self, path: Path, like: Tensor | None) -> dict[str, Any]:
        """Those in shards come whole, or spread over today's ranks as `like` is."""
        record, shards = self._opened(path)
        # The copies outlive the file, which a view of it would not on a network file system.
        return shards.filled_in(map_tensors(record, Tensor.clone), like) if shards else record

    def forget(self) -> None:
        self._contents.clear()

    def _opened(self, path: Path) -> tuple[dict[str, Any], ShardFiles | None]:
        identity: object = path
        with suppress(OSError):
            status = path.stat()
            identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        if identity not in self._contents:
            record = formats.in_todays_form(tensor_files.read(path, self.maps_files), path)
            self._contents[identity] = record, ShardFiles(path, record) if "shards" in record else None
        return self._contents[identity]


class CheckpointFiles:
    def __init__(self, folder: RunFolder, keep: int | None, read: ReadOnce) -> None:
        self._folder = folder
        self._keep = keep
        self._read = read
        self._last = folder.checkpoints / "last.pt"
        self._snapshots = formats.Snapshots()
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._damaged: list[Path] = []

    def numbered(self) -> dict[int, Path]:
        """By step, oldest first."""
        return self._folder.numbered_checkpoints()

    def save(self, step: int, state: Mapping[str, Any]) -> None:
        """Copy the state, and write it while training goes on. `wait` reports a failure."""
        self.wait()
        self._writing = self._writer.submit(self._write_alone, step, self._snapshots.take(state))

    def save_sharded(self, step: int, state: Mapping[str, Any], group: Group, like: Any) -> None:
        """The same, with each rank writing its own rows. `like` is any sharded tensor. Collective."""
        self.wait()
        group.serve()
        record, rows, aliases = shard_files.split(state)
        aliases = group.from_main(aliases)
        is_in_first_copy = group.rank < like.device_mesh.size(-1)
        rows = {name: tensor.contiguous() for name, tensor in rows.items() if name not in aliases and is_in_first_copy}
        record, rows = self._snapshots.take([record if group.rank == 0 else None, rows])
        own_rows = rows if is_in_first_copy else None
        self._writing = self._writer.submit(self._write_together, step, record, own_rows, group.in_background())

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def raise_if_failed(self) -> None:
        if self._writing is not None and self._writing.done():
            self.wait()

    def newest_whole(self) -> Path | None:
        """None means that the run starts from its beginning."""
        older = [*reversed(self.numbered().values())]
        newest = older.pop(0) if older else None
        # In a copied folder, last.pt is a file of its own, and may be whole where its numbered twin is not.
        whole = [path for path in (newest, self._last) if path and path.exists() and self._is_whole(path)]
        found = max(whole, key=lambda path: self._read(path)["step"], default=None)
        found = found or next(filter(self._is_whole, older), None)
        # If the only checkpoint is damaged, training restarts at step 0. Any more would be work lost.
        is_the_first = newest is not None and not older and self._keep != 1
        if self._damaged and not found and not is_the_first:
            raise UsageError(
                f"Every checkpoint in {self._folder.checkpoints} is damaged. Restore one, "
                "or start a new run from its weights with init_from=."
            )
        return found

    def any_whole(self) -> dict[str, Any] | None:
        """A look ahead, without locking or warning."""
        for path in *reversed(self.numbered().values()), self._last:
            with suppress(DamagedFile):
                if path.exists():
                    return self._read.verified(path)
        return None

    def settle_on(self, path: Path | None) -> None:
        """Set the damaged files aside, and let last.pt name the checkpoint that the run continues from."""
        for damaged in self._damaged:
            damaged.replace(damaged.with_suffix(".damaged"))
        if path is not None and not (self._last.exists() and self._last.samefile(path)):
            files.link(path, self._last)

    def close(self) -> None:
        self._writer.shutdown()

    def _is_whole(self, path: Any) -> bool:
        try:
            self._read.verified(path)
        except DamagedFile as error:
            terminal.warn(f"{error} Passing over it.")
            self._damaged.append(path)
            return False
        return True

    def _write_alone(self, step: int, state: Mapping[str, Any]) -> None:
        shard_files.prune(self._folder.checkpoints, self._write(step, state), step, {})

    def _write_together(self, step: int, record: Any, rows: Mapping[str, Tensor] | None, group: Group) -> None:
        """The record comes last, and makes the checkpoint exist. Nodes need not see each other's files."""
        folder = shard_files.folder_of(self._last, step)
        written = _on_each(group, lambda: {} if rows is None else shard_files.write(folder, group.rank, rows))
        manifest: Manifest = {name: entry for own in written for name, entry in own.items()}
        kept_steps = group.on_main(lambda: self._write(step, {**record, "shards": manifest}))
        if process.local_rank() == 0:
            shard_files.prune(self._folder.checkpoints, kept_steps, step, manifest)
        group.gather(None)  # or a slow rank would prune what a fast one writes next

    def _write(self, step: int, state: Mapping[str, Any]) -> list[int]:
        """Returns the steps whose checkpoints are kept."""
        path = self._folder.checkpoints / f"step-{step:08}.pt"
        with files.writing(path):
            files.sync(self._folder.metrics_file)  # a checkpoint must not outlive the log that leads up to it
        formats.write(path, state)
        files.link(path, self._last)
        for old in list(self.numbered().values())[: -self._keep] if self._keep else ():
            old.unlink(missing_ok=True)
        return list(self.numbered())


def _on_each(group: Group, work: Callable[[], Manifest]) -> list[Manifest]:
    """Every rank's result. If one fails, as on a full disk, all raise its error. Collective."""
    outcome: Any
    try:
        outcome = work()
    except TrainkitError as error:
        outcome = error
    outcomes = group.gather(outcome)
    for outcome in outcomes:
        if isinstance(outcome, TrainkitError):
            raise outcome
    return outcomes
