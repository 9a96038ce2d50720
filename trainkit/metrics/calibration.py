"""Whether a classifier's confidence can be taken at its word."""

import math
from typing import Any

import torch
from torch import Tensor

from trainkit.foundations.model_calls import scores_of
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.sections import Plot, Table
from trainkit.metrics.tuning import LOG_TEMPERATURES, TEMPERATURE, Tuning

_BINS = 10
_THRESHOLDS = (0, 50, 70, 90, 95, 99)


class Calibration(Metric):
    """The temperature, and how accuracy follows the confidence that `predict` gives with it.

    The temperature is known only at the end. So each sample keeps the log-odds of its answer at each temperature
    of a grid, which takes the same memory for any number of classes.
    """

    def __init__(self) -> None:
        self.tuning = Tuning(multi_label=False)
        self.log_odds: list[Tensor] = []
        self.is_right: list[Tensor] = []
        self._temperature: float | None = None

    def follow(self, output: Any) -> None:
        self._temperature = getattr(output, "temperature", None)

    def update(self, record: Record) -> None:
        self.tuning.update(record)
        logits, target = scores_of(record["prediction"]).float(), record["target"]
        if target.ndim == 1 and logits.shape[1] > 1:
            best, predicted = logits.max(1, keepdim=True)
            others = (logits - best).scatter(1, predicted, -math.inf)
            self.log_odds.append(torch.stack([-(others / math.exp(one)).logsumexp(1) for one in LOG_TEMPERATURES], 1))
            self.is_right.append(predicted[:, 0] == target)

    def state_dict(self) -> dict[str, Any]:
        kept = {"log_odds": self.log_odds, "is_right": self.is_right}
        return {"tuning": self.tuning.state_dict()} | {name: one and [torch.cat(one)] for name, one in kept.items()}

    def merge(self, state: dict[str, Any]) -> None:
        self.tuning.merge(state["tuning"])
        self.log_odds += state["log_odds"]
        self.is_right += state["is_right"]

    def compute(self) -> dict[str, Any]:
        if not self.is_right:
            return {}
        tuned = self.tuning.compute()
        temperature = self._temperature or tuned[TEMPERATURE]
        confidence = _at_temperature(torch.cat(self.log_odds).cpu().double(), temperature).sigmoid().nan_to_num()
        is_right = torch.cat(self.is_right).cpu().double()
        return {"calibration": _reliability(confidence, is_right), "thresholds": _kept(confidence, is_right), **tuned}


def _at_temperature(log_odds: Tensor, temperature: float) -> Tensor:
    """Lagrange interpolation through the four nearest temperatures of the grid."""
    wanted, grid = math.log(temperature), LOG_TEMPERATURES
    near = sorted(range(len(grid)), key=lambda place: abs(grid[place] - wanted))[:4]
    weights = [math.prod((wanted - grid[m]) / (grid[n] - grid[m]) for m in near if m != n) for n in near]
    return log_odds[:, near].clamp(max=1e6) @ log_odds.new_tensor(weights)


def _reliability(confidence: Tensor, is_right: Tensor) -> Plot:
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    samples, right, summed = (bins.bincount(weights, _BINS) for weights in (None, is_right, confidence))
    gap = float((right - summed).abs().sum() / samples.sum())
    points = torch.stack([summed, right], 1)[samples > 0] / samples[samples > 0, None]
    note = (
        f"Below the diagonal, the model is too sure. Over all samples, confidence is {100 * gap:.1f} points from "
        "accuracy (the expected calibration error). A dot may stand for only a few samples. The confidences are "
        "calibrated, as those of predict are."
    )
    lines = {"each tenth of confidence": points.round(decimals=4).tolist()}
    return Plot("Confidence and accuracy", lines, "confidence", "accuracy", diagonal=True, note=note)


def _kept(confidence: Tensor, is_right: Tensor) -> Table:
    kept = [is_right[confidence >= percent / 100] for percent in _THRESHOLDS]
    columns: dict[str, list[Any]] = {
        "confidence from": [f"{percent}%" for percent in _THRESHOLDS],
        "samples": list(map(len, kept)),
        "share kept": [len(one) / len(is_right) for one in kept],
        "accuracy": [float(one.mean()) if len(one) else None for one in kept],
    }
    return Table("Accuracy of the confident predictions", columns)
