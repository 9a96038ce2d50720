from collections.abc import Mapping, Sequence
from typing import Any

from trainkit.foundations.errors import UsageError
from trainkit.metrics.adapters import Metrics, as_metrics
from trainkit.metrics.base import Metric
from trainkit.tasks.base import Count, StepOutput, Task, split_output


class ModuleTask(Task):
    """The model brings its own `training_step(batch)` and `validation_step(batch)`.

    Each returns a loss, a (loss, scalars) pair, or a dict with `loss`; in validation the loss is
    optional. The model may also define `count_targets(batch)`, as a task does.

    Args:
        metrics: Metrics over the `prediction` and `target` that `validation_step` returns.
    """

    calls_forward = False

    def __init__(self, metrics: Metrics = (), classes: Sequence[str] | None = None) -> None:
        super().__init__()
        self._metrics = as_metrics(metrics, classes)

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        return _call(model, "training_step", batch, needs_loss=True)

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        name = "validation_step" if hasattr(model, "validation_step") else "training_step"
        return _call(model, name, batch, needs_loss=False)

    def count_targets(self, model: Any, batch: Any) -> Count | Mapping[str, Count] | None:
        return model.count_targets(batch) if hasattr(model, "count_targets") else None

    def may_count_targets(self, model: Any) -> bool:
        return hasattr(model, "count_targets") or type(self).count_targets is not ModuleTask.count_targets

    def metrics(self) -> list[Metric]:
        return self._metrics


def _call(model: Any, method: str, batch: Any, needs_loss: bool) -> StepOutput:
    origin = f"{type(model).__name__}.{method}"
    if not hasattr(model, method):
        raise UsageError(f"task=module needs {origin}(batch). Define it, or choose another task.")
    output = getattr(model, method)(batch)
    if isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], Mapping):
        output = {"loss": output[0], **output[1]}
    elif isinstance(output, Mapping) and isinstance(output.get("metrics"), Mapping):
        output = {**{key: value for key, value in output.items() if key != "metrics"}, **output["metrics"]}
    split_output(output, origin, needs_loss)  # so that a complaint names the user's method
    return output
