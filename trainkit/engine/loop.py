"""The order of events in a run."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trainkit.data.order import Division
from trainkit.data.split import Part
from trainkit.engine import faults
from trainkit.engine.evaluation import evaluate
from trainkit.engine.logbook import Logbook
from trainkit.engine.step import Stepper
from trainkit.foundations.errors import TIME_LIMIT_STATUS, Interrupted
from trainkit.foundations.intervals import Interval
from trainkit.foundations.process import StopRequest
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.runs.monitor import TRAINING_LOSS

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

_MOST_UNREAD_STEPS = 200


class Loop:
    """Every method is collective."""

    def __init__(self, trainer: "Trainer", signals: StopRequest, started: float) -> None:
        self._trainer, self._progress, self._signals = trainer, trainer.progress, signals
        self._stepper, self.logbook = Stepper(trainer), Logbook(trainer)
        settings = trainer.settings
        self._evaluation, self._logging, self._saving = (
            _Timer(every, trainer.steps_per_epoch)
            for every in (settings.eval_every, settings.log_every, settings.checkpoint_every)
        )
        self._deadline = math.inf
        if settings.time_limit:  # ranks that torchrun restarts do not get a new clock
            key = f"started/{trainer.run_dir}"
            started = float(trainer.group.recall(key) or started)
            trainer.group.remember(key, str(started))
            self._deadline = started + Interval.parse(settings.time_limit).amount
        self._first_step = trainer.step

    def run(self) -> None:
        trainer, progress = self._trainer, self._progress
        division = Division(trainer.rank, trainer.world_size, progress.micro_batch_size)
        batches = trainer.feed.training(range(trainer.step, trainer.total_steps), division)
        try:
            if progress.step_is_open:
                self._close_step()
            while not trainer.is_ending:
                if progress.step % trainer.steps_per_epoch == 0:
                    trainer.epoch = progress.step // trainer.steps_per_epoch + 1
                    self._emit_seeded("before_epoch")
                self._take_step(batches)
                if progress.step % trainer.steps_per_epoch == 0:
                    trainer.emit("after_epoch")
                self._close_step()
            self._finish()
        except Interrupted:
            self._agree()
            self._checkpoint(wait=True)
            raise

    def raise_if_interrupted(self) -> None:
        if status := self._trainer.group.highest([self._exit_status()])[0]:
            raise Interrupted(status)

    def _take_step(self, batches: Iterator[list[Part]]) -> None:
        trainer, progress = self._trainer, self._progress
        start = time.perf_counter()
        trainer.parts = next(batches)
        loaded = time.perf_counter()
        trainer.schedule.apply(progress.step)
        result = self._stepper(trainer.parts, trainer.feed.batch_size(progress.step))
        progress.rates = [float(group["lr"]) for group in trainer.optimizer.param_groups]
        progress.step, progress.step_is_open = result.step, True
        trainer.skipped = result.outcome != "updated"
        trainer.scalars.unread.append(result)
        if result.outcome == "failed" or len(trainer.scalars.unread) >= _MOST_UNREAD_STEPS:
            self.logbook.read_steps()
        if trainer.skipped or progress.faults_in_a_row:
            faults.count_skip(result, trainer)
        trainer.emit("after_step")
        self.logbook.count_step(result.batch_size, loaded - start, time.perf_counter() - loaded)

    def _close_step(self) -> None:
        trainer, step = self._trainer, self._progress.step
        evaluates = self._evaluation.is_due(step) or trainer.is_ending
        logs = self._logging.is_due(step) or step == 1
        if evaluates:
            self._validate()
        if evaluates or logs:
            self.logbook.write()
        if logs:
            trainer.scalars.start_window()
        self._progress.step_is_open = False
        exit_status, saves = self._agree()
        if trainer.is_ending:
            return
        if exit_status:
            raise Interrupted(exit_status)
        if saves:
            self._checkpoint(wait=False)

    def _validate(self) -> None:
        trainer, progress = self._trainer, self._progress
        self.logbook.read_steps()
        with self.logbook.timing("evaluation"):
            self._emit_seeded("before_eval")
            if trainer.data.val is not None:
                self._evaluate("val")
        trainer.log({TRAINING_LOSS: trainer.scalars.epoch_loss()})
        progress.metrics |= self.logbook.training_values()
        progress.evaluations, progress.evaluated_at = progress.evaluations + 1, progress.step
        with self.logbook.timing("saving"):
            self._emit_seeded("after_eval")
        trainer.schedule.observe(trainer.monitor.score(progress.metrics))

    def _evaluate(self, split: str) -> None:
        trainer = self._trainer
        for name, result in evaluate(
            trainer, split, trainer.evaluated_models(split), trainer.settings.eval_save
        ).items():
            trainer.log({f"{name}/{metric}": value for metric, value in result.scalars.items()})
            trainer.recorder.save_evaluation(name, result)

    def _finish(self) -> None:
        trainer, progress = self._trainer, self._progress
        if progress.evaluated_at != progress.step:
            self._validate()
            self.logbook.write()
        with self.logbook.timing("evaluation"):
            self._emit_seeded("before_finish")
            if trainer.data.test is not None:
                self._evaluate("test")
        for name, model in trainer.evaluated_models("final").items():
            trainer.save_weights(name, model)
        if progress.unlogged:
            self.logbook.write()
        progress.finished = True
        self._checkpoint(wait=True)

    def _checkpoint(self, wait: bool) -> None:
        trainer = self._trainer
        self.logbook.read_steps()
        with self.logbook.timing("saving"):
            trainer.recorder.save_checkpoint(wait or bool(trainer.hooks.callbacks["after_checkpoint"]))
        self._saving.restart()
        trainer.emit("after_checkpoint")

    def _agree(self) -> tuple[int, bool]:
        """Settle what only some ranks may know. Returns an exit status or 0, and whether to save."""
        trainer = self._trainer
        flags = [trainer.requested_stop is not None, self._exit_status(), self._saving.is_due(trainer.step)]
        stops, exit_status, saves = trainer.group.highest(flags)
        if stops and not trainer.is_ending:
            reasons = trainer.group.gather(trainer.requested_stop)
            self._progress.stop_reason = next(reason for reason in reasons if reason is not None)
        return exit_status, bool(saves)

    def _exit_status(self) -> int:
        # The limit waits for one step, so that a job with too short a limit still gets on.
        out_of_time = time.time() > self._deadline and self._progress.step > self._first_step
        return self._signals.exit_status or (TIME_LIMIT_STATUS if out_of_time else 0)

    def _emit_seeded(self, event: str) -> None:
        """For events that may be the first thing that a resumed run does."""
        trainer = self._trainer
        seed_globals(
            derive(trainer.settings.seed, Purpose.HOOKS, trainer.step, trainer.rank, *event.encode()),
            trainer.device,
        )
        trainer.emit(event)


class _Timer:
    def __init__(self, every: str | None, steps_per_epoch: int) -> None:
        interval = Interval.parse(every or "0steps")
        self._seconds = interval.amount if interval.unit == "second" else 0
        self._steps = 0 if self._seconds else interval.steps(steps_per_epoch)
        self.restart()

    def restart(self) -> None:
        self._since = time.monotonic()

    def is_due(self, step: int) -> bool:
        if self._seconds:
            return time.monotonic() - self._since >= self._seconds
        return self._steps > 0 and step % self._steps == 0
