"""The reasons to stop before the last step: a hook's request, a signal, the time limit, a planned pause."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple, TypeVar

from trainkit.engine.progress import Progress
from trainkit.foundations import process
from trainkit.foundations.errors import TIME_LIMIT_STATUS, Interrupted
from trainkit.foundations.group import Group
from trainkit.foundations.intervals import Interval
from trainkit.runs.pause import pause_step

T = TypeVar("T")


class Agreement(NamedTuple):
    exit_status: int
    """0 unless the run is to be saved and left."""
    saves: bool


class Stopping:
    def __init__(self, group: Group, progress: Progress) -> None:
        self._group = group
        self._progress = progress
        self._requested: str | None = None
        self._signals = process.StopRequest()
        self._deadline = math.inf
        self._first_step = 0
        self.pause_at: Fraction | None = None
        """The share of its steps after which the run is saved, scored and left. All ranks set the same."""

    @property
    def is_pause_due(self) -> bool:
        if self.pause_at is None or self._progress.is_ending:
            return False
        return self._progress.step >= pause_step(self._progress.total_steps, self.pause_at)

    def request(self, reason: str) -> None:
        """Ask for an early end. One rank may do so alone."""
        self._requested = self._requested or reason

    @contextmanager
    def watching_signals(self) -> Iterator[None]:
        """Within the block, a stop signal waits for the next agreement."""
        try:
            with process.handling_signals(self._signals):
                yield
        finally:
            self._signals = process.StopRequest()
            self._deadline = math.inf

    def limit_time(self, limit: str, started: float, run: str) -> None:
        """Ranks that torchrun restarts do not get a new clock."""
        key = f"started/{run}"
        started = float(self._group.recall(key) or started)
        self._group.remember(key, str(started))
        self._deadline = started + Interval.parse(limit).amount
        self._first_step = self._progress.step

    def agree(self, wants_to_save: bool) -> Agreement:
        """A request from any rank ends the run on all. Saving by the clock needs agreement too. Collective."""
        is_requested = self._requested is not None
        stops, exit_status, saves = self._group.all_reduce_max([is_requested, self._exit_status(), wants_to_save])
        if stops and not self._progress.is_ending:
            reasons = self._group.gather(self._requested)
            self._progress.stop_early(next(reason for reason in reasons if reason is not None))
        return Agreement(exit_status, bool(saves))

    def interruptibly(self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, and raise `Interrupted` on all ranks once one is told to stop. Collective."""
        return self._group.in_lockstep(items, self._raise_if_interrupted)

    def _raise_if_interrupted(self) -> None:
        (exit_status,) = self._group.all_reduce_max([self._exit_status()])
        if exit_status:
            raise Interrupted(exit_status)

    def _exit_status(self) -> int:
        # Take at least one step, or a short time limit would never make progress.
        is_out_of_time = time.time() > self._deadline and self._progress.step > self._first_step
        return self._signals.exit_status or (TIME_LIMIT_STATUS if is_out_of_time else 0)
