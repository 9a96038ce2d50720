"""A stored config may come from anyone, and an import path in it can run anything."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainkit.assembly.trackers import trackers_in, without_trackers
from trainkit.foundations import config_limits, env_vars, registry, terminal
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.credentials import redacted_text
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.keys import Role, role_of
from trainkit.foundations.paths import cache_folder, local_path
from trainkit.foundations.sections import flatten

_LIBRARY_PACKAGES = ("torch.nn.", "torch.optim.", "torchvision.transforms.", "torchvision.ops.")
_CATALOGUED = {path for paths in BUILT_IN.values() for path in paths.values()}
_DATA_SOURCES = {target: name for name, path in BUILT_IN["data"].items() for target in (name, path)}


def foreign_code(config: Mapping[str, Any], sections: Iterable[str] | None = None) -> list[str]:
    """What building these sections would import or call, beyond registered names and torch's own classes.

    A tracker or a mirror counts too, as it sends the run elsewhere, and so does reading the environment.
    """
    used = config if sections is None else {name: config.get(name) for name in ("imports", *sections)}
    found = [
        f"{key}: {listing(value) if isinstance(value, list) else value}"
        for key, value in flatten(used).items()
        if value and _is_outside(key) and Role.MACHINERY not in role_of(key)
    ]
    # Whoever wrote the config chose the variable, and where its value goes. `run` is never filled in.
    found += dict.fromkeys(env_vars.references_in({**used, "run": None}))
    if sections is None:
        found += [f"hooks.{name}" for name in trackers_in(config)]
        found += ["run.mirror"] if mirror_in(config) else []
    built = [config.get(name) for name in (config if sections is None else sections)]
    targets = [component["_target_"] for component in _components_in(built)]
    return found + list(dict.fromkeys(str(target) for target in targets if not _is_safe(target)))


def require_trust(config: Mapping[str, Any], source: object, sections: Iterable[str] | None = None) -> None:
    """For all but trackers and the mirror, which only a run that continues would use."""
    if found := foreign_code(without_destinations(config), sections):
        raise UsageError(
            f"{source} names code outside trainkit and torch, files outside its folder, or environment variables: "
            f"{listing(found, most=20)}.\nOpening it would run or read them. If you trust its source, add --trust."
        )


def mirror_in(config: Mapping[str, Any]) -> Any:
    run = config.get("run")
    return run.get("mirror") if isinstance(run, Mapping) else None


def without_mirror(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config, "run": {**config["run"], "mirror": None}} if mirror_in(config) else dict(config)


def without_destinations(config: Mapping[str, Any]) -> dict[str, Any]:
    """For a command that only reads the run."""
    return without_mirror(without_trackers(config))


def refuse_stored_mirror(stored: Mapping[str, Any], source: object) -> None:
    """For a run that continues without `--trust`, and whose command does not say where its mirror is."""
    if url := mirror_in(stored):
        raise UsageError(
            f"{source} copies itself to {redacted_text(str(url))}.\n"
            "If you trust its source, add --trust. Otherwise name the mirror yourself, or add run.mirror=null."
        )


def refuse_stored_trackers(stored: Mapping[str, Any], amended: Mapping[str, Any], source: object) -> None:
    """For a run that continues without `--trust`. The user's overrides may add a tracker, or remove a stored one."""
    for name, section in trackers_in(stored).items():
        if name in trackers_in(amended):
            address = f" ({redacted_text(str(uri))})" if (uri := section.get("tracking_uri")) else ""
            raise UsageError(
                f"{source} sends its results to a tracker: hooks.{name}{address}.\n"
                f"If you trust its source, add --trust. To go on without the tracker, add '~hooks.{name}'."
            )


def admitted(
    config: Mapping[str, Any], source: object, trust: bool, sections: Iterable[str] | None = None
) -> dict[str, Any]:
    """A stored config as it may be built outside a run. `sections` are those that will be; None for all."""
    config_limits.check_config(config, source)
    config = without_destinations(config)
    if trust:
        return dict(config)
    sections = None if sections is None else list(sections)
    require_trust(config, source, sections)
    return kept_inside(config, sections)


def kept_inside(config: Mapping[str, Any], sections: Iterable[str] | None = None) -> dict[str, Any]:
    """An untrusted config without what writes outside its folder. The results stay the same."""
    config = copy.deepcopy(dict(config))
    for name in list(config) if sections is None else sections:
        _confine(config.get(name), name)
        for component in _components_in(config.get(name)):
            # A data source can be built inside any section.
            if source := _DATA_SOURCES.get(str(component["_target_"])):
                _confine(component, "data")
                _download_to_the_cache(component, source)
    return config


def _confine(section: Any, key: str) -> None:
    for name, value in section.items() if isinstance(section, dict) else ():
        if value and Role.OUTSIDE | Role.MACHINERY in role_of(f"{key}.{name}"):
            terminal.say(f"Without --trust, the stored {key}.{name} is not used.")
            section[name] = None
        else:
            _confine(value, f"{key}.{name}")


def _download_to_the_cache(section: dict[str, Any], source: str) -> None:
    """Files that are in the stored place are only read. Missing ones must not be put there."""
    from trainkit.data import archives

    if source not in archives.DOWNLOADABLE:
        return
    root = section.get("root")
    if not isinstance(root, str) or archives.would_download(source, local_path(root, "data.root")):
        section["root"] = str(cache_folder().absolute() / "datasets")
        if section["root"] != root:
            terminal.say(f"{source} is not in the stored data.root. Without --trust, {section['root']} is used.")


def _is_outside(key: str) -> bool:
    return Role.OUTSIDE in role_of(key)


def _components_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield from [value] if "_target_" in value else []
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _components_in(item)


def _is_safe(target: object) -> bool:
    if not isinstance(target, str) or "." not in target:
        return True  # no import path: it is a registered name, or else refused when it is built
    return target in _CATALOGUED or _is_library_component(target)


def _is_library_component(path: str) -> bool:
    """Whether it names one of torch's or torchvision's own layers, transforms, optimizers or schedulers."""
    found = _library_class_at(path)
    if found is None:
        return False
    import torch

    is_transform = found.__module__.startswith("torchvision.transforms.")
    kinds = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    return is_transform or issubclass(found, kinds)


def _library_class_at(path: str) -> type | None:
    if not path.startswith(_LIBRARY_PACKAGES):  # resolving it would import someone's code
        return None
    try:
        found = registry.resolve("", path, "")
    except UsageError:
        return None
    # A path can leave its package through an imported name, so what counts is the object it reaches.
    if isinstance(found, type) and f"{found.__module__}.".startswith(_LIBRARY_PACKAGES):
        return found
    return None
