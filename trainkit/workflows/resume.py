"""Continues a run or a sweep from its folder alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainkit.assembly.trust import kept_inside, require_trust
from trainkit.config.application import Application
from trainkit.config.job import Job
from trainkit.config.stored import amend
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError
from trainkit.runs.folder import RunFolder
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows.train import train


def resume(path: str, overrides: Sequence[str], app: Application, accepted: tuple[str, ...], trust: bool) -> int:
    if any(override.lstrip("+").startswith("run.") for override in overrides):
        raise UsageError("A resumed run stays in its folder. To branch off, copy the folder and resume the copy.")

    def job_for(config: Mapping[str, Any], folder: Path) -> Job:
        if not trust:
            require_trust(config, path)
            config = kept_inside(config)
        if "model" not in config:
            raise UsageError(f"{path} was started from Python. Run that script again, with the same run_dir.")
        job = amend(config, overrides, app)
        job.config["run"]["dir"] = str(folder)
        if process.is_launched() and not any(override.startswith("trainer.processes=") for override in overrides):
            job.config["trainer"]["processes"] = 1
        return dataclasses.replace(job, accepted=accepted)

    sweep = SweepFolder(Path(path).expanduser().absolute())
    if sweep.is_sweep():
        from trainkit.workflows.sweep.start import carry_on

        return carry_on(sweep, job_for)
    folder = RunFolder.existing(path)
    folder.summary()  # refuses a newer format before its keys are read
    train(job_for(folder.config(), folder.path))
    return 0
