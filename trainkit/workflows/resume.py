"""Continues a run or a sweep from its folder alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainkit.assembly.plain_keys import COMPONENTS
from trainkit.assembly.trust import kept_inside, refuse_stored_trackers, require_trust
from trainkit.config.application import Application
from trainkit.config.job import Job
from trainkit.config.reference_record import expressions_in
from trainkit.config.stored import amend
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path
from trainkit.runs.folder import RunFolder
from trainkit.runs.links import refuse_links_out_of
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import code_of_job, continuation
from trainkit.workflows.catch_up import catch_up
from trainkit.workflows.train import train


def resume(path: str, overrides: Sequence[str], app: Application, accepted: tuple[str, ...], trust: bool) -> int:
    if any(override.lstrip("+").startswith("run.") for override in overrides):
        raise UsageError("A resumed run stays in its folder. To branch off, copy the folder and resume the copy.")

    ended: dict[Path, Job] = {}
    stored_code = code_of_job.StoredCode()

    def amended(config: Mapping[str, Any], folder: Path) -> Job:
        records = RunFolder(folder).records() or SweepFolder(folder.parent).trial(folder.name).get("records", {})
        job = amend(config, overrides, app, expressions_in(records, folder))
        job.config["run"]["dir"] = str(folder)
        if process.is_launched() and not any(override.startswith("trainer.processes=") for override in overrides):
            job.config["trainer"]["processes"] = 1
        return dataclasses.replace(job, accepted=accepted)

    def job_for(config: Mapping[str, Any], folder: Path) -> Job:
        if not trust:
            require_trust(config, path)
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

    sweep = SweepFolder(local_path(path).absolute())
    if not trust and (sweep.is_sweep() or RunFolder(sweep.path).is_run()):
        refuse_links_out_of(sweep.path)
    if sweep.is_sweep():
        from trainkit.workflows.sweep.start import carry_on

        status = carry_on(sweep, job_for)
        for trial, job in ended.items() if status <= 1 else ():  # not after a stop
            catch_up(RunFolder(trial), job.config)
        return status
    folder = RunFolder.existing(path)
    train(job_for(folder.config(), folder.path))
    return 0
