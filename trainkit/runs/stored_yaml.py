"""YAML as a run folder holds it: plain data, in which nothing is resolved."""

import functools
import re
from typing import Any

import yaml

from trainkit.foundations import config_limits


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _read_exponents_as_hydra_does(side: Any) -> Any:
    """YAML 1.1 takes 1e-3 for text; Hydra takes it for a number."""
    side.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d.]*[eE][-+]?\d+$"), "-+0123456789")
    return side


_read_exponents_as_hydra_does(_Dumper)


@functools.cache
def _loader(base: type) -> Any:
    return _read_exponents_as_hydra_does(type("Loader", (base,), {}))


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def from_yaml(text: str, source: object) -> dict[str, Any] | None:
    """None if the text is not a YAML mapping. One that is past the limits is refused."""
    config_limits.check_yaml(text, source)
    try:
        value = yaml.load(text, _loader(config_limits.loader_for(text)))
    except (yaml.YAMLError, ValueError):
        return None
    return value if isinstance(value, dict) else None
