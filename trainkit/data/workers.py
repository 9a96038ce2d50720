"""Loader processes that last for the run, leave signals to their parent, and die with it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from trainkit.foundations import cores, process
from trainkit.foundations.group import Group
from trainkit.foundations.torch_internals import stop_workers

BATCHES_AHEAD = 2
"""That each worker reads before they are asked for."""
_MOST_AUTOMATIC = 16  # each holds its batches in shared memory


def automatic_count(device: torch.device, threads: int | None, group: Group) -> int:
    """A worker for each core that training leaves free, on the rank that has the fewest. Collective."""
    own = cores.shares(group)[group.rank] / cores.trials_at_once()
    for_training = (threads or torch.get_num_threads()) if device.type == "cpu" else 1
    free = min(group.gather(math.floor(own - for_training)))
    return min(max(free, 0), _MOST_AUTOMATIC)


class Workers:
    """Runs `source[key]` for each of `keys`, or iterates `source` when there are none, in order."""

    def __init__(self, source: Any, keys: Iterable[Any] | None, count: int, pin: bool) -> None:
        self._loader = DataLoader(
            source,
            sampler=keys,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=count,
            prefetch_factor=BATCHES_AHEAD,
            persistent_workers=True,
            pin_memory=pin,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # or starting would draw from the global one
        )

    def __iter__(self) -> Iterator[Any]:
        with process.signals_held():
            return iter(self._loader)

    def close(self) -> None:
        stop_workers(self._loader)


def _unchanged(item: Any) -> Any:
    return item


def _start_worker(_id: int) -> None:
    process.ignore_signals()
    process.exit_with_parent()
