"""Warns of what steadily holds a run back: one slow rank, or the loading of data."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from trainkit.engine.waits import Waits
from trainkit.foundations import terminal
from trainkit.foundations.group import Group
from trainkit.runs.folder import DATA_BOUND_SHARE

_FEWEST_STEPS = 15
_STEADILY = 0.8  # of the steps
_LATE = 0.2  # of a step's time
_NOTABLE_SECONDS = 0.005  # in a step; below that, there is nothing worth a user's time


class Timings(NamedTuple):
    """One rank's seconds in each of some steps."""

    data: list[float]
    compute: list[float]
    waiting: list[float]


class Bottlenecks:
    def __init__(self, group: Group, waits: Waits | None) -> None:
        self._group = group
        self._waits = waits
        self._timings = Timings([], [], [])
        self._caught_up_at = 0
        self._named: set[object] = set()

    def count_step(self, data_seconds: float, compute_seconds: float) -> None:
        self._timings.data.append(data_seconds)
        self._timings.compute.append(compute_seconds)
        if self._waits:
            self._waits.end_step()

    def count_device_wait(self, seconds: float) -> None:
        """The host catches up with a GPU only now and then. That time belongs to all the steps since."""
        compute = self._timings.compute
        recent = compute[self._caught_up_at :]
        compute[self._caught_up_at :] = [earlier + seconds / len(recent) for earlier in recent]
        self._caught_up_at = len(compute)

    def review(self) -> None:
        """Once the device has been waited for. Collective."""
        if len(self._timings.data) < _FEWEST_STEPS:
            return
        self._timings.waiting.extend(self._waits.take() if self._waits else ())
        ranks = self._group.gather(self._timings)
        self._timings = Timings([], [], [])
        self._caught_up_at = 0
        for subject, message in findings(ranks).items():
            if subject not in self._named:
                self._named.add(subject)
                terminal.warn(message)


def findings(ranks: Sequence[Timings]) -> dict[object, str]:
    """By rank, or `data`. Medians leave out what happens once, such as compiling or saving."""
    loading = [statistics.median(timings.data) for timings in ranks]
    step = max(statistics.median(map(sum, zip(one.data, one.compute, strict=True))) for one in ranks)
    found: dict[object, str] = {}
    if (usual := statistics.median_low(loading)) > max(DATA_BOUND_SHARE * step, _NOTABLE_SECONDS):
        found["data"] = (
            f"The run mostly waits for data: {usual / step:.0%} of each step goes to loading it. "
            "More data.workers, more cores or faster storage would speed it up."
        )
    if len(ranks) > 1 and (slow := _slowest(ranks, max(_LATE * step, _NOTABLE_SECONDS))):
        rank, delay = slow
        is_loading = loading[rank] - statistics.median_low(loading) > delay / 2
        cause = "It waits for its data." if is_loading else "Check what else runs on its device and cores."
        found[rank] = (
            f"Rank {rank} is steadily slower than the others, which wait {1000 * delay:,.0f} ms for it each step. "
            f"{cause}"
        )
    return found


def _slowest(ranks: Sequence[Timings], least_delay: float) -> tuple[int, float] | None:
    """The rank that is late in most steps, and by how much."""
    steps = list(zip(*(timings.waiting for timings in ranks), strict=True))
    usual = [statistics.median_high(waits) for waits in steps]
    rank = min(range(len(ranks)), key=lambda rank: statistics.median(ranks[rank].waiting))
    delays = [others - own for others, own in zip(usual, ranks[rank].waiting, strict=True)]
    is_steady = sum(delay > least_delay for delay in delays) >= _STEADILY * len(delays)
    return (rank, statistics.median(delays)) if is_steady else None
