import copy
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import dtensors, terminal
from trainkit.foundations.arguments import BelowOne
from trainkit.foundations.errors import UsageError
from trainkit.foundations.intervals import Every, Interval
from trainkit.foundations.tensor_files import load_state

Slot = tuple[nn.Module, str]
"""Where a tensor is held. A model may replace its buffers, so the tensor itself will not do."""


class EMA(Hook):
    """Keeps an exponential moving average of the model. It is evaluated as `val_ema/…`, and saved as best_ema.pt and
    final_ema.pt.

    Args:
        decay: The share of the average that each update keeps.
        warmup: Limit the decay to (1+n)/(10+n) after n updates, so that short runs benefit.
        every: How often the average is updated, such as 1steps.
        buffers: Whether BatchNorm statistics and other float buffers are averaged too, or copied.
    """

    def __init__(
        self,
        decay: BelowOne = 0.999,
        warmup: bool = True,
        every: Every = "1steps",
        buffers: Literal["average", "copy"] = "average",
    ) -> None:
        self._decay = decay
        self._warmup = warmup
        self._every = every
        self._buffers = buffers
        self._was_restored = False
        self.updates = 0

    def setup(self, trainer: Trainer) -> None:
        if "ema" in trainer.learner.averaged:
            raise UsageError("There are two EMA hooks. Keep one.")
        self.model = trainer.learner.parallel.copy_of(trainer.model)
        self.model.eval()
        self.model.requires_grad_(False)
        trainer.learner.averaged["ema"] = self.model
        self._steps = Interval.parse(self._every).steps(trainer.steps_per_epoch)

    def before_train(self, trainer: Trainer) -> None:
        if not self._was_restored:  # a hook that is added on resume starts from the restored model
            self.model.load_state_dict(trainer.model.state_dict())
        if not self.updates:
            trainer.learner.withheld.add("ema")  # until then it is only the initial weights
            if trainer.step // self._steps == trainer.total_steps // self._steps:
                terminal.warn("The run ends before the EMA's first update, so it has none. Lower hooks.ema.every.")
        self._averaged: list[tuple[Slot, Slot]] = []
        self._copied: list[tuple[Slot, Slot]] = []
        for name, tensor in (*self.model.named_parameters(), *self.model.named_buffers()):
            is_wanted = isinstance(tensor, nn.Parameter) or self._buffers == "average"
            is_inexact = tensor.is_floating_point() or tensor.is_complex()
            # Averaging an infinite value, as attention masks hold, would give NaN.
            averages = (
                is_wanted and is_inexact and not tensor.is_sparse and bool(dtensors.local(tensor).isfinite().all())
            )
            (self._averaged if averages else self._copied).append((_slot(self.model, name), _slot(trainer.model, name)))

    @torch.no_grad()
    def after_step(self, trainer: Trainer) -> None:
        if trainer.skipped or trainer.step % self._steps:
            return
        trainer.group.serve()  # under FSDP, another rank may still be reading this one's shards
        decay = min(self._decay, (1 + self.updates) / (10 + self.updates)) if self._warmup else self._decay
        pairs = list(_same_shaped(self._averaged))
        if pairs:
            get_ema_multi_avg_fn(decay)(*map(list, zip(*pairs, strict=True)), None)
        for own, live in _same_shaped(self._copied):
            own.copy_(live)
        self.updates += 1
        trainer.learner.withheld.discard("ema")

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(self.model, state["model"])
        self.updates = state["updates"]
        self._was_restored = True


def _slot(model: nn.Module, name: str) -> Slot:
    owner, _, attribute = name.rpartition(".")
    return model.get_submodule(owner), attribute


def _same_shaped(slots: list[tuple[Slot, Slot]]) -> Iterator[tuple[Tensor, Tensor]]:
    """The average's tensor and the live one. A buffer that has grown or changed type, as caches do, starts afresh."""
    for own_slot, live_slot in slots:
        own = getattr(*own_slot)
        live = getattr(*live_slot)
        if live is not None and own is not None and own.shape == live.shape and own.dtype == live.dtype:
            yield dtensors.local(own), dtensors.local(live)
        else:
            setattr(*own_slot, copy.deepcopy(live if live is None else live.detach()))
