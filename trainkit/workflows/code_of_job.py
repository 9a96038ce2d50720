"""The user's own code for a job: what its run will keep a copy of, and the copy that a resume may import."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations import registry, terminal, workdir
from trainkit.foundations.sections import targets_in
from trainkit.runs.own_code.choice import Choice
from trainkit.runs.own_code.copies import Copy
from trainkit.runs.own_code.sources import Sources
from trainkit.runs.sweep_folder import SweepFolder


def sources_named_by(config: Mapping[str, Any]) -> Sources:
    """Read before anything is built, as the user may go on editing while the data loads."""
    sources = Sources()
    paths = [*config.get("imports", ()), *(target for target in targets_in(config) if "." in target)]
    for path in paths:
        registry.make_findable(path)
    sources.include(filter(registry.may_be_the_users, paths))
    return sources


class StoredCode:
    """Hands each job of a trusted resume its run's copy, and the folder where it began."""

    def __init__(self) -> None:
        self._said: set[str | None] = {None}

    def given_to(self, job: Job, run: Path) -> Job:
        copy = copy_for(run)
        job = dataclasses.replace(job, stored_code=copy.path if copy else None, workdir=workdir.of(job.config))
        is_a_trial = SweepFolder(run.parent).is_sweep()  # what a trial says goes only to its log
        if copy and is_a_trial and (warning := Choice(copy, job.workdir).warning()) not in self._said:
            self._said.add(warning)
            terminal.warn(str(warning))
        return job


def copy_for(run: Path) -> Copy | None:
    return Copy.latest(run) or (_of_another_trial(run.parent) if SweepFolder(run.parent).is_sweep() else None)


@contextmanager
def in_use(job: Job) -> Iterator[None]:
    choice = Choice(Copy(job.stored_code), job.workdir) if job.stored_code else None
    if choice and (line := choice.describe()):
        terminal.say(line)
    if choice and not choice.uses_project and (warning := choice.warning()):  # otherwise the new copy tells
        terminal.warn(warning)
    with choice.in_use() if choice else nullcontext(), workdir.entered(job.workdir):
        yield


def _of_another_trial(sweep: Path) -> Copy | None:
    """For a trial that has not started: the copy of the last one that has."""
    trials = sorted(sweep.glob("[0-9]*"), reverse=True)
    return next(filter(None, map(Copy.latest, trials)), None)
