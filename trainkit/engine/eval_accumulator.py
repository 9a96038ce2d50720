"""What one model has scored on one rank's batches, and the evaluation that the ranks' shares add up to."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainkit.engine.results import read_numbers
from trainkit.foundations.errors import UsageError
from trainkit.metrics.base import Metric, widen
from trainkit.metrics.estimates import Estimate, Ratio
from trainkit.metrics.sections import Section
from trainkit.metrics.whole_set import Collection
from trainkit.runs.monitor import name_of_loss
from trainkit.tasks.base import is_scalar


@dataclass
class Evaluation:
    scalars: dict[str, float] = field(default_factory=dict)
    sections: dict[str, Section] = field(default_factory=dict)
    """Tables, matrices and galleries, for the report."""
    details: dict[str, Any] = field(default_factory=dict)
    """Any other results that are not single numbers."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The collected values of each sample."""
    metrics: Sequence[Metric] = ()
    batch_losses: Sequence[tuple[int, Mapping[str, tuple[float, float]]]] = ()
    """For each batch: its first sample, and the sum and the count of each named loss."""

    def estimates(self) -> dict[str, Estimate]:
        """Of the scalars that are made of samples."""
        return {name: estimate for metric in self.metrics for name, estimate in metric.estimates().items()}

    def loss_by_batch(self) -> Estimate:
        """For a task that gives no loss for each sample."""
        firsts, batches = zip(*sorted(self.batch_losses, key=lambda batch: batch[0]), strict=True)
        names = dict.fromkeys(name for batch in batches for name in batch)
        sums, counts = np.array([[batch.get(name, (0, 0)) for batch in batches] for name in names], float).T
        return Ratio(samples=np.array(firsts), parts=sums * np.count_nonzero(counts.sum(0)), wholes=counts)

    def plain(self, sample_name: Callable[[int], str]) -> dict[str, Any]:
        """The sections and details, for JSON. Empty if there are none."""
        sections = [{"id": name, **section.to_json()} for name, section in self.sections.items()]
        for figure in (figure for section in sections for figure in section.get("figures", ())):
            figure["name"] = "" if figure["index"] is None else sample_name(figure["index"])
        for section in sections:
            if (indices := section.pop("indices", None)) is not None:
                section["columns"]["sample"] = list(map(sample_name, indices))
        return {**self.details, "sections": sections} if sections or self.details else {}


class Means(dict[str, tuple[Any, Any]]):
    """A sum and a count for each name."""

    def add(self, name: str, mean: Any, count: Any) -> None:
        mean = widen(mean) if isinstance(mean, Tensor) else float(mean)
        if isinstance(count, Tensor):
            self.merge({name: (torch.where(count > 0, mean * widen(count), 0), widen(count))})
        elif count:
            self.merge({name: (mean * count, count)})

    def merge(self, other: Mapping[str, tuple[Any, Any]]) -> None:
        for name, (amount, count) in other.items():
            total, seen = self.get(name, (0, 0))
            self[name] = total + amount, seen + count

    def compute(self) -> dict[str, float]:
        return {name: float(total) / float(count) if count else math.nan for name, (total, count) in self.items()}


class EvalAccumulator:
    def __init__(self, metrics: Iterable[Metric], collect: Sequence[str]) -> None:
        self.statistics = Means()
        self._batch_losses: list[tuple[int, Any]] = []
        self.metrics = [copy.deepcopy(metric) for metric in metrics]
        self._collection = Collection(collect) if collect else None
        if self._collection:
            self.metrics.append(self._collection)

    def add_losses(self, first_sample: int, losses: Means) -> None:
        """Those of one batch."""
        self._batch_losses += [(first_sample, losses)] if losses else []

    def state_dict(self) -> tuple[Any, ...]:
        numbers = iter(read_numbers([one for _, own in self._batch_losses for pair in own.values() for one in pair]))
        batch_losses = [
            (first, {name: (next(numbers), next(numbers)) for name in own}) for first, own in self._batch_losses
        ]
        return batch_losses, dict(self.statistics), [metric.state_dict() for metric in self.metrics]

    def merge(self, state: tuple[Any, ...]) -> None:
        batch_losses, statistics, metric_states = state
        self._batch_losses += batch_losses
        self.statistics.merge(statistics)
        for metric, metric_state in zip(self.metrics, metric_states, strict=True):
            metric.merge(metric_state)

    def compute(self) -> Evaluation:
        result = Evaluation(self._loss_values() | self.statistics.compute())
        result.metrics, result.batch_losses = self.metrics, self._batch_losses
        for metric in self.metrics:
            for name, value in metric.compute().items():
                if isinstance(value, Section):
                    result.sections[name] = value
                elif not is_scalar(value):
                    result.details[name] = value.tolist() if hasattr(value, "tolist") else value
                elif result.scalars.setdefault(name, float(value)) != float(value) and not math.isnan(value):
                    raise UsageError(
                        f"Two different values are called {name!r}. Give task.metrics as a mapping of names."
                    )
        if self._collection:
            result.columns = self._collection.columns()
        return result

    def _loss_values(self) -> dict[str, float]:
        """The sum first, then each named loss. One that had no targets is left out of the sum."""
        losses = Means()
        for _, of_batch in sorted(self._batch_losses, key=lambda batch: batch[0]):
            losses.merge(of_batch)
        if not (means := losses.compute()):
            return {}
        total = sum(means[name] for name, (_, count) in losses.items() if count)
        return {"loss": total, **{name_of_loss(name): mean for name, mean in means.items() if name != "loss"}}
