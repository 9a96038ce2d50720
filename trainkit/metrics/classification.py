"""Metrics of class scores (N×C×...) or labels (N×...) against labels. Negative targets are ignored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.foundations.model_calls import scores_of
from trainkit.foundations.nested import to_device
from trainkit.metrics.base import Record, SampleTerms, SummedMetric
from trainkit.metrics.estimates import Baseline, Estimate, Ratio
from trainkit.metrics.sections import Matrix, Table

MAJORITY = "the majority class"


class Accuracy(SampleTerms):
    """The share of samples whose label is among the `top_k` highest-scoring classes.

    Args:
        top_k: How many classes count as a hit. Logged as `accuracy` for 1, otherwise as `top5` and so on.
    """

    def __init__(self, top_k: PositiveInt = 1, class_counts: Sequence[int] | None = None) -> None:
        super().__init__()
        self.top_k = top_k
        self._name = "accuracy" if top_k == 1 else f"top{top_k}"
        self._majority = int(np.argmax(class_counts)) if class_counts and top_k == 1 else None

    def terms(self, record: Record) -> dict[str, Tensor]:
        scores = scores_of(record["prediction"])
        prediction, target = _labels(scores, record["target"])
        if self.top_k == 1:
            hits = prediction == target
        else:
            hits = scores.topk(min(self.top_k, scores.shape[1]), dim=1).indices == target[:, None]
        flags = {"hits": hits, "targets": target >= 0}
        flags |= {} if self._majority is None else {"majority": target == self._majority}
        return {name: one.reshape(len(one), -1).sum(1) for name, one in flags.items()}

    def compute(self) -> dict[str, float]:
        totals = self.state_dict()
        return {self._name: _ratio(totals["hits"].sum(), totals["targets"].sum()).item()}

    def estimates(self) -> dict[str, Estimate]:
        if len({len(column) for column in self.state_dict().values()}) > 1:  # the task has flattened its samples
            return {}
        terms = self.columns()
        ratio = Ratio(samples=terms["index"], parts=terms["hits"], wholes=terms["targets"], is_share=True)
        if self._majority is not None:
            ratio.baseline = Baseline(MAJORITY, float(terms["majority"].sum() / max(terms["targets"].sum(), 1)))
        return {self._name: ratio}


class _ByClass(SummedMetric):
    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = list(classes)

    def update(self, record: Record) -> None:
        for prediction, target in _each_size(scores_of(record["prediction"]), record["target"]):
            self.merge(self.measure(*_labels(prediction, target)))

    def measure(self, prediction: Tensor, target: Tensor) -> Mapping[str, Tensor]:
        return _counts(prediction, target, len(self.classes))

    def scores(self) -> dict[str, Tensor]:
        """NaN where a class was neither present nor predicted."""
        hits, predicted, actual = (self.totals[name] for name in ("hits", "predicted", "actual"))
        return {
            "precision": _ratio(hits, predicted),
            "recall": _ratio(hits, actual),
            "f1": _ratio(2 * hits, predicted + actual),
            "iou": _ratio(hits, predicted + actual - hits),
            "count": actual,
        }

    def per_class(self, *columns: str, score: str) -> dict[str, Any]:
        """As plain columns, and as a section for the report."""
        scores = self.scores()
        table = {"class": self.classes, **{name: scores[name].tolist() for name in (*columns, "count")}}
        return {"per_class": table, "per-class": Table("Per-class scores", table, score)}


class F1(_ByClass):
    """Macro F1: the mean over the classes that occur or are predicted. Also gives the per-class table."""

    def compute(self) -> dict[str, Any]:
        return {
            "f1": self.scores()["f1"].nanmean().item(),
            **self.per_class("precision", "recall", "f1", score="f1"),
        }


class MultiLabel(F1):
    """For one logit per label: macro F1, and the share of samples with every label right as `accuracy`.

    Args:
        threshold: The probability above which a label is predicted. By default, one half in validation, and
            elsewhere the tuned ones that `predict` uses.
    """

    def __init__(self, classes: Sequence[str], threshold: BelowOne | None = None) -> None:
        super().__init__(classes)
        self._is_given = threshold is not None
        self._least_logits = torch.tensor(0.5 if threshold is None else threshold).logit()

    def follow(self, output: Any) -> None:
        if not self._is_given and list(getattr(output, "thresholds", ())) == self.classes:
            self._least_logits = torch.tensor(list(output.thresholds.values())).logit() * output.temperature

    def update(self, record: Record) -> None:
        logits = scores_of(record["prediction"]).float()
        predicted, actual = logits > to_device(self._least_logits, logits.device), record["target"] > 0.5
        exact = (predicted == actual).all(1)
        by_label = {"hits": predicted & actual, "predicted": predicted, "actual": actual}
        self.merge({name: flags.sum(0) for name, flags in by_label.items()})
        self.merge({"exact": exact.sum(), "samples": torch.ones_like(exact).sum()})

    def compute(self) -> dict[str, Any]:
        return {"accuracy": _ratio(self.totals["exact"], self.totals["samples"]).item(), **super().compute()}


class Confusion(_ByClass):
    """The confusion matrix, kept as [actual, predicted, count] for each cell that is not empty."""

    def measure(self, prediction: Tensor, target: Tensor) -> Mapping[str, Tensor]:
        size = len(self.classes)
        return {"cells": _histogram(target * size + prediction, target >= 0, size * size)}

    def matrix(self) -> Tensor:
        return self.totals["cells"].view(len(self.classes), -1)

    def compute(self) -> dict[str, Any]:
        filled = self.matrix().nonzero()
        cells = torch.cat([filled, self.matrix()[tuple(filled.T)][:, None]], dim=1).tolist()
        return {"confusion": Matrix("Confusion matrix", self.classes, cells)}


class IoU(Confusion):
    """Pixel accuracy, mean IoU and each class's IoU, from one confusion matrix over the whole split."""

    def compute(self) -> dict[str, Any]:
        matrix = self.matrix()
        self.totals |= {"hits": matrix.diagonal(), "predicted": matrix.sum(0), "actual": matrix.sum(1)}
        iou = self.scores()["iou"]
        return {
            "miou": iou.nanmean().item(),
            "pixel_accuracy": _ratio(matrix.trace(), matrix.sum()).item(),
            **{f"iou/{name}": value for name, value in zip(self.classes, iou.tolist(), strict=True)},
            **self.per_class("iou", "precision", "recall", score="iou"),
            **super().compute(),
        }


class SampleIoU(SampleTerms):
    """Gives mean IoU its interval. `prediction` and `target` are lists of label maps."""

    def __init__(self, classes: Sequence[str], class_counts: Sequence[int] | None) -> None:
        super().__init__()
        self._class_count = len(classes)
        self._majority = int(np.argmax(class_counts)) if class_counts else None

    def terms(self, record: Record) -> dict[str, Tensor]:
        pairs = _each_size(record["prediction"], record["target"])
        counts = [_counts(*_labels(*pair), self._class_count) for pair in pairs]
        return {name: torch.stack([one[name] for one in counts]) for name in counts[0]}

    def estimates(self) -> dict[str, Estimate]:
        terms = self.columns()
        unions, actual = terms["predicted"] + terms["actual"] - terms["hits"], terms["actual"].sum(0)
        ratio = Ratio(samples=terms["index"], parts=terms["hits"], wholes=unions, is_share=True)
        if self._majority is not None and actual.any():
            ratio.baseline = Baseline(MAJORITY, float(actual[self._majority] / actual.sum() / np.count_nonzero(actual)))
        return {"miou": ratio}


def _each_size(prediction: Any, target: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """Images of different sizes come as lists."""
    yield from (zip(prediction, target, strict=True) if isinstance(prediction, list) else [(prediction, target)])


def _labels(prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    if not prediction.is_floating_point():
        return prediction.long(), target.long()
    if prediction.numel() == len(prediction):  # one logit for two classes
        return (prediction.flatten() > 0).long(), target.flatten().round().long()
    return prediction.argmax(1), target.argmax(1) if target.shape == prediction.shape else target.long()


def _counts(prediction: Tensor, target: Tensor, size: int) -> dict[str, Tensor]:
    counted = target >= 0
    return {
        "hits": _histogram(target, counted & (prediction == target), size),
        "predicted": _histogram(prediction, counted, size),
        "actual": _histogram(target, counted, size),
    }


def _histogram(values: Tensor, counted: Tensor, size: int) -> Tensor:
    """Unlike `bincount`, this never makes the host wait for the device."""
    bins = torch.zeros(size, dtype=torch.int64, device=values.device)
    return bins.scatter_add_(0, (values * counted).flatten(), counted.flatten().long())


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return part.cpu().double() / whole.cpu().double()
