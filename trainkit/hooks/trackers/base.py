"""What the hooks of all trackers share."""

import os
import shlex
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import env_vars, files, process, terminal
from trainkit.foundations.credentials import redacted
from trainkit.foundations.errors import TIME_LIMIT_STATUS, Interrupted, UsageError
from trainkit.foundations.intervals import Interval
from trainkit.foundations.seeds import globals_preserved
from trainkit.hooks.best import Best
from trainkit.hooks.trackers.dispatch import Dispatch
from trainkit.hooks.trackers.identity import TRACKING_FOLDER
from trainkit.hooks.trackers.messages import StartMessage
from trainkit.hooks.trackers.pictures import Pictures
from trainkit.runs import provenance
from trainkit.runs.folder import DONE, RunFolder

_SECONDS_AFTER_A_SIGNAL = 4


class Tracker(Hook, ABC):
    """It has no state in checkpoints: the tracker itself is asked what it holds."""

    name: ClassVar[str]
    """That of the hook, and of the module with its `Session`."""
    title: ClassVar[str]

    def __init__(self, pictures: bool, weights: bool, wait: str) -> None:
        self._pictures = pictures
        self._weights = weights
        self._wait_seconds = Interval.parse(wait).amount
        self._drawn: dict[str, Tensor] = {}
        self._dispatch: Dispatch | None = None

    @abstractmethod
    def _options(self, folder: RunFolder) -> dict[str, Any]:
        """Where the run goes, as the arguments of the tracker's `Session`."""

    def setup(self, trainer: Trainer) -> None:
        hooks = trainer.hooks.values()
        if self._weights and not any(isinstance(hook, Best) for hook in hooks):
            raise UsageError(f"hooks.{self.name}.weights sends the best weights, which need +hooks=best.")
        if sum(isinstance(hook, Tracker) and hook.name == self.name for hook in hooks) > 1:
            raise UsageError(f"Two hooks send the run to {self.title}. Keep one.")

    def before_train(self, trainer: Trainer) -> None:
        if trainer.rank != 0:
            return
        progress = trainer.progress
        Pictures(trainer.run_dir).drop_after(progress.step - progress.step_is_open)
        row_may_change = progress.step_is_open or progress.is_ending
        self._dispatch = self._dispatch_for(RunFolder(trainer.run_dir), progress.step, progress.step - row_may_change)
        if progress.step > 0:  # otherwise after step 1, since a mistake that it shows removes the folder
            self._dispatch.tend()

    def after_eval_step(self, trainer: Trainer) -> None:
        if self._dispatch and self._pictures and trainer.split in ("val", "test") and trainer.record["index"][0] == 0:
            with globals_preserved():
                drawn = trainer.task.draw(trainer.record)
            self._drawn |= {f"{trainer.split}/{name}": picture for name, picture in drawn.items()}

    def on_log(self, trainer: Trainer) -> None:
        if self._dispatch is None:
            return
        drawn, self._drawn = self._drawn, {}
        for name, picture in (drawn | trainer.events.current.images).items() if self._pictures else ():
            Pictures(trainer.run_dir).save(trainer.step, name, _as_image(picture))
        self._dispatch.tend()

    def close(self, trainer: Trainer) -> None:
        dispatch, self._dispatch = self._dispatch, None
        if trainer.rank != 0 or not trainer.session.claim.has_begun:
            return
        folder = RunFolder(trainer.run_dir)
        if dispatch is None and trainer.progress.finished and self.is_behind(folder):
            dispatch = self._dispatch_for(folder, trainer.step, trainer.step)
        if dispatch is None:
            return
        if self._finish_in_time(dispatch):
            self._keep_receipt(folder)
        elif trainer.config:
            trust = "" if provenance.is_own(provenance.of_config(trainer.session.origin.config)) else " --trust"
            command = f"{terminal.command()} resume {shlex.quote(terminal.short_path(folder.path))}{trust}"
            when = "To catch it up" if trainer.progress.finished else "It is caught up when the run continues"
            self._say_it_is_behind(dispatch, f"{when}:\n  {command}")
        else:
            self._say_it_is_behind(dispatch, "To catch it up, run this script again with the same run_dir.")

    def is_behind(self, folder: RunFolder) -> bool:
        """For a run that has ended."""
        return files.read_json(self._receipt_file(folder)) != self._receipt(folder)

    def catch_up(self, folder: RunFolder) -> None:
        """Send a run that has ended, for as long as that takes. The caller has locked the folder."""
        step = folder.summary()["step"]
        dispatch = self._dispatch_for(folder, step, step)
        if dispatch.finish(is_overdue=lambda: False):
            self._keep_receipt(folder)
            terminal.say(f"{self.title} has the whole run.")
        else:
            self._say_it_is_behind(dispatch, "To try again, repeat this command.")

    def _dispatch_for(self, folder: RunFolder, resumed_at: int, settled: int) -> Dispatch:
        message = StartMessage(
            tracker=self.name,
            options=self._options(folder),
            pictures=self._pictures,
            weights=self._weights,
            run_dir=str(folder.path),
            parent=os.getpid(),
            resumed_at=resumed_at,
            settled_at_start=settled,
        )
        return Dispatch(message, self.title)

    def _finish_in_time(self, dispatch: Dispatch) -> bool:
        deadline = time.monotonic() + self._wait_seconds

        def hurry(_signal: int = 0) -> None:
            nonlocal deadline
            deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_A_SIGNAL)

        if _is_a_stop_signal(sys.exc_info()[1]):
            hurry()
        with process.handling_signals(hurry):
            return dispatch.finish(is_overdue=lambda: time.monotonic() > deadline)

    def _say_it_is_behind(self, dispatch: Dispatch, advice: str) -> None:
        terminal.say(f"{self.title} is behind: {dispatch.problem or 'it took too long'}. {advice}", "yellow")

    def _keep_receipt(self, folder: RunFolder) -> None:
        if folder.summary().get("status") in DONE:
            with suppress(OSError):  # without it, the tracker is only asked once more
                files.write_json(self._receipt_file(folder), self._receipt(folder))

    def _receipt(self, folder: RunFolder) -> dict[str, Any]:
        """Says that the whole run was delivered, and where."""
        sent = {"step": folder.summary().get("step"), "pictures": self._pictures, "weights": self._weights}
        return sent | redacted(env_vars.unfilled(self._options(folder)))

    def _receipt_file(self, folder: RunFolder) -> Path:
        return folder.path / TRACKING_FOLDER / f"{self.name}-delivered.json"


def _is_a_stop_signal(cause: BaseException | None) -> bool:
    if isinstance(cause, Interrupted):
        return cause.exit_status != TIME_LIMIT_STATUS
    return isinstance(cause, KeyboardInterrupt)


def _as_image(picture: Tensor) -> Image.Image:
    """From C×H×W: uint8, or floats from 0 to 1."""
    picture = picture.detach().cpu()
    if picture.dtype != torch.uint8:
        picture = (picture.float().nan_to_num().clamp(0, 1) * 255).to(torch.uint8)
    return Image.fromarray(picture.permute(1, 2, 0).squeeze(2).numpy())
