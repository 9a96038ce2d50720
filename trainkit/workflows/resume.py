"""Continues a run or a sweep from its folder alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainkit.assembly.plain_keys import COMPONENTS
from trainkit.assembly.trust import (
    kept_inside,
    mirror_in,
    refuse_stored_mirror,
    refuse_stored_trackers,
    require_trust,
    without_mirror,
)
from trainkit.config.application import Application
from trainkit.config.job import Job
from trainkit.config.overrides import normalise
from trainkit.config.reference_record import expressions_in
from trainkit.config.stored import amend
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError, listing, require_packages
from trainkit.foundations.paths import is_url, local_path
from trainkit.runs.folder import RunFolder
from trainkit.runs.links import refuse_links_out_of
from trainkit.runs.mirror.store import joined
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import code_of_job, continuation
from trainkit.workflows.catch_up import catch_up
from trainkit.workflows.own_runs import is_own_run
from trainkit.workflows.train import train


def resume(path: str, overrides: Sequence[str], app: Application, accepted: tuple[str, ...], trust: bool) -> int:
    overrides, typed = _split_off_places(overrides, ("mirror", "dir") if is_url(path) else ("mirror",), app)
    if is_url(path):
        from trainkit.workflows.mirroring.fetching import fetched

        typed.setdefault("mirror", path)
        path = str(fetched(path, typed.get("dir"), is_its_mirror=typed["mirror"] == path))
    sweep = SweepFolder(local_path(path).absolute())
    for_the_search = [one for one in overrides if one.lstrip("+").startswith("hydra.sweeper.") and sweep.is_search()]
    overrides = [one for one in overrides if one not in for_the_search]

    ended: dict[Path, Job] = {}
    stored_code = code_of_job.StoredCode()

    def amended(config: Mapping[str, Any], folder: Path) -> Job:
        records = RunFolder(folder).records() or SweepFolder(folder.parent).trial(folder.name).get("records", {})
        job = amend(config, overrides, app, expressions_in(records, folder))
        job.config["run"]["dir"] = str(folder)
        if "mirror" in typed:
            is_a_trial = typed["mirror"] and folder != sweep.path
            job.config["run"]["mirror"] = joined(typed["mirror"], folder.name) if is_a_trial else typed["mirror"]
        if process.is_launched() and not any(override.startswith("trainer.processes=") for override in overrides):
            job.config["trainer"]["processes"] = 1
        return dataclasses.replace(job, accepted=accepted)

    def job_for(config: Mapping[str, Any], folder: Path) -> Job:
        is_own = is_own_run(config, code_of_job.copy_for(folder))
        return dataclasses.replace(admitted(config, folder, trust or is_own), is_own=is_own)

    def admitted(config: Mapping[str, Any], folder: Path, trust: bool) -> Job:
        if not trust:
            require_trust(config, path)
        if "mirror" in typed:
            config = without_mirror(config)
        elif not trust:
            refuse_stored_mirror(config, path)
        if not config:
            raise UsageError(f"{path} was started from Python. Run that script again, with the same run_dir.")
        if missing := [name for name in ("run", "trainer", *COMPONENTS) if not isinstance(config.get(name), dict)]:
            raise UsageError(f"{RunFolder(folder).config_file} is damaged: it has no {listing(missing)}. Restore it.")
        job = amended(config, folder)
        if not trust:
            refuse_stored_trackers(config, job.config, path)
        if continuation.plan(job).has_ended:  # then nothing is built
            ended[folder] = job
            return job
        if trust:
            return stored_code.given_to(job, folder)
        confined = kept_inside(config)
        return job if confined == config else amended(confined, folder)

    if not trust and (sweep.is_sweep() or RunFolder(sweep.path).is_run()):
        refuse_links_out_of(sweep.path)
    if sweep.is_sweep():
        from trainkit.workflows.sweep.start import carry_on

        mirror = typed["mirror"] if "mirror" in typed else _mirror_of(sweep, trust)
        search = None
        if sweep.is_search():
            require_packages("This search", {"optuna": "optuna"})
            from trainkit.workflows.sweep.search import Search

            search = Search.stored_in(sweep, [*overrides, *for_the_search], mirror, trust).run
        status = carry_on(sweep, job_for, mirror, search)
        for trial, job in ended.items() if status <= 1 else ():  # not after a stop
            catch_up(RunFolder(trial), job.config)
        return status
    folder = RunFolder.existing(path)
    train(job_for(folder.config(), folder.path))
    return 0


def _mirror_of(sweep: SweepFolder, trust: bool) -> str | None:
    """Each trial's mirror is a folder in it. Without trust, the first trial that names one is refused."""
    configs = [trial["config"] for trial in sweep.trials().values()]
    urls = [mirror_in(config) for config in configs if trust or is_own_run(config, None)]
    return next((str(url).rpartition("/")[0] for url in reversed(urls) if url), None)


def _split_off_places(
    overrides: Sequence[str], allowed: Sequence[str], app: Application
) -> tuple[list[str], dict[str, Any]]:
    """The overrides outside `run`, and the values of those in it."""
    places = [override.lstrip("+") for override in overrides if override.lstrip("+").startswith("run.")]
    names = [override.removeprefix("run.").partition("=")[0] for override in places]
    if not set(names) <= set(allowed):
        raise UsageError("A resumed run stays in its folder. To branch off, copy the folder and resume the copy.")
    values = app.unchecked_job(normalise(places, multirun=False), name="base").config["run"] if places else {}
    others = [override for override in overrides if override.lstrip("+") not in places]
    return others, {name: values[name] for name in names}
