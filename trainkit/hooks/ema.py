import copy
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations.arguments import BelowOne
from trainkit.foundations.errors import UsageError
from trainkit.foundations.intervals import Every, Interval
from trainkit.foundations.tensor_files import load_state

Slot = tuple[nn.Module, str]


class EMA(Hook):
    """Keeps a moving average of the model, which is evaluated as `val_ema/…` and saved beside it.

    Args:
        decay: The share of the average that each update keeps.
        warmup: Limit the decay to (1+n)/(10+n) after n updates, so that short runs benefit.
        every: How often to update.
        buffers: Whether BatchNorm statistics and other float buffers are averaged too, or copied.
    """

    def __init__(
        self,
        decay: BelowOne = 0.999,
        warmup: bool = True,
        every: Every = "1steps",
        buffers: Literal["average", "copy"] = "average",
    ) -> None:
        self._decay, self._warmup, self._every, self._buffers = decay, warmup, every, buffers
        self.updates, self._was_restored = 0, False

    def setup(self, trainer: Trainer) -> None:
        if "ema" in trainer.averaged:
            raise UsageError("There are two EMA hooks. Keep one.")
        self.model = trainer.averaged["ema"] = copy.deepcopy(trainer.model).eval().requires_grad_(False)
        self._steps = Interval.parse(self._every).steps(trainer.steps_per_epoch)

    def before_train(self, trainer: Trainer) -> None:
        if not self._was_restored:  # a hook that is added on resume starts from the restored model
            self.model.load_state_dict(trainer.model.state_dict())
        self._averaged: list[tuple[Slot, Slot]] = []
        self._copied: list[tuple[Slot, Slot]] = []
        for own, live in zip(_slots(self.model), _slots(trainer.model), strict=True):
            tensor = _read(own)
            wanted = isinstance(tensor, nn.Parameter) or self._buffers == "average"
            # Averaging an infinite value, as attention masks hold, would give NaN.
            averages = wanted and tensor.is_floating_point() and bool(tensor.isfinite().all())
            (self._averaged if averages else self._copied).append((own, live))

    @torch.no_grad()
    def after_step(self, trainer: Trainer) -> None:
        if trainer.skipped or trainer.step % self._steps:
            return
        decay = min(self._decay, (1 + self.updates) / (10 + self.updates)) if self._warmup else self._decay
        torch._foreach_lerp_(*_sides(self._averaged), 1 - decay)
        if self._copied:
            torch._foreach_copy_(*_sides(self._copied))
        self.updates += 1

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(self.model, state["model"])
        self.updates, self._was_restored = state["updates"], True


def _slots(model: nn.Module) -> Iterator[Slot]:
    """Where each tensor is held, since a model may replace its buffers. A tied one is listed once."""
    for name, _tensor in (*model.named_parameters(), *model.named_buffers()):
        owner, _, attribute = name.rpartition(".")
        yield model.get_submodule(owner), attribute


def _read(slot: Slot) -> Tensor:
    return getattr(*slot)


def _sides(pairs: list[tuple[Slot, Slot]]) -> tuple[list[Tensor], list[Tensor]]:
    return [_read(own) for own, _ in pairs], [_read(live) for _, live in pairs]
