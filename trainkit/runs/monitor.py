"""The metric by which weights and runs are ranked."""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainkit.foundations.errors import UsageError

TRAINING_LOSS = "train/epoch_loss"
_LOWER = {"loss", "error", "mae", "mse", "rmse", "perplexity", "entropy", "nll"}
_HIGHER = {"accuracy", "acc", "top5", "f1", "iou", "miou", "auc", "auroc", "precision", "recall", "r2"}
_HIGHER |= {"map", "map50", "map75", "mar"}
_OF_ANSWERS = ("/exact_match", "/rouge_l", "/bleu")
_NAMES_OF_SCORES = _HIGHER | {"dice", "jaccard", "tversky", "giou", "ciou", "diou", "ssim", "psnr", "similarity"}


@dataclass(frozen=True)
class Monitor:
    metric: str
    mode: str

    @staticmethod
    def of(metric: str, mode: str | None = None) -> "Monitor":
        """Without a mode, the name must leave no doubt about it."""
        words = set(re.split(r"[/_]", metric.lower()))
        lower, higher = bool(words & _LOWER), bool(words & _HIGHER) or metric.endswith(_OF_ANSWERS)
        if mode is None and lower == higher:
            raise UsageError(
                f"Is a higher or a lower {metric} better? Set monitor.mode=max or monitor.mode=min, "
                "or give the task a monitor_mode."
            )
        return Monitor(metric, mode or ("min" if lower else "max"))

    @staticmethod
    def of_task(task: Any, metric: str | None, mode: str | None) -> "Monitor":
        """The config's `metric` and `mode` win over those of the task, which may be an instance or a class."""
        if task.monitor_mode not in (None, "min", "max"):
            raise UsageError(f"The task's monitor_mode must be 'min' or 'max', not {task.monitor_mode!r}.")
        metric = metric or task.monitor
        is_the_tasks = _on_split(metric, "val") == _on_split(task.monitor, "val")
        return Monitor.of(metric, mode or (task.monitor_mode if is_the_tasks else None))

    def on(self, split: str) -> "Monitor":
        """The same metric for another evaluated model: `val` is the live one, `val_ema` the average."""
        return Monitor(_on_split(self.metric, split), self.mode)

    def score(self, metrics: Mapping[str, Any]) -> float:
        """The value, signed so that higher is better. A missing or non-finite one loses to any other."""
        value = metrics.get(self.metric)
        if not isinstance(value, int | float) or not math.isfinite(value):
            return -math.inf
        return value if self.mode == "max" else -value


@functools.cache
def name_of_loss(name: str) -> str:
    """What a named loss is logged as. One that is called `dice` or `iou` would be taken for that score."""
    words = set(re.split(r"[/_]", name.lower()))
    return f"{name}_loss" if words & _NAMES_OF_SCORES and not words & _LOWER else name


def _on_split(metric: str, split: str) -> str:
    return re.sub(r"^val(_\w+)?/", f"{split}/", metric)
