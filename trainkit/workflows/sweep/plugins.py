"""Trials that one of Hydra's sweeper or launcher plugins starts."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainkit.config.job import Job
from trainkit.config.multirun import Multirun
from trainkit.foundations import files, terminal
from trainkit.foundations.errors import Interrupted, TrainingError, UsageError
from trainkit.runs.ranking import Ranking
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows.sweep import requeue, trials
from trainkit.workflows.sweep.enrolment import enrol, is_done, named


@dataclass(frozen=True)
class PluginTrial:
    """What a sweeper or launcher plugin calls for each trial, here or in a SLURM job."""

    folder: SweepFolder
    constant: set[str]
    flags: Sequence[str]
    mode: str
    is_remote: bool

    def __call__(self, job: Job) -> float:
        # A launcher's process is not the one that opened the sweep, and must not make its folder again either.
        self._leave_if_vanished()
        try:
            with files.holding(self.folder.path):
                return self._score(job)
        finally:
            self._leave_if_vanished()

    def _leave_if_vanished(self) -> None:
        if not self.folder.is_sweep():
            raise Interrupted(TrainingError.exit_status)  # a sweeper would pass over an exception

    def _score(self, job: Job) -> float:
        with files.locked(self.folder.path / ".trials" / ".lock"):
            ((name, job),) = named(self.folder, [job], self.constant).items()
            job = enrol(self.folder, name, job, self.flags)
        status = 0 if is_done(self.folder, name) else self._run(name, job)
        if status > 128:
            raise Interrupted(status)
        if status:
            raise TrainingError(f"The trial {name} did not finish; see {self.folder.output_file(name)}")
        ranking = Ranking([self.folder.path / name])
        if ranking.monitor.mode != self.mode and not self.is_remote:
            terminal.complain(
                f"The search direction must follow {ranking.monitor.metric}. Set monitor.metric and monitor.mode."
            )
            raise Interrupted(UsageError.exit_status)  # a sweeper would pass over an exception
        return float("nan") if ranking.runs[0].value is None else ranking.runs[0].value

    def _run(self, name: str, job: Job) -> int:
        if requeue.is_submitit_job():
            return requeue.run_trial(self.folder, name, job)
        return trials.run(self.folder, [(name, job)], [job], counted=False)


def launch(multirun: Multirun, trial: PluginTrial, jobs: Sequence[Job] | None = None) -> int:
    """The whole sweep, or only these jobs. Returns the exit status."""
    try:
        multirun.run_with_plugins(trial.folder.path, trial, trial.mode, jobs)
    except Interrupted as stop:
        return stop.exit_status
    except Exception as error:
        if trial.folder.trials():
            terminal.complain(str(error))
        elif trial.folder.is_sweep():
            raise
        return 1
    return 0
