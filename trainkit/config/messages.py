"""Hydra's and OmegaConf's errors, put in a few lines that name the key and the fix."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from hydra.errors import MissingConfigException
from omegaconf.errors import MissingMandatoryValue

from trainkit.foundations.errors import UsageError, nearest, suggest

Groups = Mapping[str, Iterable[str]]


def explain(
    error: Exception, known_keys: Callable[[], Iterable[str]], groups: Groups, config_dir: Path | None
) -> UsageError:
    for cause in error.__cause__, error.__context__:
        if isinstance(cause, UsageError):
            return cause
    text = str(error)
    if isinstance(error, MissingConfigException):
        return UsageError(_missing_file(error, groups, config_dir))
    if isinstance(error, MissingMandatoryValue):
        return UsageError(f"{error.full_key} has no value. Add {error.full_key}=… to the command.")
    if match := re.match(r"Could not override '(.+?)'\.\nTo append", text):
        return UsageError(_unknown_key(match[1], list(known_keys())))
    if match := re.match(r"Could not append to config\. An item is already at '(.+?)'", text):
        return UsageError(f"{match[1]} is already in the config. Write it without the +.")
    if match := re.match(r"Could not delete from config\. '(.+?)' does not exist", text):
        guess = nearest(match[1], known_keys())
        return UsageError(
            f"Cannot remove {match[1]}: there is no such key." + (f" Did you mean {guess}?" if guess else "")
        )
    if match := re.match(r"Ambiguous value for argument '(.+?)'\n", text):
        return UsageError(f"{match[1]} has several values. Add -m to sweep over them, or write a list as [a,b].")
    lines = [line.strip() for line in text.splitlines() if line.strip() and "object_type=" not in line]
    return UsageError("\n".join(lines[:4]))


def _missing_file(error: MissingConfigException, groups: Groups, config_dir: Path | None) -> str:
    wanted = (error.missing_cfg_file or "").removesuffix(".yaml")
    group, _, name = wanted.rpartition("/")
    if config_dir and (other := config_dir / f"{wanted.removesuffix('.yml')}.yml").exists():
        return f"Hydra reads only .yaml files. Rename {other}."
    if not group:
        return f"There is no {name}.yaml in {config_dir or 'the built-in configs; give your folder with --config-dir'}."
    advice = suggest(name, error.options or groups.get(group, ()), prefix=f"{group}=")
    return f"{group}={name}: there is no such {group} config. {advice}"


def _unknown_key(key: str, known: list[str]) -> str:
    section, _, name = key.rpartition(".")
    beside = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == section]
    hook = key.split(".")[1] if key.startswith("hooks.") else None
    if hook and f"hooks.{hook}" not in known and not nearest(f"hooks.{hook}", known, cutoff=0.9):
        fix = f"Add +hooks=[{hook}], or +hooks.{hook}._target_=… for your own."
        return f"Unknown key {key}: the hook {hook} is not on. {fix}"
    if beside and nearest(name, beside):
        return f"Unknown key {key}. {suggest(name, beside, prefix=f'{section}.' if section else '')}"
    elsewhere = next((other for other in known if other.endswith(f".{name}")), None) or nearest(key, known, cutoff=0.8)
    if elsewhere:
        return f"Unknown key {key}. Did you mean {elsewhere}?"
    return f"Unknown key {key}. {suggest(name, beside) if beside else ''}\nTo pass a further argument, write +{key}=…"
