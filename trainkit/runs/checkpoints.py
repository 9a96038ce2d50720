"""Stores and finds checkpoints. This is the one place that reads and writes their files."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.tensor_files import DamagedFile
from trainkit.runs import formats
from trainkit.runs.folder import RunFolder


class ReadOnce:
    """Reads a checkpoint, and gives the same content again for as long as the file is the same."""

    def __init__(self) -> None:
        self._contents: dict[object, dict[str, Any]] = {}

    def __call__(self, path: Path) -> dict[str, Any]:
        identity: object = path
        with suppress(OSError):
            status = path.stat()
            identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        if identity not in self._contents:
            self._contents[identity] = formats.read(path)
        return self._contents[identity]

    def forget(self) -> None:
        self._contents.clear()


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
        self._writing = self._writer.submit(self._write, step, self._snapshots.take(state))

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
                    return self._read(path)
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
            self._read(path)
        except DamagedFile as error:
            terminal.warn(f"{error} Passing over it.")
            self._damaged.append(path)
            return False
        return True

    def _write(self, step: int, state: Mapping[str, Any]) -> None:
        path = self._folder.checkpoints / f"step-{step:08}.pt"
        with files.writing(path):
            files.sync(self._folder.metrics_file)  # a checkpoint must not outlive the log that leads up to it
        formats.write(path, state)
        files.link(path, self._last)
        for old in list(self.numbered().values())[: -self._keep] if self._keep else ():
            old.unlink(missing_ok=True)
