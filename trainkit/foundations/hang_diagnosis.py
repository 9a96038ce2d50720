"""Who is holding a run up, told from the ranks' statuses."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainkit.foundations import terminal
from trainkit.foundations.errors import listing
from trainkit.foundations.rank_status import Status
from trainkit.foundations.stacks import TRAINING_STEP, Stack

_MOST_STACKS_SHOWN = 3
_ABOUT_COLLECTIVES = (
    "That collective is not trainkit's, and the other ranks are not in it. Ranks differ in their samples and "
    "evaluation batches, so a task must not call one."
)


@dataclass(frozen=True)
class HangDiagnosis:
    seconds: float
    answering: Sequence[Status]
    silent: Sequence[Status] = ()
    """Each as it was last heard."""
    has_lost_the_store: bool = False

    def headline(self) -> str:
        duration = terminal.duration(self.seconds)
        place = _place(self.answering[0])
        if self.has_lost_the_store:
            return f"Rank 0, or its node, has not answered for {duration}. {_name(self.answering)} is {place}."
        if self.silent:
            return f"{_name(self.silent)} has not answered for {duration}. The others are waiting {place}."
        stuck = self._stuck()[0]
        return f"{_name(stuck)} has made no progress for {duration}, {_place(stuck[0])}."

    def details(self) -> str:
        """It may take a few seconds, to get the stacks of silent ranks."""
        if self.has_lost_the_store and not self.silent:
            return "It holds the store through which the ranks meet. It may be frozen, or cut off from the network."
        if self.silent:
            return "\n".join(_silent_rank(status) for status in self.silent[:_MOST_STACKS_SHOWN])
        groups = self._stuck()
        lines = [_stuck_ranks(group) for group in groups[:_MOST_STACKS_SHOWN]]
        stuck = {status.rank for group in groups for status in group}
        if waiting := [status for status in self.answering if status.rank not in stuck]:
            lines.append(f"{_name(waiting)} is waiting for it, {_place(waiting[0])}.")
        return "\n".join(lines)

    def _stuck(self) -> list[list[Status]]:
        """The ranks at fault, grouped by their place. The smallest group is the likeliest cause."""
        at_fault = [
            status
            for status in self.answering
            if not status.stack.waits_for_ranks or status.stack.is_in_users_collective
        ]
        groups: dict[object, list[Status]] = {}
        for status in at_fault or self.answering:
            groups.setdefault((status.steps_done, status.stack), []).append(status)
        return sorted(groups.values(), key=lambda group: (group[0].stack.waits_for_ranks, len(group)))


def _name(statuses: Sequence[Status]) -> str:
    first, *others = statuses
    likewise = f" (and {listing((status.rank for status in others), most=6)})" if others else ""
    return f"Rank {first.rank}{likewise}"


def _place(status: Status) -> str:
    phases = status.stack.phases
    doing = f", in {' > '.join(phases)}" if phases else ""
    if status.steps_done is None:
        return f"outside the training loop{doing}"
    if TRAINING_STEP in phases or phases[:1] == ["loading data"]:
        return f"at step {status.steps_done + 1}{doing}"
    return f"at step {status.steps_done}{doing or ', between steps'}"


def _silent_rank(status: Status) -> str:
    process = f"Rank {status.rank} is process {status.handle.pid} on {status.host}."
    if stack := status.handle.stack():
        return f"{process} It holds Python's lock in:\n{stack.format()}"
    return f"{process} It is stopped, swapped out or cut off, and its stack cannot be had."


def _stuck_ranks(group: Sequence[Status]) -> str:
    status = group[0]
    lines = [f"{_name(group)} is process {status.handle.pid} on {status.host}, in:", status.stack.format()]
    lines += [_worker(stack) for stack in dict.fromkeys(status.workers)]
    if status.stack.is_in_users_collective:
        lines.append(_ABOUT_COLLECTIVES)
    return "\n".join(lines)


def _worker(stack: Stack | None) -> str:
    if stack is None:
        return "One of its loader workers does not answer."
    return f"One of its loader workers is in:\n{stack.format()}"
