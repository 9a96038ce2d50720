"""Starts or continues a sweep, and ends it with a leaderboard."""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from trainkit.assembly.plain_keys import checked_settings
from trainkit.config.job import Job
from trainkit.config.multirun import Multirun
from trainkit.foundations import files, process, row_files, slurm, terminal
from trainkit.foundations.errors import TrainingError, UsageError, listing
from trainkit.foundations.output_files import default_output
from trainkit.foundations.paths import with_ending
from trainkit.runs import cross_validation, provenance
from trainkit.runs.folder import DONE, RunFolder, siblings
from trainkit.runs.pause import DROPPED, PAUSED
from trainkit.runs.ranking import Ranking
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import compare, continuation, own_runs
from trainkit.workflows.report.sweep_page import write_comparison
from trainkit.workflows.sweep import enrolment, halving, mirroring, plugins, trials, under_torchrun
from trainkit.workflows.sweep.enrolment import enrol, is_done
from trainkit.workflows.sweep.trials import Trials


def start(multirun: Multirun, accepted: tuple[str, ...]) -> int:
    flags = multirun.app.flags
    jobs = [dataclasses.replace(job, accepted=accepted) for job in multirun.grid()]
    for job in jobs:
        checked_settings(job.config)
    if any(job.config["trainer"].get("time_budget") for job in jobs):
        raise UsageError("trainer.time_budget is for a single run. For a sweep, set the trainer.steps that it chose.")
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
    search = None
    if multirun.is_search:
        from trainkit.workflows.sweep.search import Search

        search = Search(multirun, accepted)
    if not uses_plugins:
        at_once = trials.parallelism(jobs)
        jobs = [trials.with_share_of_cores(job, at_once) for job in jobs]
        constant = set(jobs[0].overrides).intersection(*(job.overrides for job in jobs))
    # A login node may have neither the GPUs nor the data.
    mode = trials.validate(_unfinished(_named_folder(jobs), jobs, constant)) if multirun.runs_here else None
    with ExitStack() as stack:
        if uses_plugins:
            folder = _open_folder(stack, jobs)
            terminal.say(f"Sweep {terminal.short_path(folder.path)}", "bold")
            mode = mode or trials.declared_mode(jobs[0].config)
            if search:
                return _conclude_open_ended(folder, search.run(folder, mode, finishes_earlier_trials=True))
            trial = plugins.PluginTrial(folder, constant, flags, mode, not multirun.runs_here)
            return _conclude_open_ended(folder, plugins.launch(multirun, trial))
        folder, pending = _open(stack, jobs, constant, flags)
        return _conclude(folder, trials.run_all(folder, pending))


def carry_on(
    folder: SweepFolder,
    job_for: Callable[[Mapping[str, Any], Path], Job],
    mirror: str | None,
    search: Callable[[SweepFolder], int] | None = None,
) -> int:
    """`job_for` makes a job from a stored config and the command's overrides. `mirror` is the sweep's.

    `search` adds further trials, once those that were started have ended.
    """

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
            if job.is_own:
                provenance.vouch_for(provenance.of_config(job.config))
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
        status = trials.run_all(folder, pending)
        return conclude(folder, (search(folder) or status) if search and status <= 1 else status)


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
    by_name = enrolment.named(folder, jobs, constant)
    pending = {name: enrol(folder, name, job, flags) for name, job in by_name.items() if not is_done(folder, name)}
    _announce(stack, folder, len(by_name), pending)
    return folder, pending


def _unfinished(folder: SweepFolder | None, jobs: list[Job], constant: set[str]) -> Trials:
    return {
        name: job
        for name, job in enrolment.named(folder, jobs, constant).items()
        if not (folder and is_done(folder, name))
    }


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
        trust = max(own_runs.trust_flag(run.summary["config"], run.path) for run in ranking.runs)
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


def _conclude_open_ended(folder: SweepFolder, status: int) -> int:
    """For a sweep whose trials were not all known at its start."""
    if not folder.is_sweep():
        raise TrainingError(f"{folder.path} was moved or deleted while in use, so nothing more can be saved.")
    if not folder.trials():
        return status
    return _conclude(folder, status or int(not all(is_done(folder, name) for name in folder.trials())))
