"""The hooks in a config that send the run elsewhere. They are known by their target, under whatever key."""

from collections.abc import Mapping
from typing import Any

from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.credentials import redacted_text
from trainkit.foundations.errors import UsageError

_PATHS = {name: BUILT_IN["hook"][name] for name in ("mlflow", "wandb")}
_TARGETS = (*_PATHS, *_PATHS.values(), "trainkit.hooks.MLflow", "trainkit.hooks.WandB")


def trackers_in(config: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Their sections, by key in `hooks`."""
    hooks = config.get("hooks")
    sections = hooks.items() if isinstance(hooks, Mapping) else ()
    return {name: hook for name, hook in sections if isinstance(hook, Mapping) and hook.get("_target_") in _TARGETS}


def without_trackers(config: Mapping[str, Any]) -> dict[str, Any]:
    trackers = trackers_in(config)
    if not trackers:
        return dict(config)
    return {**config, "hooks": {name: hook for name, hook in config["hooks"].items() if name not in trackers}}


def refuse_credentials(config: Mapping[str, Any]) -> None:
    """The config is stored in the run's folder and in its weights."""
    for name, section in trackers_in(config).items():
        uri = str(section.get("tracking_uri"))
        if redacted_text(uri) != uri:
            raise UsageError(
                f"hooks.{name}.tracking_uri holds a password or token, which would be stored with the run.\n"
                "Leave the key out, and put the whole address in MLFLOW_TRACKING_URI."
            )
