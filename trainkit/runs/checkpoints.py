"""Stores and finds checkpoints. This is the one place that knows they are files."""

import re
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


class Checkpoints:
    def __init__(self, folder: RunFolder, keep: int | None) -> None:
        self._folder, self._keep = folder, keep
        self._last = folder.checkpoints / "last.pt"
        self._snapshots = formats.Snapshots()
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._damaged: list[Path] = []

    def numbered(self) -> dict[int, Path]:
        """By step, oldest first."""
        paths = self._folder.checkpoints.glob("step-*.pt")
        return dict(sorted((int(m[1]), path) for path in paths if (m := re.fullmatch(r"step-(\d+)", path.stem))))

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

    def newest_whole(self) -> tuple[Path, dict[str, Any]] | None:
        """None means that the run starts from its beginning."""
        numbered = list(self.numbered().values())
        # last.pt is named just after its numbered twin is written, so it is never the newer of the two.
        candidates = [
            *numbered[-1:],
            *([self._last] if self._last.exists() else []),
            *reversed(numbered[:-1]),
        ]
        found: tuple[Path, dict[str, Any]] | None = None
        for path in candidates:
            if found and (path != self._last or path.samefile(found[0])):
                break
            try:
                content = formats.read(path)
            except DamagedFile as error:
                terminal.warn(f"{error} Passing over it.")
                self._damaged.append(path)
            else:
                found = found if found and found[1]["step"] >= content["step"] else (path, content)
        if self._damaged and not found and (len(numbered) != 1 or self._keep == 1):
            raise UsageError(
                f"Every checkpoint in {self._folder.checkpoints} is damaged. Restore one, "
                "or start a new run from its weights with init_from=."
            )
        return found

    def any_whole(self) -> dict[str, Any] | None:
        """A look ahead, without locking or warning."""
        for path in self._last, *reversed(self.numbered().values()):
            with suppress(DamagedFile):
                if path.exists():
                    return formats.read(path)
        return None

    def settle_on(self, path: Path | None) -> None:
        """Set the damaged files aside, and let last.pt name the checkpoint that the run continues from."""
        for damaged in self._damaged:
            damaged.replace(damaged.with_suffix(".damaged"))
        if path is not None and not (self._last.exists() and self._last.samefile(path)):
            files.link(path, self._last)

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, step: int, state: Mapping[str, Any]) -> None:
        files.sync(self._folder.metrics_file)  # a checkpoint must not outlive the log that leads up to it
        path = self._folder.checkpoints / f"step-{step:08}.pt"
        formats.write(path, state)
        files.link(path, self._last)
        for old in list(self.numbered().values())[: -self._keep] if self._keep else ():
            old.unlink()
