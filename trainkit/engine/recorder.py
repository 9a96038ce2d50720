"""A trainer's use of its run folder. Rank 0 writes; the other ranks only read checkpoints."""

import dataclasses
import itertools
import shutil
import time
import traceback
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from torch import nn

from trainkit.engine import faults, state
from trainkit.engine.evaluation import Evaluation
from trainkit.foundations import files, terminal
from trainkit.foundations.errors import TrainkitError, UsageError
from trainkit.runs import environment, formats
from trainkit.runs.checkpoints import Checkpoints
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.metrics_log import MetricsLog
from trainkit.runs.samples import write_collection
from trainkit.runs.upgrade import FORMAT
from trainkit.runs.weights import WeightsFiles

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

_SUMMARY_EVERY_SECONDS = 5
_SHARED_STORAGE_PATIENCE_SECONDS = 10
_unnamed_runs = itertools.count()  # a restarted script meets its runs in the same order


class Recorder:
    def __init__(self, trainer: "Trainer", run_dir: Path | None) -> None:
        self._trainer, self._group, self._is_main = trainer, trainer.group, trainer.rank == 0
        self.folder = RunFolder(run_dir) if run_dir else None
        self._held = ExitStack()
        self._lock: IO[str] | None = None
        self._is_new = self.has_begun = False
        self._resumed_from: Path | None = None
        self._weights_steps: dict[str, int] = {}
        self._summary_written = 0.0
        self._never_finite = faults.non_finite_tensors(trainer.model)

    def reopen(self) -> dict[str, Any] | None:
        """Lock the folder if it holds a run, and return its newest whole checkpoint. Collective."""
        if self.folder is None:
            self._memo = f"run_dir/{next(_unnamed_runs)}"
            earlier = self._group.on_main(lambda: self._group.recall(self._memo))
            self.folder = RunFolder(Path(earlier)) if earlier else None
        self._is_new = not self._group.on_main(self._holds_a_run)
        if self._is_new:
            return None
        self._open()
        found = []

        def find() -> Path | None:
            found.append(self._checkpoints.newest_whole())
            if found[0] is None:
                self._allow_starting_over()
            return found[0] and found[0][0]

        self._resumed_from = self._group.on_main(find)
        if self._resumed_from is None:
            return None
        stored = found[0][1] if found and found[0] else formats.read(self._resumed_from)
        self._weights_steps = stored["weights"]
        return stored

    def begin(self) -> None:
        """Create the folder, or take it back to the checkpoint that the run continues from. Collective."""
        trainer = self._trainer
        if self._is_new:
            self.folder = self.folder or RunFolder(Path(self._group.on_main(self._claim)))
            self._open()
        assert self.folder is not None
        folder, self.has_begun = self.folder, True
        self._group.on_main(lambda: self._write_beginning(folder))
        self._held.enter_context(terminal.logging_to(folder.log_file))
        if self._resumed_from and not trainer.progress.finished:
            terminal.say(f"Resuming from step {trainer.step} ({self._resumed_from.name}).", "bold")

    def log(self, row: dict[str, Any]) -> None:
        if self._is_main:
            self._metrics.write(row)
            self._checkpoints.raise_if_failed()
            if time.monotonic() - self._summary_written > _SUMMARY_EVERY_SECONDS:
                self.write_summary("running")

    def save_evaluation(self, name: str, result: Evaluation) -> None:
        if self._is_main and self.folder:
            step = self._trainer.step
            if result.details:
                files.write_json(self.folder.evaluations / f"{name}.json", {"step": step, **result.details})
            if result.columns:
                write_collection(self.folder.evaluations / f"{name}-step-{step:08}.npz", result.columns)

    def save_weights(self, name: str, model: nn.Module) -> None:
        if self._is_main:
            faults.refuse_non_finite(model, self._never_finite, self._trainer.step)
            is_average = model is not self._trainer.model
            self._checkpoints.wait()  # pruning must know every checkpoint
            self._weights.save(name, {**state.weights_of(self._trainer, model), "averaged": is_average})
            self._weights.prune(self._checkpoints.numbered())

    def save_checkpoint(self, wait: bool) -> None:
        """Collective."""
        captured = state.capture(self._trainer)
        if self._is_main:
            faults.refuse_non_finite(self._trainer.model, self._never_finite, self._trainer.step)
            self._checkpoints.save(self._trainer.step, {**captured, "weights": self._weights.steps()})
        if wait:
            self._group.on_main(self._settle)

    def write_summary(self, status: str, error: str | None = None) -> None:
        trainer, progress = self._trainer, self._trainer.progress
        assert self.folder is not None
        summary = {
            "format": FORMAT,
            "status": status,
            "reason": error or progress.stop_reason,
            "step": progress.step,
            "total_steps": trainer.total_steps,
            "epoch": trainer.epoch,
            "skipped_steps": progress.skipped_steps,
            "monitor": dataclasses.asdict(trainer.monitor),
            "metrics": progress.metrics,
            "best": progress.best.get("best"),
            **progress.best,
            "seconds": progress.seconds,
            "config": trainer.origin.config,  # JSON reads much faster than YAML, which `compare` needs
        }
        files.write_json(self.folder.summary_file, summary)
        self._summary_written = time.monotonic()

    def record_failure(self, error: BaseException, is_origin: bool) -> None:
        """On any rank: rank 0 may be stuck, or be killed before it learns of the failure."""
        if not self.has_begun or self.folder is None:
            return
        if isinstance(error, UsageError) and self._is_new and self._trainer.step == 0:
            if self._is_main:  # a mistake that only the first step could show
                shutil.rmtree(self.folder.path, ignore_errors=True)
            self.has_begun = False
            return
        if is_origin:
            details = (
                f"Error: {error}" if isinstance(error, TrainkitError) else "".join(traceback.format_exception(error))
            )
            terminal.record(f"[rank {self._trainer.rank}] {details}" if self._group.size > 1 else details)
        if is_origin or self._is_main:
            reason = str(error) if isinstance(error, TrainkitError) else f"{type(error).__name__}: {error}"
            with suppress(OSError):
                self.write_summary("failed", reason)

    def close(self) -> None:
        self._held.close()

    def _holds_a_run(self) -> bool:
        if self.folder is None:
            return False
        self.folder.refuse_if_foreign()
        if not self.folder.is_run():
            return False
        self.folder.summary()  # refuses a newer format
        if bool(self.folder.config()) != bool(self._trainer.origin.config):
            raise UsageError(f"{self.folder.path} belongs to another experiment. Choose another folder.")
        return True

    def _allow_starting_over(self) -> None:
        """Starting over discards the folder's weights and log, which is right only if they are a false start."""
        assert self.folder is not None
        status = self.folder.summary().get("status")
        if status in DONE or (status == "interrupted" and not self._checkpoints.numbered()):
            raise UsageError(
                f"{self.folder.path} has no whole checkpoint to continue from. "
                "Start a new run from its weights, with init_from= and another run.dir."
            )
        terminal.say("The run has no checkpoint yet, so it starts from its beginning.")

    def _claim(self) -> str:
        base = self._trainer.origin.default_dir.absolute()
        try:
            path = str(RunFolder.numbered(base).path)
        except OSError as error:
            raise UsageError(f"run.root: cannot make a folder in {base.parent}: {error.strerror}.") from None
        self._group.remember(self._memo, path)
        return path

    def _open(self) -> None:
        assert self.folder is not None
        folder = self.folder

        def lock() -> str:
            self._lock = self._held.enter_context(folder.lock())
            if self._is_new and folder.is_run():
                raise UsageError(f"Another run has just taken {folder.path}. Choose another folder.")
            token = uuid.uuid4().hex
            self._lock.truncate(0)
            print(token, end="", file=self._lock, flush=True)
            return token

        token = self._group.on_main(lock)
        sees = self._group.gather(self._is_main or _comes_to_hold(folder.lock_file, token))
        if not all(sees):
            raise UsageError(
                f"Rank {sees.index(False)} cannot see {folder.path}, which rank 0 writes to. "
                "Put run.dir or run.root on storage that all nodes share, under the same path."
            )
        self._checkpoints = Checkpoints(folder, self._trainer.settings.checkpoint_keep)
        self._weights = WeightsFiles(folder)
        self._held.callback(self._checkpoints.close)

    def _write_beginning(self, folder: RunFolder) -> None:
        trainer, progress = self._trainer, self._trainer.progress
        files.clear_partials(folder.path)
        config = dict(trainer.origin.config)
        if "run" in config:
            config["run"] = {**config["run"], "dir": str(folder.path)}
        folder.write_config(config)
        for name, text in trainer.origin.records.items():
            files.write_text(folder.path / name, text)
        earlier, now = (
            files.read_json(folder.environment_file),
            environment.describe(trainer.device, trainer.world_size),
        )
        files.write_json(folder.environment_file, {**earlier, "resumed": now} if earlier else now)

        self._checkpoints.settle_on(self._resumed_from)
        self._weights.rewind(self._weights_steps)
        self._metrics = MetricsLog(folder.metrics_file, progress.row.get("step", 0), progress.row)
        self._held.callback(self._metrics.close)
        for path in folder.evaluations.glob("*-step-*.npz"):
            if int(path.stem.rpartition("-")[2]) > progress.step:
                path.unlink()
        self.write_summary("running")

    def _settle(self) -> None:
        self._checkpoints.wait()
        self._weights.prune(self._checkpoints.numbered())


def _comes_to_hold(path: Path, token: str) -> bool:
    """A network file system may take a while to show another machine's write."""
    deadline = time.monotonic() + _SHARED_STORAGE_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if path.read_text() == token:
                return True
        time.sleep(0.1)
    return False
