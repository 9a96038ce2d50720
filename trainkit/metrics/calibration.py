"""Whether a classifier's confidence can be taken at its word."""

from typing import Any

import torch
from torch import Tensor

from trainkit.metrics.base import SummedMetric, widen
from trainkit.metrics.sections import Plot, Table

_PERCENTS = 100
_PERCENTS_IN_A_BIN = 10
_THRESHOLDS = (0, 50, 70, 90, 95, 99)


class Calibration(SummedMetric):
    """Accuracy against confidence, and the accuracy of the predictions above some thresholds."""

    def measure(self, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
        if target.ndim != 1:
            return {}
        confidence, predicted = prediction.float().softmax(1).max(1)
        percent = (confidence * _PERCENTS).floor().clamp(max=_PERCENTS - 1)
        is_in = percent[:, None] == torch.arange(_PERCENTS, device=percent.device)
        return {
            "samples": is_in.sum(0),
            "right": (is_in & (predicted == target)[:, None]).sum(0),
            "confidence": (is_in * widen(confidence.nan_to_num())[:, None]).sum(0),
        }

    def compute(self) -> dict[str, Any]:
        if not self.totals or not self.totals["samples"].sum():
            return {}
        return {"calibration": self._reliability(), "thresholds": self._above_thresholds()}

    def _reliability(self) -> Plot:
        samples, right, confidence = (
            self.totals[name].view(-1, _PERCENTS_IN_A_BIN).sum(1) for name in ("samples", "right", "confidence")
        )
        gap = float((right - confidence).abs().sum() / samples.sum())
        points = torch.stack([confidence, right], 1)[samples > 0] / samples[samples > 0, None]
        note = (
            f"Below the diagonal, the model is too sure. Over all samples, confidence is {100 * gap:.1f} points from "
            "accuracy (the expected calibration error). A dot may stand for only a few samples. This is the "
            "model's own confidence, which predict and exports correct by a temperature."
        )
        lines = {"each tenth of confidence": points.round(decimals=4).tolist()}
        return Plot("Confidence and accuracy", lines, "confidence", "accuracy", diagonal=True, note=note)

    def _above_thresholds(self) -> Table:
        samples, right = (
            [int(self.totals[name][percent:].sum()) for percent in _THRESHOLDS] for name in ("samples", "right")
        )
        columns: dict[str, list[Any]] = {
            "confidence from": [f"{percent}%" for percent in _THRESHOLDS],
            "samples": samples,
            "share kept": [count / samples[0] for count in samples],
            "accuracy": [hits / count if count else None for hits, count in zip(right, samples, strict=True)],
        }
        return Table("Accuracy of the confident predictions", columns)
