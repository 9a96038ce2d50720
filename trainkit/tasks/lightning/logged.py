"""What a module passes to `self.log`, and the torchmetrics objects among that."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import tensors_in
from trainkit.metrics.base import Metric, Record

STATES = "torchmetrics"
"""The output of an evaluation step that holds each logged object's state for that batch."""


class Log:
    """Stands in for `self.log`."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def __call__(self, name: str, value: Any, *_: Any, reduce_fx: Any = "mean", **_display: Any) -> None:
        if reduce_fx not in ("mean", torch.mean):
            raise UsageError(f"self.log({name!r}) is averaged over the samples. For another reduce_fx, write a Metric.")
        self._values[logged_name(name)] = (
            value.reshape(()) if isinstance(value, Tensor) and value.numel() == 1 else value
        )

    def __deepcopy__(self, _memo: Any) -> "Log":
        return self

    def all_of(self, values: Mapping[str, Any], *_: Any, **options: Any) -> None:
        for name, value in values.items():
            self(name, value, **options)

    def take(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The numbers since the last call; and a copy of each torchmetrics object, which then starts afresh."""
        values, self._values = self._values, {}
        objects: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, nn.Module)}
        copies = {name: _on_its_own(metric) for name, metric in objects.items()}
        for metric in objects.values():
            metric.reset()
        return {name: value for name, value in values.items() if name not in objects}, copies


class LoggedObjects(Metric):
    """Computes each logged torchmetrics object over the whole split."""

    def __init__(self) -> None:
        self._merged: dict[str, Any] = {}

    def update(self, record: Record) -> None:
        self.merge(record.pop(STATES, {}))

    def state_dict(self) -> dict[str, Any]:
        return {name: metric.cpu() for name, metric in self._merged.items()}

    def merge(self, state: Mapping[str, Any]) -> None:
        for name, metric in state.items():
            if name not in self._merged:
                self._merged[name] = metric
                continue
            try:
                self._merged[name].merge_state(metric)
            except RuntimeError:
                raise UsageError(
                    f"self.log({name!r}): the batches of a {type(metric).__name__} cannot be merged. Return the "
                    "`prediction` and `target` from validation_step, and name it in task.metrics."
                ) from None

    def compute(self) -> dict[str, Any]:
        return {name: metric.compute() for name, metric in self._merged.items()}


def logged_name(name: str) -> str:
    """`val_loss` and `val/loss` are both `loss`, since trainkit puts the split in front."""
    return re.sub(r"^(train(ing)?|val(id|idation)?|test)[_/]", "", name)


def _on_its_own(metric: Any) -> Any:
    """Its own exchange between the ranks would hang, as they have different numbers of batches."""
    held = tensors_in([vars(part) for part in metric.modules()])  # in training, they are part of the step's graph
    metric = copy.deepcopy(metric, {id(tensor): tensor.detach() for tensor in held if tensor.grad_fn})
    for part in metric.modules():
        part.distributed_available_fn, part.compute_with_cache = _never, False
    return metric


def _never() -> bool:
    return False
