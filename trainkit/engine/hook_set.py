"""The hooks of a run, by name."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trainkit.engine.events import EVENTS, Events
from trainkit.foundations import registry
from trainkit.foundations.errors import UsageError, nearest

DEFAULT_HOOKS = ("console", "tensorboard", "best")


class Listener:
    """What the engine needs of a hook. `Hook` adds the events, whose argument is the trainer."""

    logs: Sequence[str] = ()
    """Names that this hook logs on every rank by `before_eval`, so that `monitor.metric` may be one of them."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values to keep in checkpoints. Rank 0's are stored, and all ranks load them."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Called between `setup` and `before_train`, so create what it fills in `__init__` or `setup`."""

    def _overrides(self, event: str) -> bool:
        raise NotImplementedError


class HookSet(dict[str, Listener]):
    def __init__(self, given: Mapping[str, Listener | None] | Sequence[Listener]) -> None:
        if not isinstance(given, Mapping):
            names = [type(hook).__name__.lower() for hook in given]
            if len(set(names)) < len(names):
                raise UsageError("Two hooks are of one class. Pass a dict, which gives each its own name.")
            given = dict(zip(names, given, strict=True))
        defaults = {name: registry.resolve("hook", name, "hooks")() for name in DEFAULT_HOOKS if name not in given}
        super().__init__({name: hook for name, hook in (defaults | dict(given)).items() if hook is not None})
        for name, hook in self.items():
            _check(name, hook)
        self.restored: set[str] = set()

    def subscribe_to(self, events: Events) -> None:
        """Only methods that a hook overrides are subscribed, so an event that nobody wants costs nothing."""
        for name, hook in self.items():
            for event in EVENTS:
                if hook._overrides(event):
                    events.add(event, getattr(hook, event), owner=name)

    def among(self, names: Collection[str]) -> dict[str, Listener]:
        return {name: hook for name, hook in self.items() if name in names}

    def state_dict(self) -> dict[str, Any]:
        return {name: hook.state_dict() for name, hook in self.items()}

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        for name, hook in self.items():
            if states.get(name):
                hook.load_state_dict(states[name])
                self.restored.add(name)


def _check(name: str, hook: object) -> None:
    if not isinstance(hook, Listener):
        raise UsageError(f"hooks.{name} must be an instance of trainkit.Hook, not {type(hook).__name__}.")
    for method in dir(type(hook)):
        if method.startswith(("before_", "after_", "on_")) and method not in EVENTS and callable(getattr(hook, method)):
            guess = f" Did you mean {match}?" if (match := nearest(method, EVENTS)) else ""
            raise UsageError(
                f"hooks.{name}: {method} is not an event, so it would never be called.{guess} "
                "If it is a helper, start its name with an underscore."
            )
