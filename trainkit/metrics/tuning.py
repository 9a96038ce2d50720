"""What validation decides for a classifier's predictions: the temperature, and for several labels their thresholds."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.metrics.base import SummedMetric, sample_count, widen

TEMPERATURE = "tuned/temperature"
THRESHOLD = "tuned/threshold_{}"
LOG_TEMPERATURES = [0.3 * step for step in range(-7, 8)]
_CUTS = torch.linspace(-8, 8, 65)
"""The logits that are tried as thresholds."""
_POSITIVES_FOR_ITS_OWN = 10


class Tuning(SummedMetric):
    """The losses and counts of a grid of values are summed, so no prediction is kept."""

    def __init__(self, multi_label: bool) -> None:
        super().__init__()
        self.multi_label = multi_label

    def measure(self, prediction: Tensor, target: Tensor) -> Mapping[str, Tensor]:
        logits = prediction.float()
        if self.multi_label:
            return self._of_labels(logits, target > 0.5)
        if target.ndim != 1 or logits.shape[1] < 2:
            return {}
        rival = logits.scatter(1, target[:, None], -math.inf).argmax(1)
        columns = torch.stack([target, rival], 1)
        losses = [-widen((logits / math.exp(one)).log_softmax(1).gather(1, columns)).sum(0) for one in LOG_TEMPERATURES]
        return {"losses": torch.stack(losses), "answers": sample_count(target)}

    def compute(self) -> dict[str, float]:
        if not self.totals:
            return {}
        # As in Platt's method, one answer more counts as wrong, or a perfect score would drive confidence to 1.
        doubt = 1 / (self.totals["answers"].item() + 2)
        losses = ((1 - doubt) * self.totals["losses"][:, 0] + doubt * self.totals["losses"][:, 1]).tolist()
        temperature = round(math.exp(_lowest_point(losses)), 2) if all(map(math.isfinite, losses)) else 1.0
        return {TEMPERATURE: temperature} | (self._thresholds(temperature) if self.multi_label else {})

    def _of_labels(self, logits: Tensor, actual: Tensor) -> dict[str, Tensor]:
        margins = logits.where(actual, -logits)
        sides = torch.stack([-margins, margins])
        losses = [widen(F.softplus(sides / math.exp(one))).sum((1, 2)) for one in LOG_TEMPERATURES]
        given = logits[..., None] > torch.linspace(-8, 8, len(_CUTS), device=logits.device)
        counts = {"hits": (given & actual[..., None]).sum(0), "given": given.sum(0), "actual": actual.sum(0)}
        return {"losses": torch.stack(losses), "answers": sample_count(actual) * actual.shape[1], **counts}

    def _thresholds(self, temperature: float) -> dict[str, float]:
        """Those with the best F1. A rare label takes the one that is best for all together."""
        hits, given, actual = (self.totals[name].cpu().double() for name in ("hits", "given", "actual"))
        own = 2 * hits / (given + actual[:, None]).clamp_min(1)
        shared = 2 * hits.sum(0) / (given.sum(0) + actual.sum()).clamp_min(1)
        scores = own.where(actual[:, None] >= _POSITIVES_FOR_ITS_OWN, shared)
        cuts = _CUTS[(scores - 1e-9 * _CUTS.abs()).argmax(1)]  # of equal ones, the nearest to one half
        return {THRESHOLD.format(n): value for n, value in enumerate((cuts.double() / temperature).sigmoid().tolist())}


def _lowest_point(losses: list[float]) -> float:
    """Of the parabola through the lowest loss and its neighbours."""
    best = min(range(len(losses)), key=lambda place: (losses[place], abs(LOG_TEMPERATURES[place])))
    if best in (0, len(losses) - 1):
        return LOG_TEMPERATURES[best]
    before, here, after = losses[best - 1 : best + 2]
    shift = (before - after) / (2 * (before - 2 * here + after) or math.inf)
    return LOG_TEMPERATURES[best] + shift * (LOG_TEMPERATURES[1] - LOG_TEMPERATURES[0])
