"""What one model has scored on one rank's batches, and the evaluation that the ranks' tallies add up to."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from trainkit.foundations.errors import UsageError
from trainkit.metrics.base import Metric, widen
from trainkit.metrics.sections import Section
from trainkit.metrics.whole_set import Collection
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
        self.losses = Means()
        self.statistics = Means()
        self.metrics = [copy.deepcopy(metric) for metric in metrics]
        self._collection = Collection(collect) if collect else None
        if self._collection:
            self.metrics.append(self._collection)

    def state_dict(self) -> tuple[Any, ...]:
        return dict(self.losses), dict(self.statistics), [metric.state_dict() for metric in self.metrics]

    def merge(self, state: tuple[Any, ...]) -> None:
        losses, statistics, metric_states = state
        self.losses.merge(losses)
        self.statistics.merge(statistics)
        for metric, metric_state in zip(self.metrics, metric_states, strict=True):
            metric.merge(metric_state)

    def compute(self) -> Evaluation:
        result = Evaluation(self._loss_values() | self.statistics.compute())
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
        means = self.losses.compute()
        if not means:
            return {}
        total = sum(means[name] for name, (_, count) in self.losses.items() if count)
        return {"loss": total, **{name: mean for name, mean in means.items() if name != "loss"}}
