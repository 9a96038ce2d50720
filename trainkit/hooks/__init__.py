"""The built-in hooks. They give the same results in any order."""

from typing import TYPE_CHECKING

from trainkit.foundations.lazy import lazy_exports

if TYPE_CHECKING:
    from trainkit.hooks.best import Best
    from trainkit.hooks.console import Console
    from trainkit.hooks.early_stop import EarlyStop
    from trainkit.hooks.ema import EMA
    from trainkit.hooks.norms import Norms
    from trainkit.hooks.precise_bn import PreciseBN
    from trainkit.hooks.profiler import Profiler
    from trainkit.hooks.tensorboard import TensorBoard
    from trainkit.hooks.trackers.hooks import MLflow, WandB
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "best": ["Best"],
            "console": ["Console"],
            "early_stop": ["EarlyStop"],
            "ema": ["EMA"],
            "norms": ["Norms"],
            "precise_bn": ["PreciseBN"],
            "profiler": ["Profiler"],
            "tensorboard": ["TensorBoard"],
            "trackers.hooks": ["MLflow", "WandB"],
        },
    )

__all__ = ["EMA", "Best", "Console", "EarlyStop", "MLflow", "Norms", "PreciseBN", "Profiler", "TensorBoard", "WandB"]
