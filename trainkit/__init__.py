"""Train PyTorch models from YAML, on one process or many, with exact resume."""

from typing import TYPE_CHECKING

from trainkit._version import __version__
from trainkit.foundations.lazy import lazy_exports

if TYPE_CHECKING:
    from trainkit.data.bundle import Data
    from trainkit.data.inputs.base import Example, Input, Item, Prepared
    from trainkit.engine.hook import Hook
    from trainkit.engine.trainer import Trainer
    from trainkit.foundations.errors import Interrupted, TrainingError, UsageError
    from trainkit.foundations.registry import register
    from trainkit.metrics.base import Metric
    from trainkit.outputs.base import Output
    from trainkit.tasks.base import Task, Update
    from trainkit.tasks.frozen import Frozen
    from trainkit.workflows.api import train
    from trainkit.workflows.predictor import load

__all__ = [
    "Data",
    "Example",
    "Frozen",
    "Hook",
    "Input",
    "Interrupted",
    "Item",
    "Metric",
    "Output",
    "Prepared",
    "Task",
    "Trainer",
    "TrainingError",
    "Update",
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
            "data.inputs.base": ["Example", "Input", "Item", "Prepared"],
            "engine.hook": ["Hook"],
            "engine.trainer": ["Trainer"],
            "foundations.errors": ["Interrupted", "TrainingError", "UsageError"],
            "foundations.registry": ["register"],
            "metrics.base": ["Metric"],
            "outputs.base": ["Output"],
            "tasks.base": ["Task", "Update"],
            "tasks.frozen": ["Frozen"],
            "workflows.api": ["train"],
            "workflows.predictor": ["load"],
        },
    )
