"""Claiming, locking and rewinding a run's folder, on behalf of all ranks."""

import itertools
import shutil
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.runs.folder import RunFolder
from trainkit.runs.own_code import copies
from trainkit.runs.own_code.sources import Sources

_SHARED_STORAGE_PATIENCE_SECONDS = 10
_unnamed_runs = itertools.count()  # a restarted script meets its runs in the same order


class FolderClaim:
    def __init__(self, run_dir: Path | None, group: Group) -> None:
        self.folder = RunFolder(run_dir) if run_dir else None
        """None until a run without a `run_dir` has got its number."""
        self.is_new = False
        self.has_begun = False
        self.has_its_own_disk = False
        """For a rank that cannot see rank 0's folder, and has one that a mirror has filled."""
        self._group = group
        self._held = ExitStack()
        self._memo_key = ""
        """Under which the group remembers the numbered folder, for ranks that are restarted."""

    def reopen(self, has_config: bool) -> RunFolder | None:
        """Lock and return the folder if it holds a run. Collective."""
        if self.folder is None:
            self._memo_key = f"run_dir/{next(_unnamed_runs)}"
            earlier = self._group.on_main(lambda: self._group.recall(self._memo_key))
            self.folder = RunFolder(Path(earlier)) if earlier else None
        self.is_new = not self._group.on_main(lambda: self._holds_a_run(has_config))
        return None if self.is_new else self._lock()

    def create(self, default_dir: Path) -> RunFolder:
        """Make and lock the folder of a new run. Collective."""
        self.folder = self.folder or RunFolder(self._group.on_main(lambda: self._numbered(default_dir)))
        return self._lock()

    def begin(
        self, step: int, config: Mapping[str, Any], records: Mapping[str, str], environment: Any, sources: Sources
    ) -> None:
        """Record how the run was made, and drop what an earlier start left behind after `step`. Collective."""
        assert self.folder is not None
        folder = self.folder
        self.has_begun = True

        def write() -> None:
            files.clear_partials(folder.path)
            placed = {"run": {**config["run"], "dir": str(folder.path)}} if "run" in config else {}
            folder.write_config({**config, **placed})
            for name, text in records.items():
                files.write_text(folder.path / name, text)
            copies.keep(sources, folder.path)
            earlier = folder.environment()
            files.write_json(folder.environment_file, {**earlier, "resumed": environment} if earlier else environment)
            for path in folder.evaluations.glob("*-step-*.npz"):
                number = path.stem.rpartition("-")[2]
                if number.isdecimal() and int(number) > step:
                    path.unlink()

        self._group.on_main(write)
        self._held.enter_context(terminal.logging_to(folder.log_file))

    def discard(self) -> None:
        """Remove the folder of a new run that turned out to be a mistake."""
        if self._group.rank == 0 and self.folder:
            shutil.rmtree(self.folder.path, ignore_errors=True)
        self.has_begun = False

    def release(self) -> None:
        self._held.close()

    def _holds_a_run(self, has_config: bool) -> bool:
        if self.folder is None:
            return False
        self.folder.refuse_if_foreign()
        if not self.folder.is_run():
            return False
        if bool(self.folder.config()) != has_config:  # one was started from Python, the other from a config
            raise UsageError(f"{self.folder.path} belongs to another experiment. Choose another folder.")
        return True

    def _numbered(self, default_dir: Path) -> Path:
        base = default_dir.absolute()
        try:
            path = RunFolder.numbered(base).path
        except OSError as error:
            raise UsageError(f"run.root: cannot make a folder in {base.parent}: {error.strerror}.") from None
        self._group.remember(self._memo_key, str(path))
        return path

    def _lock(self) -> RunFolder:
        assert self.folder is not None
        folder = self.folder

        def lock() -> str:
            handle = self._held.enter_context(folder.lock())
            if self.is_new and folder.is_run():
                raise UsageError(f"Another run has just taken {folder.path}. Choose another folder.")
            token = uuid.uuid4().hex  # by which the other ranks can tell that they see the same folder
            with files.writing(folder.lock_file):
                handle.truncate(0)
                print(token, end="", file=handle, flush=True)
            return token

        token = self._group.on_main(lock)
        sees = self._group.gather(
            self._group.rank == 0 or self.has_its_own_disk or comes_to_hold(folder.lock_file, token)
        )
        if not all(sees):
            raise UsageError(
                f"Rank {sees.index(False)} cannot see {folder.path}, which rank 0 writes to. "
                "Put run.dir or run.root on storage that all nodes share, under the same path, or set run.mirror."
            )
        self._held.enter_context(files.holding(folder.path))  # on every rank, as any may record a failure
        return folder


def comes_to_hold(path: Path, token: str) -> bool:
    """A network file system may take a while to show another machine's write."""
    deadline = time.monotonic() + _SHARED_STORAGE_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if path.read_text() == token:
                return True
        time.sleep(0.1)
    return False
