"""Takes the values of environment variables back out of a resolved config."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from trainkit.assembly.plain_keys import SETTING_KEYS
from trainkit.foundations import env_vars

_MARKED = re.compile("\0([^\0]+)\0")


def with_references(config: DictConfig, resolved: dict[str, Any]) -> dict[str, Any]:
    """`resolved` with `${oc.env:KEY}` wherever a text has that value, through however many interpolations.

    Not so trainkit's own settings and the names of code, which a run's folder must show for what they are.
    """
    return {name: value if name in SETTING_KEYS else _stored(config, name, value) for name, value in resolved.items()}


def _stored(section: Any, name: Any, value: Any) -> Any:
    if name == "_target_":
        return value
    if isinstance(value, dict | list) and OmegaConf.is_config(inner := section[name]):
        if isinstance(value, list):
            return [_stored(inner, position, item) for position, item in enumerate(value)]
        return {key: _stored(inner, key, item) for key, item in value.items()}
    if not OmegaConf.is_interpolation(section, name):
        return value
    # Marks show where a variable stands, even if its value, such as 1, also occurs in the rest of the text.
    with suppress(OmegaConfBaseException), _variables_as(lambda variable: f"\0{variable}\0"):
        marked = section[name]
        if isinstance(marked, str) and _MARKED.sub(lambda mark: os.environ.get(mark[1], ""), marked) == value:
            return _MARKED.sub(r"${oc.env:\1}", marked)
    # Another resolver has worked on the value, so only a search can find it.
    read: dict[str, str] = {}

    def noting(variable: str) -> str:
        read[os.environ[variable]] = variable
        return os.environ[variable]

    with _variables_as(noting):
        section[name]
    return env_vars.with_references(value, read)


@contextmanager
def _variables_as(stand_in: Callable[[str], str]) -> Iterator[None]:
    def resolver(name: str, *default: Any) -> Any:
        return stand_in(name) if name in os.environ else oc.env(name, *default)

    OmegaConf.register_new_resolver("oc.env", resolver, replace=True)
    try:
        yield
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)
