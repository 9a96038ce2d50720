"""Fills in what a composed config leaves open."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from trainkit.foundations import env_vars
from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import UsageError
from trainkit.foundations.keys import Role, keys_with
from trainkit.foundations.paths import is_url, local_path
from trainkit.foundations.remote import refuse_credentials
from trainkit.foundations.sections import targets_in

DEFAULT_EPOCHS = 10
_NEVER_FILES = ("characters", "plain")


def settle_length(trainer: Any, overridden: Collection[str]) -> None:
    """Overriding one of `epochs` and `steps` clears the other, and a file's `time_budget`."""
    if "trainer.time_budget" in overridden and trainer.get("time_budget"):
        for name in "epochs", "steps":
            if f"trainer.{name}" in overridden and trainer.get(name) is not None:
                raise UsageError(f"trainer.time_budget chooses the run's length. Drop it, or drop trainer.{name}.")
    elif {"trainer.epochs", "trainer.steps"} & set(overridden) and trainer.get("time_budget"):
        trainer["time_budget"] = None
    for given, other in ("epochs", "steps"), ("steps", "epochs"):
        if f"trainer.{given}" in overridden and f"trainer.{other}" not in overridden and trainer.get(given) is not None:
            trainer[other] = None
    if trainer.get("epochs") is None and trainer.get("steps") is None:
        trainer["epochs"] = DEFAULT_EPOCHS


def settle_evaluations(section: Any, overridden: Collection[str]) -> None:
    """A typed `eval.every` is taken as it is."""
    if "eval.every" in overridden and "eval.at_least" not in overridden and OmegaConf.is_dict(section):
        section["at_least"] = None


def apply_only_with(config: Any, choices: Mapping[str, Any], overridden: Collection[str]) -> None:
    """`only_with.GROUP.CHOICE` holds values for GROUP that suit that choice alone. Typed ones win.

    A name such as `/optimizer` among them holds values for that section instead.
    `only_with.probe.true` and `false` hold values for any sections.
    """
    section = config.pop("only_with", None) or {}
    by_group: Any = OmegaConf.to_container(section) if OmegaConf.is_config(section) else section
    try:
        suited = list((by_group.pop("probe", {}).get(bool(config.get("probe"))) or {}).items())
        for group, by_choice in by_group.items():
            chosen = by_choice.get(str(choices.get(group))) or {}
            suited += [
                (name[1:], values) if name.startswith("/") else (group, {name: values})
                for name, values in chosen.items()
            ]
        for group, values in suited:
            for name, value in values.items():
                if not any(f"{key.lstrip('~')}.".startswith(f"{group}.{name}.") for key in overridden):
                    config[group][name] = value
    except AttributeError:
        raise UsageError("only_with must be written like {data: {folder: {image_size: 64}}}.") from None


def default_name(choices: Mapping[str, Any]) -> str:
    parts = [choices["experiment"]] if choices.get("experiment") else [choices.get("data"), choices.get("model")]
    return "-".join(str(part).rpartition("/")[2] for part in parts if part) or "run"


def record_workdir(config: dict[str, Any]) -> None:
    """trainkit cannot tell which arguments of the user's own components are paths, so it keeps their directory."""
    built_in = {name for components in BUILT_IN.values() for name in components}
    if config.get("imports") or not set(targets_in(config)) <= built_in:
        config["run"].setdefault("workdir", str(Path.cwd()))


def anchor_paths(config: dict[str, Any]) -> None:
    """Make paths absolute, so that the run can be resumed from any directory."""
    _anchor_names_of_files(config)
    for key in keys_with(Role.PATH):
        section, _, name = key.rpartition(".")
        holder = config.get(section) if section else config
        if not isinstance(holder, dict) or type(holder.get(name)) not in (str, int):
            continue
        value = env_vars.filled(str(holder[name]))
        if env_vars.references_in(value):  # a stored path that this command may not need
            continue
        if value == "":
            raise UsageError(f"{key} is empty. Give a path, or leave the key out.")
        if is_url(value) and _takes_a_url(key, holder):
            refuse_credentials(value, key)
            continue
        if is_url(value) and _is_users_own(section, holder):
            continue
        path = local_path(value, key)
        if key == "data.labels" and isinstance(holder.get("root"), str):
            beside = Path(env_vars.filled(holder["root"])) / path
            if beside.exists() and path.exists() and not beside.samefile(path):
                raise UsageError(f"data.labels: there is a {path} both here and in data.root. Give the full path.")
            if beside.exists() and not path.is_absolute():
                continue  # stays relative, and so follows data.root when that moves
        if path.exists() or key not in ("model.weights", "data.labels"):
            holder[name] = _anchored(holder[name], path)


def _anchor_names_of_files(config: dict[str, Any]) -> None:
    """These hold a path if there is such a file or folder, and otherwise a name, such as one on the hub."""
    of_the_hub = [name for short in ("hf", "hf_detector", "whisper") for name in (short, BUILT_IN["model"][short])]
    is_from_the_hub = config.get("model", {}).get("_target_") in of_the_hub
    for section, name in [("data", "tokenizer"), ("data", "chat_template"), *[("model", "name")] * is_from_the_hub]:
        holder = config.get(section, {})
        if not isinstance(holder.get(name), str) or _is_users_own(section, holder) or holder[name] in _NEVER_FILES:
            continue
        if not holder[name]:
            raise UsageError(f"{section}.{name} is empty. Give a name or a path, or leave the key out.")
        if (path := local_path(env_vars.filled(holder[name]), f"{section}.{name}")).exists():
            holder[name] = _anchored(holder[name], path)


def _anchored(written: Any, path: Path) -> str:
    """`path` is what `written` stands for."""
    if not env_vars.references_in(written):
        return str(path.absolute())
    return written if path.is_absolute() else f"{Path.cwd()}/{written}"


def _takes_a_url(key: str, section: Mapping[str, Any]) -> bool:
    if key in ("data.root", "data.index_dir"):
        sharded = [source for source in BUILT_IN["data"].items() if source[0].endswith("shards")]
        return any(section.get("_target_") in name_and_path for name_and_path in sharded)
    return key in keys_with(Role.URL)


def _is_users_own(kind: str, section: Mapping[str, Any]) -> bool:
    """The user's own component may well read URLs."""
    built_in = BUILT_IN.get(kind, {})
    return "_target_" in section and section["_target_"] not in (*built_in, *built_in.values())
