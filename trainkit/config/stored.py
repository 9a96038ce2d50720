"""Overrides on top of a stored config, whose own text is never resolved."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from trainkit.assembly.plain_keys import COMPONENTS, TOP_LEVEL
from trainkit.config.application import Application
from trainkit.config.job import Job
from trainkit.config.overrides import literal, normalise
from trainkit.foundations.errors import UsageError, suggest

_NAME = "trainkit_stored_run"


def amend(stored: Mapping[str, Any], typed: Sequence[str], app: Application) -> Job:
    """`optimizer=adamw` replaces that section, `+hooks=[ema]` adds to the hooks, the rest set values."""
    for key in stored.keys() - TOP_LEVEL:  # `hydra` or `defaults` could load other files and modules
        raise UsageError(f"The stored config has the unknown key {key}. {suggest(str(key), TOP_LEVEL)}")
    overrides = normalise(typed, multirun=False)
    keys = {override: override.lstrip("+~").partition("=")[0] for override in overrides}
    choices = [override for override in overrides if app.is_group(keys[override])]
    base = _escaped(stored)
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
    job = app.job([override for override in overrides if override not in choices], name=_NAME)
    return dataclasses.replace(job, records={})  # .hydra/ keeps saying how the run was composed


def _escaped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return literal(value) if isinstance(value, str) else value
