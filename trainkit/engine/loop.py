"""The order of events in a run."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from trainkit.data.loaders import Loader
from trainkit.data.split import MicroBatch
from trainkit.engine import faults
from trainkit.engine.averages import NonFinite, TrainingAverages
from trainkit.engine.bottlenecks import Bottlenecks
from trainkit.engine.checkpointer import Checkpointer
from trainkit.engine.clocks import Stopwatch, Timer
from trainkit.engine.eval_accumulator import Evaluation
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.events import Events
from trainkit.engine.flops import Work
from trainkit.engine.interface import Interface
from trainkit.engine.learner import Learner
from trainkit.engine.precomputed import Precomputed
from trainkit.engine.progress import Progress
from trainkit.engine.results import Outcome
from trainkit.engine.scoring import Scoring
from trainkit.engine.settings import Settings
from trainkit.engine.stopping import Stopping
from trainkit.engine.undo import undoing_changes
from trainkit.foundations.errors import Interrupted
from trainkit.foundations.group import Group
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.runs.journal import Journal
from trainkit.runs.monitor import TRAINING_LOSS, Monitor


@dataclass(kw_only=True)
class Loop:
    """Every method is collective: all ranks go through the same calls, in the same order."""

    settings: Settings
    group: Group
    progress: Progress
    events: Events
    loaders: Mapping[str, Loader]
    learner: Learner
    evaluator: Evaluator
    interface: Interface
    averages: TrainingAverages
    monitor: Monitor
    hooks_that_log_the_monitor: Collection[str]
    bottlenecks: Bottlenecks
    work: Work | None
    stopping: Stopping
    checkpointer: Checkpointer
    journal: Journal
    scoring: Scoring
    precomputed: Precomputed

    def __post_init__(self) -> None:
        per_epoch = self.progress.steps_per_epoch
        self._evaluation_timer = Timer(self.settings.eval_interval(per_epoch, self.progress.total_steps), per_epoch)
        self._validation: Mapping[str, Evaluation] = {}
        self._log_timer = Timer(self.settings.log_every, per_epoch)
        self._checkpoint_timer = Timer(self.settings.checkpoint_every, per_epoch)
        self._stopwatch = Stopwatch(self.progress, self.learner.device, self.bottlenecks, self.work)

    def run(self) -> dict[str, float] | None:
        """Train to the end, or to a pause. At a pause, returns the metrics there."""
        progress = self.progress
        partition = progress.partition(self.group.rank, self.group.size)
        batches = self.loaders["train"].steps(range(progress.step, progress.total_steps), partition)
        try:
            with self._stopwatch.before_the_steps():
                self.precomputed.before_step(progress.step)
                self.scoring.score_untrained()
            if progress.step_is_open:  # the run was interrupted in this step's evaluation
                self._close_step()
            while not (progress.is_ending or self.stopping.is_pause_due):
                if progress.is_between_epochs:
                    self._begin_epoch()
                self._take_step(batches)
                if progress.is_between_epochs:
                    with self.learner.modes.around_evaluation():
                        self.events.fire("after_epoch")
                self._close_step()
            if progress.is_ending:
                self._finish()
                return None
        except Interrupted:
            self.stopping.agree(wants_to_save=True)  # a hook's request to stop must be in the checkpoint
            self._checkpoint(wait=True)
            raise
        self._checkpoint(wait=True)
        return self._score_aside()

    def _begin_epoch(self) -> None:
        self.progress.begin_epoch()
        self.learner.modes.recover()
        self._fire_seeded("before_epoch")
        self.learner.modes.settle()

    def _take_step(self, batches: Iterator[list[MicroBatch]]) -> None:
        progress = self.progress
        start = time.perf_counter()
        parts = next(batches)
        loaded = time.perf_counter()

        self.learner.follow_schedules()
        result = self.learner.step(parts, self.loaders["train"].batch_size(progress.step))
        progress.count_step(result.outcome, self.learner.rates())
        self.interface.observe(progress.step, self.events.current.batch)

        if self.averages.add(result):
            self._read_steps()
        if result.outcome is Outcome.DROPPED:
            faults.report_dropped_step(progress, self.settings.max_skipped)
        self.events.current.skipped = result.outcome is not Outcome.UPDATED
        self.events.fire("after_step")
        self._stopwatch.count_step(result.batch_size, loaded - start, time.perf_counter() - loaded)

    def _close_step(self) -> None:
        """Evaluate, log, and then save or leave, as each is due."""
        progress = self.progress
        evaluates = self._evaluation_timer.is_due(progress.step) or progress.is_ending
        logs = self._log_timer.is_due(progress.step) or progress.step == 1
        if evaluates:
            self._validate()
        if evaluates or logs:
            self._log()
        if logs:  # an evaluation leaves the window alone, so that `eval.every` changes no other row
            self.averages.start_window()
        progress.close_step()

        agreement = self.stopping.agree(self._checkpoint_timer.is_due(progress.step))
        if progress.is_ending:
            return  # finishing saves too
        if agreement.exit_status:
            raise Interrupted(agreement.exit_status)
        if agreement.saves:
            self._checkpoint(wait=False)

    def _validate(self) -> None:
        self._read_steps()
        with self.learner.between_steps():
            with self._stopwatch.timing("evaluation"):
                self._fire_seeded("before_eval")
                self._evaluate()
            self.progress.log({TRAINING_LOSS: self.averages.epoch_loss()})
            self.progress.count_evaluation(self.averages.logged_values())
            with self._stopwatch.timing("saving"):  # the best weights are written here
                self._fire_seeded("after_eval")
        self.learner.observe(self.monitor.score(self.progress.metrics))

    def _score_aside(self) -> dict[str, float]:
        """The metrics at this step, unseen by the journal, the schedule, early stopping and the best weights.

        Hooks such as precise BN change the model for an evaluation, so nothing may be saved or trained after this.
        """
        progress = self.progress
        if progress.evaluated_at == progress.step:
            return dict(progress.metrics)
        with undoing_changes([progress]), self.learner.between_steps():
            self._fire_seeded("before_eval")
            if "val" in self.loaders:
                self._note(self.evaluator.evaluate(self.loaders["val"], self.learner.evaluated_models("val")))
            progress.log({TRAINING_LOSS: self.averages.epoch_loss(), **self.averages.logged_values()})
            self._seed_for("after_eval")
            self.events.fire_for(self.hooks_that_log_the_monitor, "after_eval")
            return dict(progress.metrics)

    def _evaluate(self) -> None:
        if (loader := self.loaders.get("val")) is None:
            return
        results = self.evaluator.evaluate(loader, self.learner.evaluated_models("val"), self.settings.eval_save)
        self._validation = results if self.progress.is_ending else {}
        self._note(results)
        for name, result in results.items():
            self.journal.write_evaluation(name, self.progress.step, result.plain(loader.sample_name), result.columns)

    def _note(self, results: Mapping[str, Evaluation]) -> None:
        for name, result in results.items():
            self.progress.log({f"{name}/{metric}": value for metric, value in result.scalars.items()})

    def _log(self) -> None:
        """Write this step's row, or add to it what has come up since."""
        self._read_steps()
        self.bottlenecks.review()
        routine: dict[str, float] = {}
        if not self.progress.step_has_a_row:
            routine |= self.learner.optimizer_values(self.progress.rates)
            routine |= self.averages.logged_values()
            routine |= self._stopwatch.logged_values(routine)
        self.events.current.logged = self.progress.extend_row(routine)
        self.journal.write_row(self.progress.row, self.progress.summary())
        self.checkpointer.raise_if_failed()
        self.events.fire("on_log")
        self.events.current.images = {}
        self.events.current.histograms = {}
        self.events.current.texts = {}

    def _read_steps(self) -> None:
        """Wait for the device, and fail if a step was not finite. This comes before any log, evaluation or save."""
        try:
            with self._stopwatch.catching_up():
                self.averages.read()
        except NonFinite as fault:
            raise faults.explain(fault, self.loaders["train"]) from None

    def _finish(self) -> None:
        if self.progress.evaluated_at != self.progress.step:  # a hook stopped the run between evaluations
            self._validate()
            self._log()
        self.learner.finish()
        with self._stopwatch.timing("evaluation"):
            self._fire_seeded("before_finish")
            self.scoring.score_final(self._validation, self.settings.eval_save)
        for name, model in self.learner.evaluated_models("final").items():
            self.checkpointer.save_weights(name, model)
        if self.progress.unlogged:
            self._log()
        self.progress.finish()
        self._checkpoint(wait=True)

    def _checkpoint(self, wait: bool) -> None:
        self._read_steps()
        with self._stopwatch.timing("saving"):
            # `after_checkpoint` promises that the file is on disk.
            self.checkpointer.save(self.progress.step, wait or self.events.is_heard("after_checkpoint"))
        self._checkpoint_timer.restart()
        self.events.fire("after_checkpoint")

    def _fire_seeded(self, event: str) -> None:
        """For events that may be the first thing that a resumed run does. The others follow a seeded step."""
        self._seed_for(event)
        self.events.fire(event)

    def _seed_for(self, event: str) -> None:
        seed = derive(self.settings.seed, Purpose.HOOKS, self.progress.step, self.group.rank, *event.encode())
        seed_globals(seed, self.learner.device)
