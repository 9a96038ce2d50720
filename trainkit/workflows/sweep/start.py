"""Starts or continues a sweep, and ends it with a leaderboard."""

import dataclasses
import functools
import itertools
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.assembly.plain_keys import checked_settings
from trainkit.assembly.trust import foreign_code
from trainkit.config.job import Job
from trainkit.config.multirun import Multirun
from trainkit.foundations import files, process, row_files, slurm, terminal
from trainkit.foundations.errors import Interrupted, TrainingError, UsageError, listing
from trainkit.foundations.output_files import default_output
from trainkit.foundations.paths import with_ending
from trainkit.runs import cross_validation
from trainkit.runs.folder import DONE, RunFolder, siblings
from trainkit.runs.mirror.store import joined
from trainkit.runs.pause import DROPPED, PAUSED
from trainkit.runs.ranking import Ranking
from trainkit.runs.sweep_folder import SweepFolder, trial_name
from trainkit.workflows import compare, continuation
from trainkit.workflows.report.sweep_page import write_comparison
from trainkit.workflows.sweep import halving, mirroring, requeue, trials, under_torchrun
from trainkit.workflows.sweep.trials import Trials

_NOT_PART_OF_A_TRIAL = ("run.dir=", "run.mirror=", "hydra.", "hydra/", "sweep.", "search=")


def start(multirun: Multirun, flags: Sequence[str], accepted: tuple[str, ...]) -> int:
    """`flags` are the command's, besides overrides, that a trial needs to be repeated."""
    jobs = [dataclasses.replace(job, accepted=accepted) for job in multirun.grid()]
    for job in jobs:
        checked_settings(job.config)
    for key, what in ("dir", "folder"), ("mirror", "mirror"):
        if len({job.config["run"].get(key) for job in jobs}) > 1:
            raise UsageError(f"With -m, run.{key} names the sweep's {what}, and must be the same for every trial.")
    constant = set(jobs[0].overrides).intersection(*(job.overrides for job in jobs))
    uses_plugins = not (multirun.is_grid and multirun.runs_here)
    if len({halving.factor_in(job.config) for job in jobs}) > 1:
        raise UsageError("sweep.halving belongs to the whole sweep, and cannot be swept. Give it one value.")
    if uses_plugins and halving.factor_of(jobs):
        raise UsageError(
            "sweep.halving works on a grid that trainkit runs itself, not with a sweeper or launcher plugin. "
            "Drop one; on a cluster, run the sweep under srun."
        )
    if process.is_launched():
        if uses_plugins:
            raise UsageError(
                f"A sweeper or launcher plugin cannot run under {process.launcher_name()}. Use trainer.processes=N."
            )
        return under_torchrun.run(lambda stack: _open(stack, _restored(jobs), constant, flags), _conclude)
    jobs = _restored(jobs)
    if not uses_plugins:
        at_once = trials.parallelism(jobs)
        jobs = [trials.with_share_of_cores(job, at_once) for job in jobs]
        constant = set(jobs[0].overrides).intersection(*(job.overrides for job in jobs))
    # A login node may have neither the GPUs nor the data.
    mode = trials.validate(_unfinished(_named_folder(jobs), jobs, constant)) if multirun.runs_here else None
    with ExitStack() as stack:
        if uses_plugins:
            folder = _open_folder(stack, jobs)
            mode = mode or trials.declared_mode(jobs[0].config)
            return _through_plugins(multirun, _PluginTrial(folder, constant, flags, mode, not multirun.runs_here))
        folder, pending = _open(stack, jobs, constant, flags)
        return _conclude(folder, trials.run_all(folder, pending))


def carry_on(folder: SweepFolder, job_for: Callable[[Mapping[str, Any], Path], Job], mirror: str | None) -> int:
    """`job_for` makes a job from a stored config and the command's overrides. `mirror` is the sweep's."""

    def reopen(stack: ExitStack) -> tuple[SweepFolder, Trials]:
        if mirror:
            mirroring.restored(mirror, folder.path, folder.path)
        stack.enter_context(folder.open())
        stack.enter_context(mirroring.copying(folder, mirror))
        pending, recorded = {}, folder.trials()
        for name, trial in recorded.items():
            run = RunFolder(folder.path / name)
            job = job_for(_latest_config(run, trial["config"]), run.path)
            job = dataclasses.replace(job, records=trial["records"] | job.records)
            if not continuation.plan(job).has_ended:
                pending[name] = job
        for job in pending.values():
            checked_settings(job.config)
        halving.refuse_other_factor(folder, pending.values())
        if not process.is_launched():
            trials.validate(pending)
        for name, job in pending.items():
            is_same = continuation.is_same_experiment(job.config, recorded[name]["config"])
            folder.record(name, job.config, job.records, recorded[name]["arguments"] if is_same else None)
        _announce(stack, folder, len(recorded), pending)
        return folder, pending

    def conclude(folder: SweepFolder, status: int) -> int:
        status = _conclude(folder, status) if folder.trials() else status
        if lost := folder.lost_records():
            terminal.complain(f"These trials could not run: {listing(lost)}. Repeat the sweep's train command.")
        return status or int(bool(lost))

    if process.is_launched():
        return under_torchrun.run(reopen, conclude)
    with ExitStack() as stack:
        _, pending = reopen(stack)
        return conclude(folder, trials.run_all(folder, pending))


def _restored(jobs: list[Job]) -> list[Job]:
    """With `run.dir` set to the sweep's folder, if their mirror holds the sweep."""
    config = jobs[0].config
    if not config["run"].get("mirror"):
        return jobs
    named = _named_folder(jobs)
    folder = mirroring.restored(config["run"]["mirror"], named.path if named else None, _default_dir(config))
    return [job.in_folder(folder) for job in jobs] if folder else jobs


def _default_dir(config: Mapping[str, Any]) -> Path:
    return with_ending(continuation.default_dir(config), "-sweep")


def _latest_config(run: RunFolder, recorded: Mapping[str, Any]) -> dict[str, Any]:
    # A trial that halving holds back has not run with what later commands recorded for it.
    is_waiting = not run.is_run() or run.summary().get("status") in (PAUSED, DROPPED)
    # Only the record has the factor: the trial's own config is that of a single run.
    return halving.with_factor(recorded if is_waiting else run.config(), halving.factor_in(recorded))


def _named_folder(jobs: list[Job]) -> SweepFolder | None:
    named = jobs[0].config["run"]["dir"]
    if named:
        SweepFolder(Path(named)).refuse_if_foreign()
    return SweepFolder(Path(named)) if named else None


def _requeued_folder(base: Path, jobs: list[Job]) -> SweepFolder | None:
    """The folder that an earlier start of this SLURM job made for these trials."""
    for _, path in sorted(siblings(base).items(), reverse=True) if slurm.restart_count() else ():
        folder = SweepFolder(path)
        runs = [RunFolder(path / name) for name in folder.trials()]
        if any(continuation.was_made_by_this_job(run, jobs[0].config) for run in runs):
            return folder
    return None


def _open_folder(stack: ExitStack, jobs: list[Job]) -> SweepFolder:
    base = _default_dir(jobs[0].config)
    with files.writing(base):
        folder = _named_folder(jobs) or _requeued_folder(base, jobs)
        folder = folder or SweepFolder(Path(under_torchrun.remembered(lambda: str(RunFolder.numbered(base).path))))
        stack.enter_context(folder.open())
        for path in folder.lost_records():  # the command records its trials again
            path.unlink()
    stack.enter_context(mirroring.copying(folder, jobs[0].config["run"].get("mirror")))
    return folder


def _open(stack: ExitStack, jobs: list[Job], constant: set[str], flags: Sequence[str]) -> tuple[SweepFolder, Trials]:
    folder = _open_folder(stack, jobs)
    halving.refuse_other_factor(folder, jobs)
    named = _name(folder, jobs, constant)
    pending = {name: _enrol(folder, name, job, flags) for name, job in named.items() if not _is_done(folder, name)}
    _announce(stack, folder, len(named), pending)
    return folder, pending


def _name(folder: SweepFolder | None, jobs: list[Job], constant: set[str]) -> dict[str, Job]:
    """A trial keeps the folder that its config already has, wherever it now comes in the grid."""
    swept = [[override for override in job.overrides if override not in constant] for job in jobs]
    keys = tuple({override.lstrip("+").partition("=")[0] for overrides in swept for override in overrides})
    recorded = folder.trials() if folder else {}
    known = {continuation.experiment_key(trial["config"], keys): name for name, trial in recorded.items()}
    numbers = itertools.count(max((int(name.partition("_")[0]) + 1 for name in recorded), default=0))
    named = {}
    for job, overrides in zip(jobs, swept, strict=True):
        key = continuation.experiment_key(job.config, keys)
        if key not in known:
            known[key] = trial_name(next(numbers), overrides)
        named[known[key]] = job
    return named


def _unfinished(folder: SweepFolder | None, jobs: list[Job], constant: set[str]) -> Trials:
    return {name: job for name, job in _name(folder, jobs, constant).items() if not (folder and _is_done(folder, name))}


def _is_done(folder: SweepFolder, name: str) -> bool:
    return RunFolder(folder.path / name).summary().get("status") in DONE


def _enrol(folder: SweepFolder, name: str, job: Job, flags: Sequence[str]) -> Job:
    job = job.in_folder(folder.path / name)
    if url := job.config["run"].get("mirror"):
        job.config["run"]["mirror"] = joined(url, name)
    own = [override for override in job.overrides if not override.lstrip("+").startswith(_NOT_PART_OF_A_TRIAL)]
    folder.record(name, job.config, job.records, [*flags, *own])
    return job


def _announce(stack: ExitStack, folder: SweepFolder, total: int, pending: Trials) -> None:
    stack.enter_context(terminal.logging_to(folder.path / "sweep.log"))
    counts = f"{total} trial(s), {total - len(pending)} already done"
    statuses = [RunFolder(folder.path / name).summary().get("status") for name in pending]
    if DROPPED in statuses and halving.factor_of(pending.values()):
        counts += f", {statuses.count(DROPPED)} dropped"
    terminal.say(f"Sweep {terminal.short_path(folder.path)}: {counts}.", "bold")


def _conclude(folder: SweepFolder, status: int) -> int:
    ranking = Ranking([folder.path])
    if cross_validation.folds_of(ranking.settings[0]):
        from trainkit.workflows import folds  # it imports torch

        _try_writing(folder.path / "out_of_fold.csv", functools.partial(folds.pool, ranking))
    writers: dict[str, Callable[[Path], object]] = {
        "report.html": lambda path: write_comparison(ranking, path),
        "leaderboard.csv": lambda path: row_files.write_rows(path, ranking.records()),
    }
    written = [path.name for name, write in writers.items() if (path := _try_writing(folder.path / name, write))]
    terminal.say()
    compare.show(ranking)
    place = terminal.short_path(folder.path)
    advice = f"See {place}/{' and '.join(written)}, or run" if written else "Run"
    terminal.say(f"{advice}:\n  {terminal.tensorboard_command(folder.path)}")
    _say_how_to_continue(folder, ranking)
    return status


def _say_how_to_continue(folder: SweepFolder, ranking: Ranking) -> None:
    def resume(path: Path) -> str:
        trust = " --trust" if any(foreign_code(run.summary["config"]) for run in ranking.runs) else ""
        return f"  {terminal.command()} resume {shlex.quote(terminal.short_path(path))}{trust}"

    if dropped := [run for run in ranking.runs if run.status == DROPPED]:
        taken = sum(run.step for run in ranking.runs)
        whole = sum(run.summary.get("total_steps", 0) for run in ranking.runs)
        terminal.say(
            f"Halving dropped {len(dropped)} trial(s), and took {taken:,} of the grid's {whole:,} steps. "
            f"To finish one, or all:\n{resume(dropped[0].path)}\n{resume(folder.path)} sweep.halving=null"
        )
    if unfinished := [run for run in ranking.runs if run.status not in (*DONE, DROPPED)]:
        terminal.say(f"{len(unfinished)} trial(s) did not finish. To continue:\n{resume(folder.path)}", "bold yellow")


def _try_writing(path: Path, write: Callable[[Path], object]) -> Path | None:
    path = default_output(path)
    try:
        write(path)
    except Exception as error:  # the trials' results are safe, whatever went wrong here
        terminal.warn(
            f"{path.name} was not written: {error}\nTo try again, use `{terminal.command()} compare --output`."
        )
        return None
    return path


@dataclass(frozen=True)
class _PluginTrial:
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
            ((name, job),) = _name(self.folder, [job], self.constant).items()
            job = _enrol(self.folder, name, job, self.flags)
        status = 0 if _is_done(self.folder, name) else self._run(name, job)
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
        return trials.run(self.folder, {name: job}, counted=False)


def _through_plugins(multirun: Multirun, trial: _PluginTrial) -> int:
    terminal.say(f"Sweep {terminal.short_path(trial.folder.path)}", "bold")
    status = 0
    try:
        multirun.run_with_plugins(trial.folder.path, trial, trial.mode)
    except Interrupted as stop:
        status = stop.exit_status
    except Exception as error:
        status = 1
        if trial.folder.trials():
            terminal.complain(str(error))
        elif trial.folder.is_sweep():
            raise
    if not trial.folder.is_sweep():
        raise TrainingError(f"{trial.folder.path} was moved or deleted while in use, so nothing more can be saved.")
    if not trial.folder.trials():
        return status
    return _conclude(
        trial.folder, status or int(not all(_is_done(trial.folder, name) for name in trial.folder.trials()))
    )
