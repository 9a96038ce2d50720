"""Whether the config's optimizer is used, or the one that the task's model builds."""

from collections.abc import Mapping
from typing import Any

from trainkit.assembly.components import SHARED_OPTIONS
from trainkit.foundations import registry, terminal
from trainkit.foundations.arguments import signature_of
from trainkit.foundations.errors import UsageError

_DEFAULTS = {"optimizer": "sgd", "schedule": "cosine"}


def yields_to_the_task(config: Mapping[str, Any]) -> bool:
    """Choosing another optimizer replaces the model's. Any other change would be ignored, and so is refused."""
    if config["optimizer"]["_target_"] != _DEFAULTS["optimizer"]:
        terminal.say("The config chooses an optimizer, so the model's configure_optimizers is not used.")
        return False
    for kind, target in _DEFAULTS.items():
        known = signature_of(registry.resolve(kind, target, kind)).parameters
        defaults = {name: one.default for name, one in known.items()} | vars(SHARED_OPTIONS[kind]())
        for name, value in config[kind].items():
            if (tuple(value) if isinstance(value, list) else value) != (defaults | {"_target_": target}).get(name):
                raise UsageError(
                    f"The model's configure_optimizers sets the optimizer and its schedule, so {kind}.{name} would "
                    "have no effect. Give the value to the model, or choose an optimizer, as in optimizer=adamw."
                )
    return True
