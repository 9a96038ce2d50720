"""Train PyTorch models from YAML, on one process or many, with exact resume."""

from typing import TYPE_CHECKING

from trainkit._version import __version__
from trainkit.foundations.lazy import lazy_exports

if TYPE_CHECKING:
    from trainkit.data.bundle import Data
    from trainkit.engine.hook import Hook
    from trainkit.engine.trainer import Trainer
    from trainkit.foundations.errors import Interrupted, TrainingError, UsageError
    from trainkit.foundations.registry import register
    from trainkit.metrics.base import Metric
    from trainkit.tasks.base import Task
    from trainkit.workflows.api import train
    from trainkit.workflows.predictor import load

__all__ = [
    "Data",
    "Hook",
    "Interrupted",
    "Metric",
    "Task",
    "Trainer",
    "TrainingError",
    "UsageError",
    "__version__",
    "load",
    "register",
    "train",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "data.bundle": ["Data"],
            "engine.hook": ["Hook"],
            "engine.trainer": ["Trainer"],
            "foundations.errors": ["Interrupted", "TrainingError", "UsageError"],
            "foundations.registry": ["register"],
            "metrics.base": ["Metric"],
            "tasks.base": ["Task"],
            "workflows.api": ["train"],
            "workflows.predictor": ["load"],
        },
    )
