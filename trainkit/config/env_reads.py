"""Takes the values of environment variables back out of a resolved config."""

import os
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.resolvers import oc

from trainkit.assembly.plain_keys import SETTING_KEYS
from trainkit.foundations import env_vars


def with_references(config: DictConfig, resolved: dict[str, Any]) -> dict[str, Any]:
    """`resolved` with `${oc.env:KEY}` wherever a text has that value, through however many interpolations.

    Not so trainkit's own settings and the names of code, which a run's folder must show for what they are.
    """
    read: dict[str, str] = {}

    def noting(name: str, *default: Any) -> Any:
        if name in os.environ:
            read[os.environ[name]] = name
        return oc.env(name, *default)

    def stored(section: Any, name: Any, value: Any) -> Any:
        if name == "_target_":
            return value
        if OmegaConf.is_interpolation(section, name):
            read.clear()
            if OmegaConf.is_config(source := section[name]):
                return stored_within(source, value)
            return env_vars.with_references(value, read)
        return stored_within(section[name], value) if isinstance(value, dict | list) else value

    def stored_within(section: Any, values: Any) -> Any:
        if isinstance(values, list):
            return [stored(section, position, value) for position, value in enumerate(values)]
        return {name: stored(section, name, value) for name, value in values.items()}

    OmegaConf.register_new_resolver("oc.env", noting, replace=True)
    try:
        return {
            name: value if name in SETTING_KEYS else stored(config, name, value) for name, value in resolved.items()
        }
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)
