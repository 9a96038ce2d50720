"""The metric by which weights and runs are ranked."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainkit.foundations.errors import UsageError

TRAINING_LOSS = "train/epoch_loss"
_LOWER = {"loss", "error", "mae", "mse", "rmse", "perplexity", "entropy", "nll"}
_HIGHER = {"accuracy", "acc", "top5", "f1", "iou", "miou", "auc", "auroc", "precision", "recall", "r2"}


@dataclass(frozen=True)
class Monitor:
    metric: str
    mode: str

    @staticmethod
    def of(metric: str, mode: str | None = None) -> "Monitor":
        """Without a mode, the name must leave no doubt about it."""
        words = set(re.split(r"[/_]", metric.lower()))
        lower, higher = bool(words & _LOWER), bool(words & _HIGHER)
        if mode is None and lower == higher:
            raise UsageError(f"Is a higher or a lower {metric} better? Set monitor.mode=max or monitor.mode=min.")
        return Monitor(metric, mode or ("min" if lower else "max"))

    def on(self, split: str) -> "Monitor":
        """The same metric for another evaluated model: `val` is the live one, `val_ema` the average."""
        return Monitor(re.sub(r"^val(_\w+)?/", f"{split}/", self.metric), self.mode)

    def score(self, metrics: Mapping[str, Any]) -> float:
        """The value, signed so that higher is better. A missing or non-finite one loses to any other."""
        value = metrics.get(self.metric)
        if not isinstance(value, int | float) or not math.isfinite(value):
            return -math.inf
        return value if self.mode == "max" else -value
