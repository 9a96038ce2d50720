"""Hooks, and the events that the trainer calls them for."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trainkit.foundations import registry
from trainkit.foundations.errors import UsageError, nearest, suggest

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

Callback = Callable[["Trainer"], object]
DEFAULT_HOOKS = ("console", "tensorboard", "best")


class Hook:
    """Override the events you need. Each is called on every rank, in the order they are listed here."""

    logs: Sequence[str] = ()
    """Names that this hook passes to `trainer.log`, so that `monitor.metric` may be one of them."""

    def setup(self, trainer: "Trainer") -> None:
        """Once the model and optimizer exist, before any state is loaded. There is no run folder yet."""

    def before_train(self, trainer: "Trainer") -> None:
        """At the start, and again at each resume, with the state loaded."""

    def before_epoch(self, trainer: "Trainer") -> None:
        """Before an epoch's first step. A resume in mid-epoch does not repeat it."""

    def before_step(self, trainer: "Trainer") -> None:
        """The rates are set, and `trainer.indices` holds this rank's samples."""

    def prepare_batch(self, trainer: "Trainer") -> None:
        """May replace `trainer.batch`, which is on the device. `trainer.split` says what it is for."""

    def after_backward(self, trainer: "Trainer") -> None:
        """The gradients are those of the whole global batch, unscaled and not yet clipped."""

    def optimizer_step(self, trainer: "Trainer") -> None:
        """Overriding this takes the place of `trainer.optimizer.step()`. Not called on a skipped step."""

    def after_step(self, trainer: "Trainer") -> None:
        """`trainer.step` includes this step, and `trainer.skipped` says if its update was dropped."""

    def after_epoch(self, trainer: "Trainer") -> None:
        """After the step that closes an epoch."""

    def before_eval(self, trainer: "Trainer") -> None:
        """When an evaluation is due, with or without validation data. A resume may repeat it."""

    def after_eval_step(self, trainer: "Trainer") -> None:
        """`trainer.record` holds a batch and its outputs. Ranks get different numbers of batches."""

    def after_eval(self, trainer: "Trainer") -> None:
        """`trainer.metrics` holds the results, the same on every rank."""

    def on_log(self, trainer: "Trainer") -> None:
        """`trainer.logged` holds the values that were just written to metrics.jsonl."""

    def after_checkpoint(self, trainer: "Trainer") -> None:
        """The checkpoint is on disk."""

    def before_finish(self, trainer: "Trainer") -> None:
        """The last chance to change the model before the final weights are saved. A resume may repeat it."""

    def after_train(self, trainer: "Trainer") -> None:
        """The run has finished or stopped early, and everything is saved."""

    def close(self, trainer: "Trainer") -> None:
        """Always, however `fit` ends."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values to keep in checkpoints. Rank 0's are stored, and all ranks load them."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


EVENTS = tuple(name for name, value in vars(Hook).items() if callable(value) and not name.endswith("state_dict"))


class Hooks:
    """The hooks of a run by name, and for each event only the callbacks that do something."""

    def __init__(self, given: Mapping[str, Hook | None] | Sequence[Hook]) -> None:
        if not isinstance(given, Mapping):
            names = [type(hook).__name__.lower() for hook in given]
            if len(set(names)) < len(names):
                raise UsageError("Two hooks are of one class. Pass a dict, which gives each its own name.")
            given = dict(zip(names, given, strict=True))
        defaults = {name: registry.resolve("hook", name, "hooks")() for name in DEFAULT_HOOKS if name not in given}
        self.named: dict[str, Hook] = {
            name: hook for name, hook in (defaults | dict(given)).items() if hook is not None
        }
        self.callbacks: dict[str, list[Callback]] = {event: [] for event in EVENTS}
        for name, hook in self.named.items():
            _check(name, hook)
            for event in EVENTS:
                if getattr(getattr(hook, event), "__func__", None) is not getattr(Hook, event):
                    self.add(event, getattr(hook, event))

    def add(self, event: str, callback: Callback, replace: bool = False) -> None:
        if event not in EVENTS:
            raise UsageError(f"There is no event {event!r}. {suggest(event, EVENTS)}")
        if replace:
            self.callbacks[event].clear()
        if event == "optimizer_step" and self.callbacks[event]:
            raise UsageError("Two callbacks define optimizer_step, and would update twice. Keep one.")
        self.callbacks[event].append(callback)

    def keep_only(self, *events: str) -> None:
        for event in self.callbacks.keys() - events:
            self.callbacks[event].clear()

    def state_dict(self) -> dict[str, Any]:
        return {name: hook.state_dict() for name, hook in self.named.items()}

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        for name, hook in self.named.items():
            if states.get(name):
                hook.load_state_dict(states[name])


def _check(name: str, hook: object) -> None:
    if not isinstance(hook, Hook):
        raise UsageError(f"hooks.{name} must be an instance of trainkit.Hook, not {type(hook).__name__}.")
    for method in dir(type(hook)):
        if method.startswith(("before_", "after_", "on_")) and method not in EVENTS and callable(getattr(hook, method)):
            guess = f" Did you mean {match}?" if (match := nearest(method, EVENTS)) else ""
            raise UsageError(
                f"hooks.{name}: {method} is not an event, so it would never be called.{guess} "
                "If it is a helper, start its name with an underscore."
            )
