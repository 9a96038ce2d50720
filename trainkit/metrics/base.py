from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.model_calls import scores_of
from trainkit.foundations.nested import fields_of, leaves, tensors_in
from trainkit.metrics.estimates import Estimate


class Record(dict[str, Any]):
    """An evaluation batch and its outputs. Nested values are found by dotted key, as `meta.path`.

    The items of a tuple batch are called `input`, `target` and `meta`. Any other batch that is no dict is the `input`.
    """

    @classmethod
    def of(cls, batch: Any, outputs: Mapping[str, Any]) -> "Record":
        if isinstance(batch, list | tuple):
            names = ["input", "target", "meta", *map(str, range(3, len(batch)))]
            batch = dict(zip(names, batch, strict=False))
        elif not isinstance(batch, Mapping):
            batch = {"input": batch, **(fields_of(batch) or {})}
        return cls({**batch, **outputs})

    def __missing__(self, key: str) -> Any:
        value: Any = self
        for name in key.split("."):
            if name in (fields := fields_of(value) or {}):
                value = fields[name]
            elif isinstance(value, list | tuple) and name.isdigit() and int(name) < len(value):
                value = value[int(name)]
            else:
                present = listing((name for name, _ in leaves(self)), most=30)
                raise UsageError(f"There is no {key!r} in the batch or its outputs. Present: {present}.")
        return value


class Metric(ABC):
    """A metric over a whole split. The engine merges the ranks' states, so it needs no collective.

    Every evaluation works on its own deep copy, so there is nothing to reset.
    """

    @abstractmethod
    def update(self, record: Record) -> None:
        """Take in one batch. The built-in tasks provide `prediction` and `target`."""

    @abstractmethod
    def state_dict(self) -> Any:
        """What this rank has seen, as tensors and plain values. It may have seen nothing."""

    @abstractmethod
    def merge(self, state: Any) -> None:
        """Add one rank's state, whose tensors are on the CPU."""

    @abstractmethod
    def compute(self) -> Mapping[str, Any]:
        """Values by name. Numbers are logged, and a section, such as a `Table`, goes into the report."""

    def follow(self, output: Any) -> None:  # noqa: B027
        """Before data other than validation's: the `Output` that `predict` uses, with what validation has tuned."""

    def estimates(self) -> Mapping[str, Estimate]:
        """For those of its numbers that can have a confidence interval. It is called only for a final score."""
        return {}

    def sample_results(self) -> Mapping[int, Mapping[str, Any]]:
        """By a sample's index, what only the whole split can tell of it. `eval --save` adds that to its row."""
        return {}


class ModelMetric(Metric):
    """Runs the model again once the whole split is known, as to answer each distinct prompt.

    The ranks share out the jobs, so the results depend neither on their number nor on the evaluation's batches.
    """

    @abstractmethod
    def jobs(self) -> Sequence[Any]:
        """Called on every rank, once the states are merged."""

    @abstractmethod
    def work(self, model: Any, job: Any, device: torch.device) -> Any:
        """Returns plain values."""

    @abstractmethod
    def finish(self, results: Sequence[Any]) -> None:
        """Takes the result of each job, before `compute`."""


class SampleTerms(Metric):
    """Keeps a few numbers of each sample. They stay on the device until the end, so that nothing waits for it."""

    def __init__(self) -> None:
        self.batches: list[Mapping[str, Tensor]] = []

    @abstractmethod
    def terms(self, record: Record) -> Mapping[str, Tensor]:
        """Each with a row for each sample."""

    def update(self, record: Record) -> None:
        self.batches.append({"index": record["index"], **self.terms(record)})

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.cat([batch[name] for batch in self.batches]) for name in next(iter(self.batches), ())}

    def merge(self, state: Mapping[str, Tensor]) -> None:
        self.batches += [state] if state else []

    def compute(self) -> Mapping[str, Any]:
        return {}

    def columns(self) -> dict[str, NDArray[Any]]:
        """In data-set order, and with the samples' `index`."""
        columns = {name: widen(column.cpu()).numpy() for name, column in self.state_dict().items()}
        order = columns["index"].argsort(kind="stable")
        return {name: column[order] for name, column in columns.items()}


class SummedMetric(Metric):
    """A metric that is a function of sums over the samples."""

    totals: dict[str, Tensor]

    def __init__(self) -> None:
        self.totals = {}

    @abstractmethod
    def measure(self, prediction: Any, target: Any) -> Mapping[str, Tensor]:
        """The sums for one batch."""

    def update(self, record: Record) -> None:
        self.merge(self.measure(scores_of(record["prediction"]), record["target"]))

    def state_dict(self) -> dict[str, Tensor]:
        return self.totals

    def merge(self, state: Mapping[str, Tensor]) -> None:
        for name, amount in state.items():
            self.totals[name] = self.totals.get(name, 0) + widen(amount)


def widen(tensor: Tensor) -> Tensor:
    """Sum floats in double precision, so that the order of the batches hardly matters, and counts in 64 bits."""
    if not tensor.is_floating_point():
        return tensor if tensor.is_complex() else tensor.long()
    return tensor.to(torch.float32 if tensor.is_mps else torch.float64)


def sample_count(values: Any) -> Tensor:
    first = tensors_in(values)[0]
    return torch.full((), len(first), device=first.device)
