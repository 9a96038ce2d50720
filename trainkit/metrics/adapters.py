"""Registered names, plain functions and torchmetrics objects, as metrics."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import torch
from torch import Tensor

from trainkit.foundations import registry
from trainkit.foundations.arguments import IS_FUNCTION, signature_of
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import concatenated, to_cpu
from trainkit.metrics.base import Metric, Record, SummedMetric, sample_count, widen
from trainkit.metrics.estimates import Estimate
from trainkit.metrics.whole_set import WholeSetOfScores, name_of

Metrics = Sequence[Any] | Mapping[str, Any]


def as_metrics(metrics: Metrics, classes: Sequence[str] | None) -> list[Metric]:
    """A mapping's keys replace the metrics' own names."""
    if isinstance(metrics, Mapping):
        return [_Renamed(_as_metric(item, classes), name) for name, item in metrics.items() if item is not None]
    return [_as_metric(item, classes) for item in metrics]


def _as_metric(item: Any, classes: Sequence[str] | None) -> Metric:
    if isinstance(item, str):
        # Import paths belong in a `_target_`, where the check of a stored config can see them.
        if "." in item:
            raise UsageError(f"task.metrics: write an import path as {{_target_: {item}}}.")
        name, item = item, registry.resolve("metric", item, "task.metrics")
        if isinstance(item, type):
            needs_classes = "classes" in signature_of(item).parameters
            if needs_classes and not classes:
                raise UsageError(f"task.metrics: {name} needs the data's classes. Set data.num_classes.")
            item = item(classes=classes) if needs_classes else item()
    if isinstance(item, Metric):
        return item
    if any(base.__module__ == "torchmetrics.metric" for base in type(item).__mro__):
        return _from_torchmetrics(item)
    if callable(item) and not isinstance(item, type):
        return _OfTheWholeSplit(item)
    raise UsageError(f"task.metrics: {item!r} is not a metric's name, a metric or a function.")


class _OfTheWholeSplit(Metric):
    """Calls `function(prediction, target)` once, as if the split were one batch."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.batches: list[tuple[int, int, Any]] = []

    def update(self, record: Record) -> None:
        pair = to_cpu((record["prediction"], record["target"]))
        self.batches.append((int(record["index"][0]), len(record["index"]), pair))

    def state_dict(self) -> Any:
        return self.batches

    def merge(self, state: Any) -> None:
        self.batches += state

    def compute(self) -> dict[str, float]:
        _, sizes, pairs = zip(*sorted(self.batches, key=lambda batch: batch[0]), strict=True)
        try:
            prediction, target = concatenated(pairs, sizes)
        except ValueError as error:
            raise UsageError(
                f"task.metrics: {name_of(self.function)} gets the whole split at once, but {error}. If it is a mean "
                "over samples, write {_target_: sample_mean, function: {_target_: …}}. Otherwise use whole_set."
            ) from None
        return {name: float(mean) for name, mean in _means(self.function, prediction, target).items()}


def _means(function: Callable[..., Any], prediction: Any, target: Any) -> dict[str, Tensor]:
    result = function(prediction, target)
    named = result if isinstance(result, Mapping) else {name_of(function): result}
    return {name: widen(torch.as_tensor(value) * 1.0).mean() for name, value in named.items()}


class SampleMean(SummedMetric):
    """The mean of a function over the samples, a batch at a time. It is wrong for a score such as RMSE or F1.

    Args:
        function: Takes `(prediction, target)`, and returns a batch's mean, or a value for each sample.
    """

    def __init__(self, function: Annotated[Callable[..., Any], IS_FUNCTION]) -> None:
        super().__init__()
        self.function = function

    def update(self, record: Record) -> None:
        self.merge(self.measure(record["prediction"], record["target"]))  # it may want more than the scores

    def measure(self, prediction: Any, target: Any) -> dict[str, Tensor]:
        samples, means = sample_count(target), _means(self.function, prediction, target)
        return {"": samples, **{name: mean * samples for name, mean in means.items()}}

    def compute(self) -> dict[str, float]:
        return {name: total.item() / self.totals[""].item() for name, total in self.totals.items() if name}


class _Renamed(Metric):
    def __init__(self, metric: Metric, name: str) -> None:
        self.metric, self.name = metric, name

    def update(self, record: Record) -> None:
        self.metric.update(record)

    def state_dict(self) -> Any:
        return self.metric.state_dict()

    def merge(self, state: Any) -> None:
        self.metric.merge(state)

    def compute(self) -> Mapping[str, Any]:
        (_, first), *others = self.metric.compute().items()
        return {self.name: first, **dict(others)}

    def estimates(self) -> Mapping[str, Estimate]:
        if not (estimates := self.metric.estimates()):
            return {}
        first = next(iter(self.metric.compute()))
        return {self.name if name == first else name: estimate for name, estimate in estimates.items()}

    def sample_results(self) -> Mapping[int, Mapping[str, Any]]:
        return self.metric.sample_results()


def _from_torchmetrics(metric: Any) -> Metric:
    """Its own synchronisation is left off: it hangs when a rank has no batch."""
    metric = copy.deepcopy(metric)
    metric.reset()
    for part in metric.modules():
        part.sync_on_compute = part._to_sync = False
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(metric).__name__).lower()
    reductions = [getattr(reduction, "__name__", "") for reduction in metric._reductions.values()]
    if reductions and set(reductions) == {"dim_zero_sum"}:
        return _SummedTorchMetric(metric, name)

    def compute_at_once(prediction: Any, target: Any) -> Any:
        fresh = copy.deepcopy(metric)
        fresh.update(prediction, target)
        return fresh.compute()

    return WholeSetOfScores(compute_at_once, name=name)


class _SummedTorchMetric(SummedMetric):
    def __init__(self, metric: Any, name: str) -> None:
        super().__init__()
        self.metric, self.name = metric, name

    def measure(self, prediction: Any, target: Any) -> Mapping[str, Tensor]:
        self.metric.to(sample_count(target).device).reset()
        self.metric.update(prediction, target)
        return self.metric.metric_state

    def compute(self) -> Mapping[str, Any]:
        for name, total in self.totals.items():
            setattr(self.metric, name, total)
        self.metric._update_count = 1
        result = self.metric.compute()
        return result if isinstance(result, Mapping) else {self.name: result}
