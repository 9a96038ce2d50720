"""Loader processes that last for the run, leave signals to their parent, and die with it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from trainkit.foundations import process
from trainkit.foundations.torch_internals import stop_workers


class Workers:
    """Runs `source[key]` for each of `keys`, or iterates `source` when there are none, in order."""

    def __init__(self, source: Any, keys: Iterable[Any] | None, count: int, pin: bool) -> None:
        self._loader = DataLoader(
            source,
            sampler=keys,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=count,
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
