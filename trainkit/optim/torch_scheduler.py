"""Any `torch.optim.lr_scheduler`, read as a curve."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from trainkit.foundations.errors import UsageError


class TorchScheduler:
    """Drives the scheduler on a stand-in optimizer, so that every group gets the same factor.

    It keeps no state of its own: on resume it is stepped forward again, with the current settings.
    """

    def __init__(self, make: Callable[..., LRScheduler], options: Mapping[str, Any], rate: float) -> None:
        self._rate = rate
        self._optimizer = torch.optim.SGD([torch.zeros(1)], lr=rate)
        self._optimizer.step()  # or the scheduler warns about the order of the calls
        try:
            self._scheduler = _construct(functools.partial(make, **options), self._optimizer)
        except (TypeError, ValueError) as error:
            raise UsageError(f"schedule: {error}") from None
        if isinstance(self._scheduler, ReduceLROnPlateau):
            raise UsageError("ReduceLROnPlateau cannot see the monitored metric. Use schedule=plateau.")
        self._ticks = 0

    def factor(self, ticks: int) -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            while self._ticks < ticks:
                self._scheduler.step()
                self._ticks += 1
        return self._optimizer.param_groups[0]["lr"] / self._rate

    def set_momentum(self, group: dict[str, Any]) -> None:
        """OneCycleLR and CyclicLR also move the momentum."""
        if momentum := self._optimizer.param_groups[0]["momentum"]:
            if "betas" in group:
                group["betas"] = (momentum, *group["betas"][1:])
            elif group.get("momentum"):
                group["momentum"] = momentum


def is_scheduler(target: Any) -> bool:
    target = getattr(target, "func", target)
    return isinstance(target, type) and issubclass(target, LRScheduler)


def _construct(make: "functools.partial[LRScheduler]", optimizer: torch.optim.Optimizer) -> LRScheduler:
    """SequentialLR and ChainedScheduler hold schedulers that need the same optimizer."""
    if "schedulers" not in make.keywords:
        return make(optimizer=optimizer)
    inner = [_construct(functools.partial(item), optimizer) for item in make.keywords["schedulers"]]
    return make(optimizer=optimizer, schedulers=inner)
