"""A stored config may come from anyone, and an import path in it can run anything."""

import copy
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainkit.foundations import registry, terminal
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.keys import Role, role_of
from trainkit.foundations.sections import flatten

_LIBRARY_PACKAGES = ("torch.nn.", "torch.optim.", "torchvision.transforms.", "torchvision.ops.")
_CATALOGUED = {path for paths in BUILT_IN.values() for path in paths.values()}


def foreign_code(config: Mapping[str, Any], sections: Iterable[str] | None = None) -> list[str]:
    """What building these sections would import or call, beyond registered names and torch's own classes."""
    found = [
        f"{key}: {listing(value) if isinstance(value, list) else value}"
        for key, value in flatten(config).items()
        if value and _is_outside(key) and Role.MACHINERY not in role_of(key)
    ]
    targets = _targets_in([config.get(name) for name in (config if sections is None else sections)])
    return found + list(dict.fromkeys(str(target) for target in targets if not _is_safe(target)))


def require_trust(config: Mapping[str, Any], source: object, sections: Iterable[str] | None = None) -> None:
    if found := foreign_code(config, sections):
        raise UsageError(
            f"{source} names code outside trainkit and torch: {listing(found, most=20)}.\n"
            "Opening it would run that code. If you trust its source, add --trust."
        )


def kept_inside(config: Mapping[str, Any]) -> dict[str, Any]:
    """An untrusted config without the machinery that writes outside its folder. The results stay the same."""
    config = copy.deepcopy(dict(config))
    for key, value in flatten(config).items():
        if value and _is_outside(key) and Role.MACHINERY in role_of(key):
            terminal.say(f"Without --trust, the stored {key} is not used.")
            *sections, name = key.split(".")
            functools.reduce(operator.getitem, sections, config)[name] = None
    return config


def _is_outside(key: str) -> bool:
    return Role.OUTSIDE in role_of(key)


def _targets_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from [value["_target_"]] if "_target_" in value else []
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _targets_in(item)


def _is_safe(target: object) -> bool:
    if not isinstance(target, str) or "." not in target or target in _CATALOGUED:
        return True
    if not target.startswith(_LIBRARY_PACKAGES):
        return False
    # A path can leave its package through an imported name, so what counts is the object it reaches.
    try:
        found = registry.resolve("", target, "")
    except UsageError:
        return False
    if not isinstance(found, type) or not f"{found.__module__}.".startswith(_LIBRARY_PACKAGES):
        return False
    import torch

    kinds = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    return issubclass(found, kinds) or found.__module__.startswith("torchvision.transforms.")
