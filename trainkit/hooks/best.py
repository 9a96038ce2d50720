import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.arguments import IS_FUNCTION
from trainkit.runs.monitor import TRAINING_LOSS, Monitor

Metrics = Mapping[str, float]
Comparison = Annotated[Callable[[Metrics, Metrics], bool], IS_FUNCTION]


class Best(Hook):
    """Writes weights/best.pt, and best_ema.pt, at each evaluation that improves on the monitored metric.

    Args:
        compare: A function to use instead of the monitored metric. `compare(metrics, best_metrics)` returns true for an
            improvement. For the EMA model, it gets that model's values under the `val/` names.
    """

    def __init__(self, compare: Comparison | None = None) -> None:
        self._compare = compare

    def before_train(self, trainer: Trainer) -> None:
        for name, best in list(trainer.progress.best.items()):
            monitor = trainer.monitor.on(name.replace("best", "val", 1))
            if (best["metric"], best["mode"]) != (monitor.metric, monitor.mode):
                terminal.say(f"The monitor has changed, so {name}.pt will be chosen afresh from here on.")
                trainer.progress.forget_best(name)

    def after_eval(self, trainer: Trainer) -> None:
        is_a_fallback = trainer.monitor.metric == TRAINING_LOSS != trainer.task.monitor
        if is_a_fallback and len(trainer.optimizers) > 1 and not trainer.settings.monitor_metric:
            return  # the sum of opposing losses says nothing, and the final weights are the better guess
        metrics = {key: value for key, value in trainer.metrics.items() if not key.startswith(("time/", "memory/"))}
        for split, model in trainer.learner.evaluated_models("val").items():
            name, monitor = split.replace("val", "best", 1), trainer.monitor.on(split)
            if self._improves(metrics, trainer.progress.best.get(name), monitor, split):
                trainer.save_weights(name, model)
                record = {
                    "metric": monitor.metric,
                    "mode": monitor.mode,
                    "value": metrics[monitor.metric],
                    "step": trainer.step,
                    "epoch": trainer.epoch,
                    "metrics": metrics,
                }
                trainer.progress.set_best(name, record)

    def _improves(self, metrics: Metrics, best: Mapping[str, Any] | None, monitor: Monitor, split: str) -> bool:
        if monitor.score(metrics) == -math.inf or best is None:
            return monitor.score(metrics) > -math.inf
        if self._compare is None:
            return monitor.score(metrics) > monitor.score(best["metrics"])
        return bool(self._compare(_as_val(metrics, split), _as_val(best["metrics"], split)))


def _as_val(metrics: Metrics, split: str) -> Metrics:
    own = {key.replace(split, "val", 1): value for key, value in metrics.items() if key.startswith(f"{split}/")}
    return {**metrics, **own}
