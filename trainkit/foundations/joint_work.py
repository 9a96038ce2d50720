"""Work that one rank wants and that takes all of them, such as gathering a layer of a sharded model.

A rank that waits for the others joins in whatever they still ask for. So one rank may run a sharded model more
often than another, or alone, as happens in an uneven evaluation and in a hook that draws samples on rank 0.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from trainkit.foundations import pulse
from trainkit.foundations.errors import UsageError

_NOTHING = 1 << 62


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

    def register(self, job: Job) -> int:
        """Returns its number. All ranks register the same jobs, in the same order."""
        number = next(self._numbers)
        self._jobs[number] = job
        return number

    def wait_for_turn(self, number: int, in_step: bool = False) -> None:
        """Returns when the other ranks are about to do this job, which the caller must then do.

        With `in_step` they must all be asking for it now, as in a pass that has a backward pass to follow.
        """
        while True:
            # The lowest goes first, so ranks that are at different layers of a model soon move together.
            minus_lowest, highest, must_agree = self._all_reduce_max([-number, number, in_step])
            if must_agree and highest != -minus_lowest:
                raise OutOfStep(
                    "The ranks ran different blocks of the model, or ran them a different number of times. "
                    "With trainer.parallel=fsdp, a training step must take the same path on every rank. "
                    "Name larger blocks in trainer.blocks, or use trainer.parallel=ddp."
                )
            if -minus_lowest == number:
                return
            pulse.tick()
            self._jobs[-minus_lowest].join_in()

    def serve(self) -> None:
        """Join in until no rank wants anything more. Collective."""
        self.wait_for_turn(_NOTHING)
