"""`trainkit.train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainkit.config.from_path import application_and_overrides
from trainkit.config.implied_data import with_implied_data
from trainkit.config.overrides import normalise
from trainkit.foundations.errors import UsageError
from trainkit.runs.folder import RunFolder
from trainkit.workflows import train as workflow


def train(
    overrides: Sequence[str] = (), *, config_dir: str | Path | None = None, config_name: str | None = None
) -> dict[str, Any]:
    """Do what `trainkit train` does. Returns the run's summary, with its folder under `dir`."""
    if isinstance(overrides, str):
        raise UsageError('Pass the overrides as a list: trainkit.train(["optimizer.lr=0.1"]).')
    app, typed = application_and_overrides(list(map(str, overrides)), config_dir, config_name)
    job = app.job(with_implied_data(normalise(typed, multirun=False), app))
    folder = workflow.train(job)
    return {"dir": str(folder), **RunFolder(folder).summary()}
