"""Loader processes that last for the run, leave signals to their parent, and die with it."""

import math
import multiprocessing
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from trainkit.foundations import cores, process
from trainkit.foundations.errors import TrainkitError
from trainkit.foundations.group import Group
from trainkit.foundations.torch_internals import stop_workers

BATCHES_AHEAD = 2
"""That each worker reads before they are asked for."""
_MOST_AUTOMATIC = 16
_BATCHES_WORTH_A_WORKER = 4
_SHARED_MEMORY = Path("/dev/shm")
_SHARED_BYTES_OF_A_WORKER = 250e6  # its batches of every split pass through there


def automatic_count(device: torch.device, threads: int | None, group: Group) -> int:
    """A worker for each core that training leaves free, on the rank that has the fewest. Collective."""
    own = cores.shares(group)[group.rank] / cores.trials_at_once()
    # On a CPU, workers would only take turns with training, unless that has been told to leave some cores.
    for_training = (threads or own) if device.type == "cpu" else 1
    neighbours = group.gather(cores.machine()).count(cores.machine()) * cores.trials_at_once()
    limits = [own - for_training, _free_shared_memory() / neighbours / _SHARED_BYTES_OF_A_WORKER, _MOST_AUTOMATIC]
    return max(min(group.gather(math.floor(min(limits)) if _can_fork() else 0)), 0)


def worth_starting(count: int, batches: int) -> int:
    """How many of `count` workers would save more time than they take to start."""
    return min(count, batches // _BATCHES_WORTH_A_WORKER)


def _free_shared_memory() -> float:
    """A container has 64 MB by default, and a worker that runs out of it is killed."""
    return shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else math.inf


def _can_fork() -> bool:
    """A worker that is spawned, as on macOS, takes seconds to start and runs the user's script again."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method == "fork" and not multiprocessing.current_process().daemon


@dataclass
class Calls:
    """A source for `Workers` whose items are a function's results."""

    function: Callable[[Any], Any]

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.function(key)
        except TrainkitError as error:
            return error  # raised in a worker, its message would be buried in a traceback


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
            return map(_raised_if_an_error, iter(self._loader))

    def close(self) -> None:
        stop_workers(self._loader)


def _raised_if_an_error(item: Any) -> Any:
    if isinstance(item, TrainkitError):
        raise item
    return item


def _unchanged(item: Any) -> Any:
    return item


def _start_worker(_id: int) -> None:
    process.ignore_signals()
    process.exit_with_parent()
