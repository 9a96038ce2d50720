"""How the engine's parts reach the hooks, without knowing the trainer that hooks are handed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from trainkit.data.split import MicroBatch
from trainkit.foundations import stacks
from trainkit.foundations.errors import UsageError, suggest
from trainkit.metrics.base import Record
from trainkit.metrics.sections import Table

Callback = Callable[[Any], object]

EVENTS = (
    "setup",
    "before_train",
    "before_epoch",
    "before_step",
    "prepare_batch",
    "after_backward",
    "optimizer_step",
    "after_step",
    "after_epoch",
    "before_eval",
    "after_eval_step",
    "after_eval",
    "on_log",
    "after_checkpoint",
    "before_finish",
    "after_train",
    "close",
)

FUNCTIONS = ""
"""The owner of the callbacks that `trainer.on` adds."""


@dataclass
class Current:
    """What the event under way is about. Hooks read it through the trainer."""

    parts: list[MicroBatch] = field(default_factory=list)
    """This rank's micro-batches in the step, as the loader gave them."""
    batch: Any = None
    split: str = "train"
    eval_batch_index: int | None = None
    update: str | None = None
    skipped: bool = False
    is_dry: bool = False
    record: Record = field(default_factory=Record)
    logged: dict[str, float] = field(default_factory=dict)
    images: dict[str, Tensor] = field(default_factory=dict)
    histograms: dict[str, Tensor] = field(default_factory=dict)
    texts: dict[str, Table] = field(default_factory=dict)


class _Subscription(NamedTuple):
    owner: str
    """The name of the hook."""
    callback: Callback


class Events:
    def __init__(self, subject: object) -> None:
        """`subject` is passed to every callback."""
        self.current = Current()
        self.has_users_callbacks = False
        """Those may do anything, and on one rank alone."""
        self._subject = subject
        self._subscriptions: dict[str, list[_Subscription]] = {event: [] for event in EVENTS}
        self._was_set_up: set[str] = set()

    def add(self, event: str, callback: Callback, owner: str = FUNCTIONS, replace: bool = False) -> None:
        if event not in EVENTS:
            raise UsageError(f"There is no event {event!r}. {suggest(event, EVENTS)}")
        if replace:
            self._subscriptions[event].clear()
        if event == "optimizer_step" and self.is_heard(event):
            raise UsageError("Two callbacks define optimizer_step, and would update twice. Keep one.")
        self.has_users_callbacks |= not str(getattr(callback, "__module__", "")).startswith("trainkit.")
        self._subscriptions[event].append(_Subscription(owner, callback))

    def is_heard(self, event: str) -> bool:
        return bool(self._subscriptions[event])

    def owners(self, *events: str) -> list[str]:
        """The hooks that listen to any of these events."""
        return list(dict.fromkeys(owner for event in events for owner, _ in self._subscriptions[event]))

    def fire(self, event: str) -> None:
        for _, callback in self._subscriptions[event]:
            callback(self._subject)

    def fire_for(self, owners: Collection[str], event: str) -> None:
        for owner, callback in self._subscriptions[event]:
            if owner in owners:
                callback(self._subject)

    def prepare(self, batch: Any, split: str) -> Any:
        """The batch as the `prepare_batch` callbacks leave it."""
        self.current.batch = batch
        self.current.split = split
        self.fire("prepare_batch")
        return self.current.batch

    @contextmanager
    @stacks.phase(stacks.SETTING_UP)
    def set_up(self, owners: Collection[str]) -> Iterator[None]:
        """`setup`, unless a hook has had it; then `close` for each of them, however the block ends."""
        begun: list[str] = []
        try:
            for owner in owners:
                begun.append(owner)
                if owner not in self._was_set_up:
                    self._was_set_up.add(owner)
                    self.fire_for([owner], "setup")
            yield
        except BaseException:
            with suppress(Exception):  # a half-built hook may fail to close, which must not hide the cause
                self._close(begun)
            raise
        self._close(begun)

    @contextmanager
    def only(self, *events: str) -> Iterator[None]:
        """Fire no other events within the block."""
        with self._replaced({event: self._subscriptions[event] if event in events else [] for event in EVENTS}):
            yield

    @contextmanager
    def temporarily(self) -> Iterator[None]:
        """Afterwards, forget which hooks were set up within the block, and the callbacks that they added."""
        was_set_up = set(self._was_set_up)
        try:
            with self._replaced({event: list(listed) for event, listed in self._subscriptions.items()}):
                yield
        finally:
            self._was_set_up = was_set_up

    def _close(self, owners: Collection[str]) -> None:
        with ExitStack() as stack:  # so that one hook's failure does not leave the others open
            for owner, callback in reversed(self._subscriptions["close"]):
                if owner in owners:
                    stack.callback(callback, self._subject)

    @contextmanager
    def _replaced(self, subscriptions: Mapping[str, list[_Subscription]]) -> Iterator[None]:
        outer = self._subscriptions
        self._subscriptions = dict(subscriptions)
        try:
            yield
        finally:
            self._subscriptions = outer
