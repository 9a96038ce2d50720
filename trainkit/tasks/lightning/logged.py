"""What a module passes to `self.log`, and the torchmetrics objects among that."""

import copy
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
        self._given_names: dict[str, str] = {}
        self._set_aside: dict[int, tuple[Any, LoggedObjects]] = {}

    def __call__(self, name: str, value: Any, *_: Any, reduce_fx: Any = "mean", **_display: Any) -> None:
        if reduce_fx not in ("mean", torch.mean):
            raise UsageError(f"self.log({name!r}) is averaged over the samples. For another reduce_fx, write a Metric.")
        key = logged_name(name)
        if (earlier := self._given_names.setdefault(key, name)) != name:
            raise UsageError(f"self.log({earlier!r}) and self.log({name!r}) would both be logged as {key}. Keep one.")
        self._values[key] = value.reshape(()) if isinstance(value, Tensor) and value.numel() == 1 else value

    def __deepcopy__(self, _memo: Any) -> "Log":
        return self

    def all_of(self, values: Mapping[str, Any], *_: Any, **options: Any) -> None:
        for name, value in values.items():
            self(name, value, **options)

    def take(self, sets_aside: bool = False) -> tuple[dict[str, Any], dict[str, Any]]:
        """The numbers since the last call; and a copy of each torchmetrics object, which then starts afresh."""
        values, self._values, self._given_names = self._values, {}, {}
        objects: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, nn.Module)}
        copies = {name: _on_its_own(metric) for name, metric in objects.items()}
        for metric in {id(metric): metric for metric in objects.values()}.values():
            if sets_aside:
                _, so_far = self._set_aside.setdefault(id(metric), (metric, LoggedObjects()))
                so_far.merge({type(metric).__name__: _on_its_own(metric)})
            metric.reset()
        return {name: value for name, value in values.items() if name not in objects}, copies

    @contextmanager
    def with_the_whole_epoch(self) -> Iterator[None]:
        """Within the block, each object holds all that `take` has set aside from it."""
        for metric, so_far in self._set_aside.values():
            metric.merge_state(so_far.merged[type(metric).__name__])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The ``compute`` method")  # torchmetrics counts no merge as an update
            yield
        for metric, _ in self._set_aside.values():
            metric.reset()
        self._set_aside.clear()


class LoggedObjects(Metric):
    """Computes each logged torchmetrics object over the whole split."""

    def __init__(self) -> None:
        self.merged: dict[str, Any] = {}

    def update(self, record: Record) -> None:
        self.merge(record.pop(STATES, {}))

    def state_dict(self) -> dict[str, Any]:
        return {name: metric.cpu() for name, metric in self.merged.items()}

    def merge(self, state: Mapping[str, Any]) -> None:
        for name, metric in state.items():
            if name not in self.merged:
                self.merged[name] = metric
                continue
            try:
                self.merged[name].merge_state(metric)
            except RuntimeError:
                raise UsageError(
                    f"self.log({name!r}): the batches of a {type(metric).__name__} cannot be merged. Return the "
                    "`prediction` and `target` from validation_step, and name it in task.metrics."
                ) from None

    def compute(self) -> dict[str, Any]:
        return {name: metric.compute() for name, metric in self.merged.items()}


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
