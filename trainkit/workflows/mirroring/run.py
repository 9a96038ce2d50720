"""Around one run: restoring its folder, copying it while it trains, and waiting at the end."""

import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.config.job import Job
from trainkit.foundations import process, terminal
from trainkit.foundations.errors import Interrupted, TrainingError
from trainkit.foundations.intervals import Interval
from trainkit.runs.folder import RunFolder
from trainkit.runs.mirror import restore
from trainkit.runs.mirror.ownership import Contents
from trainkit.runs.mirror.relay import Relay
from trainkit.runs.mirror.sender import Sender
from trainkit.runs.mirror.store import Store
from trainkit.runs.mirror.uploader import PATIENCE_SECONDS, Uploader
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import continuation
from trainkit.workflows.mirroring.finding import find
from trainkit.workflows.mirroring.nodes import helpers_of, is_apart, may_send, on_helpers, prepare_helper, run_id_for

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer
    from trainkit.foundations.group import Group

_SECONDS_AFTER_A_STOP = 20  # a launcher kills the ranks 30 s after a signal
_SECONDS_AFTER_A_FAILURE = 4


class Mirroring:
    """Every method is collective."""

    def __init__(self, job: Job, group: "Group") -> None:
        """Brings the run's folder up to date. `job` then names it, unless the run is new."""
        self._url: str = job.config["run"]["mirror"]
        self._group = group
        self._patience = patience_of(job.config)
        self._uploader: Uploader | None = None
        self._relay: Relay | None = None
        self._has_stepped = False
        self._folder, contents = group.on_main(lambda: find(job, self._patience))
        self._is_apart = is_apart(group, self._folder or continuation.default_dir(job.config))
        self._helpers = helpers_of(group, self._is_apart)
        self.job = job
        if self._helpers:
            self._set_up_other_disks(contents)
        else:
            group.on_main(lambda: self._restore(contents))
        if self._folder:
            self.job = job.in_folder(self._folder)

    def follow(self, trainer: "Trainer") -> None:
        """Copy the folder from the first step on. Until then a mistake may show, which must leave nothing behind."""
        trainer.session.claim.has_its_own_disk = self._is_apart

        def keep_copying(_: object) -> None:
            if self._uploader:
                self._uploader.warn_if_stuck()
            elif trainer.step > 0:
                self._has_stepped = True
                self._folder = trainer.run_dir
                self._start(has_rewound=True)

        for event in "before_train", "on_log":
            trainer.on(event, keep_copying)

    @contextmanager
    def copying(self) -> Iterator[None]:
        """However the block ends, the mirror is waited for. If it stays behind, a run that ended well fails."""
        try:
            yield
        except Interrupted:
            if self._has_stepped:  # then the ranks have agreed to stop
                self._complain(self._wait_together(min(self._patience, _SECONDS_AFTER_A_STOP)))
            raise
        except Exception:  # the other ranks may be anywhere
            self._complain(self._wait(_SECONDS_AFTER_A_FAILURE) if self._uploader else None)
            raise
        else:
            problem = self._wait_together(self._patience)
            if problem and self._folder and SweepFolder(self._folder.parent).is_sweep():
                self._complain(problem)  # the trial has not failed, and its sweep tries again
            elif problem:
                raise TrainingError(self._explained(problem))
        finally:
            self._close()

    def _start(self, has_rewound: bool = False) -> None:
        assert self._folder is not None
        if self._relay and self._group.rank in self._helpers:
            self._relay.serve(self._folder, self._url)
        if self._group.rank == 0 and self._uploader is None:
            sender = Sender(self._folder, self._url, self.job.config["checkpoint"].get("keep"), self._relay)
            sender.prunes_rewound_files = has_rewound
            self._uploader = Uploader(sender, self._patience)

    def _wait_together(self, patience: float) -> str | None:
        if self._folder is None:
            return None
        with process.handling_signals(self._hurry):
            self._start()
            return self._group.on_main(lambda: self._wait(patience))

    def _wait(self, patience: float) -> str | None:
        assert self._uploader is not None
        self._uploader.patience = patience
        return self._uploader.wait()

    def _hurry(self, number: int) -> None:
        if self._uploader and number == signal.SIGINT:
            self._uploader.give_up()
        elif self._uploader:
            self._uploader.patience = min(self._uploader.patience, _SECONDS_AFTER_A_STOP)

    def _close(self) -> None:
        for part in self._uploader, self._relay:
            if part:
                part.close()
        self._uploader = None

    def _complain(self, problem: str | None) -> None:
        if problem and self._group.rank == 0:
            terminal.complain(self._explained(problem), label="Warning")

    def _explained(self, problem: str) -> str:
        assert self._folder is not None
        return explained(problem, self._folder)

    def _restore(self, contents: Contents | None) -> bool:
        if self._folder is None or contents is None or not restore.is_behind(self._folder, contents):
            return False
        terminal.say(f"Restoring {terminal.short_path(self._folder)} from {self._url}", "bold")
        restore.pull(self._url, self._folder)
        return True

    def _set_up_other_disks(self, contents: Contents | None) -> None:
        """Each disk holds a part of the run. The parts meet in the mirror, and each disk gets the whole from there."""
        group = self._group
        folder = self._folder = self._folder or group.on_main(
            lambda: RunFolder.numbered(continuation.default_dir(self.job.config)).path
        )
        run = group.on_main(lambda: run_id_for(folder, contents).run)
        on_helpers(group, self._helpers, lambda: prepare_helper(folder, run, self.job.config))
        self._relay = Relay(group, self._helpers)
        if group.on_main(lambda: bool(RunFolder(folder).numbered_checkpoints())):
            if contents is None:
                raise TrainingError(f"The nodes share no disk, so they need {self._url} to continue. Try again later.")
            found = contents
            if group.on_main(lambda: may_send(folder, found)):
                self._wait_together(self._patience)
                self._close()
                self._relay = Relay(group, self._helpers)
                contents = group.on_main(lambda: Contents.of(Store(self._url)))
        step = contents.step if contents else -1
        if group.on_main(lambda: restore.newest_whole_step(folder) > step):
            raise TrainingError(
                f"The nodes share no disk, and {self._url} did not take the checkpoint. Try again later."
            )
        if contents and not contents.is_vacant:
            group.on_main(lambda: restore.pull(self._url, folder))
            on_helpers(group, self._helpers, lambda: restore.pull(self._url, folder))
            terminal.say(f"Every node has restored {terminal.short_path(folder)} from {self._url}", "bold")


def patience_of(config: Mapping[str, Any]) -> float:
    timeout = config["trainer"].get("timeout")
    return min(Interval.parse(timeout).amount, PATIENCE_SECONDS) if timeout else PATIENCE_SECONDS


def explained(problem: str, folder: Path) -> str:
    return (
        f"The mirror is not up to date. {problem}\n"
        f"The run is saved in {terminal.short_path(folder)}. "
        "If only the store was at fault, repeating the command sends what the mirror lacks."
    )
