"""Gives each of a sweep's jobs its trial: a name, a folder and a record."""

import itertools
from collections.abc import Sequence

from trainkit.config.job import Job
from trainkit.runs import provenance
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.mirror.store import joined
from trainkit.runs.sweep_folder import SweepFolder, trial_name
from trainkit.workflows import continuation

_NOT_PART_OF_A_TRIAL = ("run.dir=", "run.mirror=", "hydra.", "hydra/", "sweep.", "search=")


def named(folder: SweepFolder | None, jobs: list[Job], constant: set[str]) -> dict[str, Job]:
    """A trial keeps the folder that its config already has, wherever it now comes in the grid."""
    swept = [[override for override in job.overrides if override not in constant] for job in jobs]
    keys = tuple({override.lstrip("+").partition("=")[0] for overrides in swept for override in overrides})
    recorded = folder.trials() if folder else {}
    known = {continuation.experiment_key(trial["config"], keys): name for name, trial in recorded.items()}
    numbers = itertools.count(max((int(name.partition("_")[0]) + 1 for name in recorded), default=0))
    by_name = {}
    for job, overrides in zip(jobs, swept, strict=True):
        key = continuation.experiment_key(job.config, keys)
        if key not in known:
            known[key] = trial_name(next(numbers), overrides)
        by_name[known[key]] = job
    return by_name


def is_done(folder: SweepFolder, name: str) -> bool:
    return RunFolder(folder.path / name).summary().get("status") in DONE


def enrol(folder: SweepFolder, name: str, job: Job, flags: Sequence[str]) -> Job:
    job = job.in_folder(folder.path / name)
    if url := job.config["run"].get("mirror"):
        job.config["run"]["mirror"] = joined(url, name)
    own = [override for override in job.overrides if not override.lstrip("+").startswith(_NOT_PART_OF_A_TRIAL)]
    if job.is_own:  # so that a trial which has not started needs no --trust either
        provenance.vouch_for(provenance.of_config(job.config))
    folder.record(name, job.config, job.records, [*flags, *own])
    return job
