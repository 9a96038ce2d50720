"""Validates and runs trials, each in its own process."""

import copy
import dataclasses
import functools
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from trainkit.assembly.plain_keys import checked_settings
from trainkit.config.job import Job
from trainkit.foundations import files, process, terminal
from trainkit.foundations.errors import Interrupted, UsageError
from trainkit.foundations.out_of_memory import IF_KILLED
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.pause import PAUSED
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.runs.upgrade import FORMAT
from trainkit.workflows.exits import is_stop_status
from trainkit.workflows.sweep import halving, pool
from trainkit.workflows.sweep.display import Display
from trainkit.workflows.sweep.pool import Pool, Work
from trainkit.workflows.train import train

Trials = Mapping[str, Job]


def parallelism(jobs: list[Job]) -> int:
    """By default one trial for each GPU, or one at a time on the CPU, where sharing changes the rounding."""
    wanted = jobs[0].config.get("sweep", {}).get("jobs", "auto")
    if wanted == "auto":
        wanted = len(_gpus_for(jobs)) // max(job.config["trainer"]["processes"] for job in jobs)
    return max(1, min(wanted, len(jobs)))


def with_share_of_cores(job: Job, at_once: int) -> Job:
    settings = job.config["trainer"]
    if at_once == 1 or settings.get("threads"):
        return job
    config, threads = copy.deepcopy(job.config), max(1, process.cores() // (at_once * settings["processes"]))
    config["trainer"]["threads"] = threads
    return dataclasses.replace(job, config=config, overrides=[*job.overrides, f"trainer.threads={threads}"])


def validate(trials: Trials) -> str | None:
    """Build and check each trial. Only a mistake in a config stops the sweep; a crash is that trial's own.

    Returns the direction of their monitor, if one got far enough to tell it.
    """
    for job in trials.values():
        checked_settings(job.config)
    if not trials:
        return None
    pool.preload(job.config for job in trials.values())
    jobs = list(trials.values())
    gpus = _gpus_for(jobs)
    checker = Pool(parallelism(jobs) if gpus else min(process.cores(), 4), gpus)
    with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch:
        monitor_files = {name: Path(scratch) / f"{name}.monitor" for name in trials}
        works = [
            Work(name, functools.partial(_run_sanity_check, job, monitor_files[name]), Path(scratch) / name)
            for name, job in trials.items()
        ]
        for work, status in checker.run(works):
            if status == UsageError.exit_status and not checker.stopped_by:
                raise UsageError(f"{pool.last_words(work)}\n(In the trial {work.name}. No trial was started.)")
        if checker.stopped_by:
            raise Interrupted(128 + checker.stopped_by)
        monitors = [Monitor(**files.read_json(path)) for path in monitor_files.values() if path.exists()]
    if halving.factor_of(jobs):
        halving.require_one_monitor(monitors)
    return monitors[0].mode if monitors else None


def declared_mode(config: Mapping[str, Any]) -> str:
    """The monitor's direction as the config and the task's class give it, for trials that cannot be checked here."""
    from trainkit.assembly.blueprint import Blueprint
    from trainkit.tasks.base import Task

    target = Blueprint(config).target("task")
    task = target if isinstance(target, type) and issubclass(target, Task) else Task
    return Monitor.of_task(task, config["monitor"]["metric"], config["monitor"]["mode"]).mode


def run_all(folder: SweepFolder, pending: Trials) -> int:
    """To their ends, or as far as halving takes each. Returns the sweep's exit status."""
    status = 0
    for stretch in halving.stretches(folder, pending):
        jobs = list(stretch.trials.values())
        pool.preload(job.config for job in jobs)  # before the pool, which imports torch to count the GPUs
        runner = pool_for(jobs)
        latest = run(folder, stretch.trials.items(), jobs, runner=runner, pause_at=stretch.pause_at)
        if runner.stopped_by:
            return latest
        status = status or latest
        if latest and _fails_fast(jobs):
            break
    return status


def run(
    folder: SweepFolder,
    trials: Iterable[tuple[str, Job]],
    jobs: list[Job],
    counted: bool = True,
    runner: Pool | None = None,
    pause_at: Fraction | None = None,
    ended: Callable[[str], None] = lambda _: None,
) -> int:
    """Returns the sweep's exit status. A caller that wants to stop the trials itself passes their `runner`.

    Each of `trials` is taken only when there is room for it. `jobs` are theirs, or as many that are like them.
    """
    pool.preload(job.config for job in jobs)
    runner = runner or pool_for(jobs)
    statuses = []
    has_failed_to_save = False
    started: dict[str, Job] = {}

    def works() -> Iterator[Work]:
        for name, job in trials:
            started[name] = job
            processes = job.config["trainer"]["processes"]
            yield Work(name, functools.partial(train, job, pause_at), folder.output_file(name), processes)

    with Display(folder.path, len(jobs) if counted else None, pause_at) as display:
        for work, status in runner.run(works(), lambda: display.refresh(runner.running)):
            run_folder = RunFolder(folder.path / work.name)
            if not is_stop_status(status) and (
                status != 0 or run_folder.summary().get("status") not in (*DONE, PAUSED)
            ):
                _mark_failed(run_folder, started[work.name], pool.last_words(work) or _cause(status))
                status = 1
                has_failed_to_save = bool(runner.stopped_by)
                if _fails_fast(jobs):
                    runner.close()
            statuses.append(status)
            ended(work.name)
            display.ended(work.name, work.output)
    if runner.stopped_by and not has_failed_to_save:
        return 128 + runner.stopped_by
    return min(filter(None, statuses), default=0)


def pool_for(jobs: list[Job]) -> Pool:
    return Pool(parallelism(jobs), _gpus_for(jobs))


def _fails_fast(jobs: list[Job]) -> bool:
    return bool(jobs[0].config.get("sweep", {}).get("fail_fast"))


def _gpus_for(jobs: list[Job]) -> list[str]:
    return pool.visible_gpus() if all(job.config["trainer"].get("device") in ("auto", "cuda") for job in jobs) else []


def _run_sanity_check(job: Job, monitor_file: Path) -> None:
    from trainkit.workflows import dry_run

    with dry_run.unstarted(job) as trainer:
        files.write_json(monitor_file, dataclasses.asdict(trainer.monitor))


def _cause(status: int) -> str:
    if status == -signal.SIGKILL:
        return f"It was killed (SIGKILL). {IF_KILLED}"
    return (
        f"It was killed by {signal.Signals(-status).name}."
        if status < 0
        else f"It exited with status {status} before its end."
    )


def _mark_failed(folder: RunFolder, job: Job, reason: str) -> None:
    """The trial may have died before it could say so, or before it had a folder."""
    try:
        lock = folder.lock()
    except UsageError:  # someone is running this trial by hand
        return
    with lock, terminal.logging_to(folder.log_file):
        if not folder.config_file.exists():
            folder.write_config(job.config)
        blank = {
            "format": FORMAT,
            "step": 0,
            "skipped_steps": 0,
            "metrics": {},
            "best": None,
            "config": job.config,
        }
        files.write_json(folder.summary_file, blank | folder.summary() | {"status": "failed", "reason": reason})
        terminal.record(f"The trial failed. {reason}")
