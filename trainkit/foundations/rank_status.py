"""Each rank's status, exchanged through the rendezvous store while the main threads may be stuck."""

import pickle
import threading
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import torch.distributed as dist

from trainkit.foundations.stacks import Handle, Stack

_POST_EVERY_SECONDS = 0.5


@dataclass(frozen=True)
class Status:
    rank: int
    host: str
    handle: Handle
    beat: int
    """Counts up for as long as the process can run Python."""
    advances: int
    """Counts up for as long as it gets on with its work."""
    steps_done: int | None
    """None outside `fit`."""
    stack: Stack
    workers: tuple[Stack | None, ...] = ()
    """Of the loader workers that it is waiting for. None for one that does not answer."""


class RankStatus:
    """A thread of its own talks to the store, since that blocks when the store's host is frozen."""

    def __init__(self, store: Any, size: int) -> None:
        self._answers: SimpleQueue[list[Status]] = SimpleQueue()
        self._store = store
        self._keys = [f"status/{rank}" for rank in range(size)]
        self._mine: Status | None = None
        self._is_asking = False
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._exchange, name="roll-call", daemon=True)

    def start(self, status: Status) -> None:
        self._mine = status
        self._post()
        self._thread.start()

    def post(self, status: Status) -> None:
        self._mine = status

    def ask(self) -> None:
        """Only a rank that stands still asks, which spares the store."""
        self._is_asking = True

    def answers(self) -> list[Status]:
        """Every rank's status, once they have come. Until then, nothing."""
        return [] if self._answers.empty() else self._answers.get()

    def close(self) -> None:
        self._leaving.set()
        self._thread.join(timeout=2)

    def _exchange(self) -> None:
        with suppress(dist.DistError):  # the store has ended with its host
            while not self._leaving.wait(_POST_EVERY_SECONDS):
                self._post()
                if self._is_asking and self._store.check(self._keys):
                    self._is_asking = False
                    self._answers.put([pickle.loads(status) for status in self._store.multi_get(self._keys)])

    def _post(self) -> None:
        assert self._mine is not None
        self._store.set(self._keys[self._mine.rank], pickle.dumps(self._mine))
