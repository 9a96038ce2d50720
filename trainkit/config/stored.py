"""Overrides on top of a stored config, whose own text is never resolved."""

import dataclasses
import functools
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from trainkit.assembly.plain_keys import COMPONENTS, TOP_LEVEL
from trainkit.config import own_keys, references
from trainkit.config.application import Application
from trainkit.config.implied_data import with_kind_of_shards
from trainkit.config.job import Job
from trainkit.config.overrides import normalise
from trainkit.config.reference_record import to_record
from trainkit.foundations import config_limits, workdir
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.sections import flatten
from trainkit.runs.folder import REFERENCES_RECORD
from trainkit.runs.stored_yaml import from_yaml

_NAME = "trainkit_stored_run"


def amend(
    stored: Mapping[str, Any], typed: Sequence[str], app: Application, expressions: references.References | None = None
) -> Job:
    """`optimizer=adamw` replaces that section, `+hooks=[ema]` adds to the hooks, the rest set values.

    `expressions` are the interpolations that the stored values came from. Plain references follow their source.
    """
    config_limits.check_config(stored, "The stored config")
    for key in stored.keys() & own_keys.RESERVED:
        raise UsageError(f"The stored config has the unknown key {key}. {suggest(str(key), TOP_LEVEL)}")
    data = stored.get("data")
    overrides = with_kind_of_shards(normalise(typed, multirun=False), isinstance(data, dict) and data.get("_target_"))
    keys = {override: override.lstrip("+~").partition("=")[0] for override in overrides}
    choices = [override for override in overrides if app.is_group(keys[override])]
    overridden = [keys[override] for override in overrides if not override.startswith("+hooks=")]
    in_force = references.still_in_force(expressions or {}, stored, overridden)
    base = references.escaped(stored)
    references.put_back(in_force, base)
    fresh: Any = OmegaConf.to_container(app.compose(choices)) if choices else {}
    for choice in choices:
        if keys[choice] in COMPONENTS:
            base[keys[choice]] = fresh[keys[choice]]
        elif choice.startswith("+hooks="):
            named = choice.partition("=")[2].strip("[]").split(",")
            added = {name: hook for name, hook in fresh["hooks"].items() if name in named}
            base["hooks"] = {**added, **base.get("hooks", {})}
        else:
            raise UsageError(f"{choice} cannot be applied to a stored run. Override single keys instead.")
    with app.explaining():
        ConfigStore.instance().store(_NAME, base)
    job = app.unchecked_job([override for override in overrides if override not in choices], name=_NAME)
    _anchor_typed_paths(stored, job.config, overridden)
    references.refuse_stale(in_force, stored, job.config)
    own_keys.refuse_idle_changes(stored, job, expressions or {}, in_force)
    in_force |= from_yaml(job.records[REFERENCES_RECORD], "The config") or {}
    # The other records keep saying how the run was composed.
    return dataclasses.replace(job, records={REFERENCES_RECORD: to_record(in_force)})


def _anchor_typed_paths(stored: Mapping[str, Any], config: dict[str, Any], typed: Sequence[str]) -> None:
    """The run's components will work where it began, but a path that was typed just now is meant from here."""
    home = workdir.of(stored)
    if home is None:
        config["run"].pop("workdir", None)  # it is not known
    if home is None or home == Path.cwd():
        return
    before, now = flatten(stored), flatten(config)
    for key in typed:
        *sections, name = key.split(".")
        value = now.get(key)
        if sections and isinstance(value, str) and value and os.path.exists(value):  # noqa: PTH110 (this never raises)
            replaces_a_path = isinstance(before.get(key), str) and os.path.exists(home / before[key])  # noqa: PTH110
            if replaces_a_path or "/" in value or Path(value).is_file():
                functools.reduce(operator.getitem, sections, config)[name] = str(Path(value).absolute())
