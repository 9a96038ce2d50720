"""Work that one rank wants and that takes all of them, such as gathering a layer of a sharded model.

A rank that waits for the others joins in whatever they still ask for. So one rank may run a sharded model more
often than another, or alone, as happens in an uneven evaluation and in a hook that draws samples on rank 0.

Agreeing on a job takes an all-reduce on the host. Training passes do the same jobs each time, and so go without it.
"""

import itertools
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakValueDictionary

from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError

_NOTHING = 1 << 62
_OTHER_PATHS = (
    "The ranks ran different blocks of the model, or ran them a different number of times. "
    "With trainer.parallel=fsdp, a training step must take the same path on every rank. "
    "Name larger blocks in trainer.blocks, or use trainer.parallel=ddp."
)


class Job(Protocol):
    def join_in(self) -> None:
        """Do this rank's part, for the sake of another."""


class OutOfStep(UsageError):
    """A rank wanted all to do the same, and one did not."""


class JointWork:
    def __init__(self, all_reduce_max: Callable[[Sequence[int]], Sequence[int]]) -> None:
        self._all_reduce_max = all_reduce_max
        self._numbers = itertools.count()
        self._jobs: WeakValueDictionary[int, Job] = WeakValueDictionary()
        self._expected: deque[int] = deque()
        """The jobs that every rank will do next, whether it still wants them or not."""
        self._asked: list[tuple[int, bool]] | None = None
        """In the pass under way."""
        self._recent: dict[Hashable, list[list[int]]] = {}
        """The jobs of the last two passes of each kind. They are the same on every rank."""

    def register(self, job: Job) -> int:
        """Returns its number. All ranks register the same jobs, in the same order."""
        number = next(self._numbers)
        self._jobs[number] = job
        return number

    def wait_for_turn(self, number: int, in_step: bool = False) -> None:
        """Returns when the other ranks are about to do this job, which the caller must then do.

        With `in_step` they must all be asking for it now, as in a pass that has a backward pass to follow.
        """
        if self._asked is not None:
            self._asked.append((number, in_step))
        if self._expected and self._expected[0] == number:
            self._expected.popleft()
            return
        while self._expected:  # the others may be waiting in these
            self._jobs[self._expected.popleft()].join_in()
        while True:
            # The lowest goes first, so ranks that are at different layers of a model soon move together.
            minus_lowest, highest, must_agree = self._all_reduce_max([-number, number, in_step])
            if must_agree and highest != -minus_lowest:
                raise OutOfStep(_OTHER_PATHS)
            if -minus_lowest == number:
                return
            pulse.tick()
            self._jobs[-minus_lowest].join_in()

    def serve(self) -> None:
        """Join in until no rank wants anything more. Collective."""
        self.wait_for_turn(_NOTHING)

    @contextmanager
    def repeated(self, kind: Hashable) -> Iterator[None]:
        """For a training pass. Jobs that began the last two of its `kind` are done without asking. Collective."""
        recent = self._recent.pop(kind, [])
        self._expected = deque(_common_start(recent))
        asked: list[tuple[int, bool]] = []
        self._asked = asked
        try:
            yield
            self.serve()
        finally:
            self._asked = None
            self._expected.clear()
        all_jobs, required = _checksum(asked), _checksum([number for number, in_step in asked if in_step])
        highest = self._all_reduce_max([required, -required, all_jobs, -all_jobs])
        if highest[0] != -highest[1]:
            raise OutOfStep(_OTHER_PATHS)
        self._recent[kind] = [*recent[-1:], [number for number, _ in asked] if highest[2] == -highest[3] else []]


def _common_start(passes: Sequence[Sequence[int]]) -> Iterator[int]:
    """Up to the first collective, at which the ranks meet anyway."""
    for first, *others in zip(*passes, strict=False):
        if first == _NOTHING or any(other != first for other in others):
            return
        yield first


def _checksum(values: object) -> int:
    return zlib.crc32(repr(values).encode())
