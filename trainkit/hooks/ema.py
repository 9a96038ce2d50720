import copy
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations.arguments import BelowOne
from trainkit.foundations.errors import UsageError
from trainkit.foundations.intervals import Every, Interval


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
        self.updates = 0

    def setup(self, trainer: Trainer) -> None:
        if "ema" in trainer.averaged:
            raise UsageError("There are two EMA hooks. Keep one.")
        self.model = trainer.averaged["ema"] = copy.deepcopy(trainer.model).eval().requires_grad_(False)
        self._steps = Interval.parse(self._every).steps(trainer.steps_per_epoch)

    def before_train(self, trainer: Trainer) -> None:
        if self.updates == 0:  # also when it is added to a run on resume
            self.model.load_state_dict(trainer.model.state_dict())
        # Averaging an infinite value, as attention masks hold, would give NaN.
        floats = (name for name, b in self.model.named_buffers() if b.is_floating_point() and b.isfinite().all())
        self._averaged = {name for name, _ in self.model.named_parameters()}
        self._averaged |= set(floats) if self._buffers == "average" else set()

    @torch.no_grad()
    def after_step(self, trainer: Trainer) -> None:
        if trainer.skipped or trainer.step % self._steps:
            return
        decay = min(self._decay, (1 + self.updates) / (10 + self.updates)) if self._warmup else self._decay
        own, live = _tensors(self.model), _tensors(trainer.model)
        averaged = [name for name in own if name in self._averaged and own[name].is_floating_point()]
        torch._foreach_lerp_([own[name] for name in averaged], [live[name] for name in averaged], 1 - decay)
        for name in own.keys() - averaged:
            own[name].copy_(live[name])
        self.updates += 1

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.updates = state["updates"]


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict([*model.named_parameters(), *model.named_buffers()])
