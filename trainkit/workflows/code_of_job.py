"""The user's own code for a job: what its run will keep a copy of, and the copy that a resume may import."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations import import_path, registry, terminal
from trainkit.foundations.errors import listing
from trainkit.runs.own_code.choice import Choice, choose
from trainkit.runs.own_code.copies import Copy
from trainkit.runs.own_code.sources import Sources
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import continuation


def sources_named_by(config: Mapping[str, Any]) -> Sources:
    """Read before anything is built, as the user may go on editing while the data loads."""
    sources = Sources()
    paths = [*config.get("imports", ()), *_import_paths(config)]
    if named := list(filter(registry.may_be_the_users, paths)):
        import_path.admit_working_directory()
        sources.include(named)
    return sources


class StoredCode:
    """Hands each job of a trusted resume its run's copy."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def given_to(self, job: Job, run: Path) -> Job:
        is_a_trial = SweepFolder(run.parent).is_sweep()
        copy = Copy.latest(run) or (_of_another_trial(run.parent) if is_a_trial else None)
        if copy is None:
            return job
        if is_a_trial and not continuation.plan(job).has_ended:
            self._warn_once(choose(copy))  # what a trial says goes only to its log
        return dataclasses.replace(job, stored_code=copy.path)

    def _warn_once(self, choice: Choice) -> None:
        warnings = list(choice.passed_over)
        if choice.changed:
            warnings.append(
                f"The code has changed: {listing(choice.changed, most=20)}. Unfinished trials use the new code."
            )
        for warning in warnings:
            if warning not in self._said:
                self._said.add(warning)
                terminal.warn(warning)


@contextmanager
def in_use(job: Job) -> Iterator[None]:
    if job.stored_code is None:
        yield
        return
    choice = choose(Copy(job.stored_code))
    if line := choice.describe():
        terminal.say(line)
    for warning in choice.passed_over:
        terminal.warn(warning)
    with choice.in_use():
        yield


def _of_another_trial(sweep: Path) -> Copy | None:
    """For a trial that has not started: the copy of the last one that has."""
    trials = sorted(sweep.glob("[0-9]*"), reverse=True)
    return next(filter(None, map(Copy.latest, trials)), None)


def _import_paths(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        target = value.get("_target_")
        if isinstance(target, str) and "." in target:
            yield target
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _import_paths(item)
