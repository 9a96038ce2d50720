"""The keys of a config that are not components. Checking them needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from trainkit.assembly.trackers import refuse_credentials
from trainkit.engine.settings import Settings, config_key
from trainkit.foundations.arguments import Must, PositiveInt, check_value, signature_of
from trainkit.foundations.errors import UsageError, suggest
from trainkit.foundations.intervals import Clock

COMPONENTS = ("model", "data", "task", "optimizer", "schedule")


@dataclass(frozen=True)
class _OtherKeys:
    """With an underscore where the config has the first dot."""

    imports: Sequence[str]
    init_from: str | None
    probe: bool | None
    optimizers: Mapping[str, Mapping[str, Any]] | None
    schedules: Mapping[str, Mapping[str, Any]] | None
    run_root: str
    run_name: str
    run_dir: str | None
    run_mirror: str | None
    run_workdir: str | None
    run_fitted_to: Clock | None
    trainer_time_budget: Clock | None
    trainer_processes: PositiveInt
    sweep_jobs: PositiveInt | Literal["auto"]
    sweep_fail_fast: bool
    sweep_halving: Annotated[int, Must("a whole number, at least 2", lambda n: n >= 2)] | None


_SETTINGS = {config_key(name): name for name in signature_of(Settings).parameters}
_OTHERS = {
    name if name == "init_from" else name.replace("_", ".", 1): parameter.annotation
    for name, parameter in signature_of(_OtherKeys).parameters.items()
}
_SECTIONS = {key.partition(".")[0] for key in (*_SETTINGS, *_OTHERS) if "." in key}
TOP_LEVEL = {key.partition(".")[0] for key in (*_SETTINGS, *_OTHERS, *COMPONENTS, "hooks")}
SETTING_KEYS = TOP_LEVEL - {*COMPONENTS, "hooks", "optimizers", "schedules", "init_from"}
"""The top-level keys that describe no component."""


def checked_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Check every key outside the components, and return the trainer's settings."""
    refuse_credentials(config)
    values: dict[str, Any] = {}
    for top, value in config.items():
        if top not in TOP_LEVEL:
            continue  # the user's own; composing has checked that something uses it
        if top in _SECTIONS or top == "hooks":
            check_value(value, Mapping[str, Any], top)
        if top in _SECTIONS:
            values |= {f"{top}.{name}": item for name, item in value.items()}
        elif top not in (*COMPONENTS, "hooks"):
            values[top] = value
    for key, value in values.items():
        if key in _OTHERS:
            check_value(value, _OTHERS[key], key)
        elif key not in _SETTINGS:
            section, _, name = key.partition(".")
            beside = [other.partition(".")[2] for other in (*_SETTINGS, *_OTHERS) if other.startswith(f"{section}.")]
            raise UsageError(f"Unknown key {key}. {suggest(name, beside, prefix=f'{section}.')}")
    settings = {_SETTINGS[key]: value for key, value in values.items() if key in _SETTINGS}
    Settings(**settings)
    return settings
