"""Metrics that need every sample at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.foundations.arguments import IS_FUNCTION
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import scores_of
from trainkit.foundations.nested import fields_of, leaves
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.estimates import Estimate, Ranked


class Collection(Metric):
    """Keeps the values under some dotted keys, on the CPU, and gives them back in data-set order."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = list(keys)
        self.batches: list[dict[str, Any]] = []

    def update(self, record: Record) -> None:
        columns = {"index": record["index"]}
        for key in self.keys:
            value = record[key]
            columns |= dict(leaves(value, key)) if fields_of(value) is not None else {key: value}
        for key, column in columns.items():
            if (
                getattr(column, "ndim", 1) == 0
                or not hasattr(column, "__len__")
                or len(column) != len(columns["index"])
            ):
                raise UsageError(f"Cannot collect {key!r}: it does not have one entry for each sample.")
        self.batches.append({key: _keep(column) for key, column in columns.items()})

    def state_dict(self) -> list[dict[str, Any]]:
        return self.batches

    def merge(self, state: list[dict[str, Any]]) -> None:
        self.batches += state

    def columns(self) -> dict[str, Any]:
        """A tensor for each key, or a list where the samples are not tensors of one shape."""
        order = torch.cat([batch["index"] for batch in self.batches]).argsort(stable=True)
        joined: dict[str, Any] = {}
        for key in self.batches[0]:
            pieces = [batch[key] for batch in self.batches]
            if all(isinstance(piece, Tensor) and piece.shape[1:] == pieces[0].shape[1:] for piece in pieces):
                joined[key] = torch.cat(pieces)[order]
            else:
                rows = [row for piece in pieces for row in piece]
                joined[key] = [rows[position] for position in order.tolist()]
        return joined

    def compute(self) -> Mapping[str, Any]:
        return {}


class WholeSet(Collection):
    """Calls a function once, on values gathered from the whole split in data-set order.

    Args:
        function: Takes one argument for each key; returns a number, or numbers by name.
        keys: Dotted keys into the batch and its outputs, such as `meta.path`.
        name: What a single number is logged as. By default, the function's name.
    """

    def __init__(
        self,
        function: Annotated[Callable[..., Any], IS_FUNCTION],
        keys: Sequence[str] = ("prediction", "target"),
        name: str | None = None,
    ) -> None:
        super().__init__(keys)
        self.function, self.name = function, name or name_of(function)

    def compute(self) -> Mapping[str, Any]:
        columns = self.columns()

        def argument(key: str) -> Any:
            nested = {name.removeprefix(f"{key}."): columns[name] for name in columns if name.startswith(f"{key}.")}
            return columns.get(key, nested)

        result = self.function(*map(argument, self.keys))
        return result if isinstance(result, Mapping) else {self.name: result}


class WholeSetOfScores(WholeSet):
    """For a function of plain scores, which a model may have wrapped."""

    def update(self, record: Record) -> None:
        super().update(Record(record, prediction=scores_of(record["prediction"])))


class RocAuc(WholeSetOfScores):
    """Area under the ROC curve. With several classes or labels, the mean of each against the rest."""

    def __init__(self) -> None:
        super().__init__(lambda *columns: _mean_over_classes("roc_auc_score", *columns), name="roc_auc")


class AveragePrecision(WholeSetOfScores):
    """Average precision. With several classes or labels, the mean of each against the rest."""

    def __init__(self) -> None:
        super().__init__(
            lambda *columns: _mean_over_classes("average_precision_score", *columns), name="average_precision"
        )

    def estimates(self) -> dict[str, Estimate]:
        columns = self.columns()
        scores, truth = _by_class(columns["prediction"], columns["target"])
        if not np.isfinite(scores).all():
            return {}
        rows, labels = np.indices(scores.shape).reshape(2, -1)
        ranked = Ranked(
            samples=columns["index"].numpy(),
            is_share=True,
            answers_every_class=True,
            rows=rows,
            labels=labels,
            confidences=scores.ravel(),
            is_hit=truth.reshape(-1, 1),
            is_false=~truth.reshape(-1, 1),
            positives=truth,
            threshold=0.0 if columns["target"].numel() == columns["prediction"].numel() else 0.5,
        )
        return {self.name: ranked}


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _keep(column: Any) -> Any:
    if isinstance(column, Tensor):
        return (column.float() if column.dtype in (torch.bfloat16, torch.float16) else column).detach().cpu()
    return [_keep(row) if isinstance(row, Tensor) else row for row in column]


def _by_class(logits: Tensor, target: Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
    """Scores and truth, with a column for each class."""
    logits = logits.double().reshape(len(logits), -1)
    if target.numel() == logits.numel():
        scores, truth = logits.numpy(), target.reshape(logits.shape).numpy() > 0.5
    else:
        scores, truth = logits.softmax(1).numpy(), target.numpy().reshape(-1, 1) == np.arange(logits.shape[1])
        if logits.shape[1] == 2:
            scores, truth = scores[:, 1:], truth[:, 1:]
    return scores, truth


def _mean_over_classes(score: str, logits: Tensor, target: Tensor) -> float:
    """Those that are always or never present are left out."""
    from sklearn import metrics

    scores, truth = _by_class(logits, target)
    is_defined = truth.any(0) & ~truth.all(0)
    scores, truth = scores[:, is_defined], truth[:, is_defined]
    if not scores.size or not np.isfinite(scores).all():
        return math.nan
    return float(np.mean([getattr(metrics, score)(*column) for column in zip(truth.T, scores.T, strict=True)]))
