import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from trainkit.foundations.errors import UsageError
from trainkit.metrics.adapters import Metrics, as_metrics
from trainkit.metrics.base import Metric
from trainkit.tasks.base import Count, OwnOptimizer, StepOutput, Task, is_scalar, split_output
from trainkit.tasks.lightning import hooks, optimizers
from trainkit.tasks.lightning.logged import STATES, Log, LoggedObjects
from trainkit.tasks.lightning.trainer_view import TrainerView


class ModuleTask(Task):
    """The model brings its own `training_step` and `validation_step`. It may be a LightningModule.

    Each takes `(batch)` or `(batch, batch_idx)`, and returns a loss, a (loss, scalars) pair, or a dict with `loss`.
    Validation may only call `self.log`. The model may also define `count_targets(batch)`, as a task does.

    Args:
        metrics: Metrics over the `prediction` and `target` that `validation_step` returns.
        lightning: Follow the model's `configure_optimizers`, `test_step` and Lightning's hooks. False ignores them.
    """

    calls_forward = False

    def __init__(self, metrics: Metrics = (), classes: Sequence[str] | None = None, lightning: bool = True) -> None:
        super().__init__()
        self._metrics = as_metrics(metrics, classes)
        self._follows_lightning = lightning
        self._log = Log()
        self._reads_the_epoch = False

    def attach_to(self, trainer: Any, model: Any) -> None:
        super().attach_to(trainer, model)
        for name in hooks.overridden(model) if self._follows_lightning else ():
            trainer.on(hooks.CALLED_AT[name], functools.partial(self._call_hook, name))
            self._reads_the_epoch |= name == "on_train_epoch_end"

    def own_optimizer(self, model: Any) -> OwnOptimizer | None:
        def configure_optimizers() -> Any:
            self._lend_to(model)
            return optimizers.unpacked(model.configure_optimizers(), lambda: self._attached().metrics)

        return (
            configure_optimizers if self._follows_lightning and hooks.defines(model, "configure_optimizers") else None
        )

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        trainer = self._attached()
        output, numbers, objects = self._call(model, "training_step", batch, trainer and trainer.batch_index, True)
        if hooks.is_lightning_module(model):  # Lightning hands the rest to its callbacks
            output = {name: value for name, value in output.items() if name == "loss" or is_scalar(value)}
        numbers.pop("loss", None)  # the returned one is logged
        return output | numbers | {name: metric.compute() for name, metric in objects.items()}

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        trainer = self._attached()
        is_test = self._follows_lightning and trainer and trainer.split.startswith("test")
        methods = [*["test_step"] * bool(is_test), "validation_step"]
        method = next((name for name in methods if hooks.defines(model, name)), "training_step")
        output, numbers, objects = self._call(model, method, batch, trainer and trainer.batch_index, False)
        return output | numbers | ({STATES: objects} if objects else {})

    def count_targets(self, model: Any, batch: Any) -> Count | Mapping[str, Count] | None:
        return model.count_targets(batch) if hasattr(model, "count_targets") else None

    def may_count_targets(self, model: Any) -> bool:
        return hasattr(model, "count_targets") or type(self).count_targets is not ModuleTask.count_targets

    def metrics(self) -> list[Metric]:
        return [LoggedObjects(), *self._metrics]

    def _call(
        self, model: Any, method: str, batch: Any, index: int | None, needs_loss: bool
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """What the step returns, and the numbers and the torchmetrics objects that it logs."""
        origin = f"{type(model).__name__}.{method}"
        if not hooks.defines(model, method):
            raise UsageError(f"task=module needs {origin}(batch). Define it, or choose another task.")
        self._lend_to(model)
        step = getattr(model, method)
        output = step(batch, index or 0) if _takes_an_index(step) else step(batch)
        if isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], Mapping):
            output = {"loss": output[0], **output[1]}
        elif isinstance(output, Mapping) and isinstance(output.get("metrics"), Mapping):
            output = {**{key: value for key, value in output.items() if key != "metrics"}, **output["metrics"]}
        elif not needs_loss and not isinstance(output, Mapping) and not is_scalar(output):
            output = {"prediction": output} if isinstance(output, Tensor) else {}
        split_output(output, origin, needs_loss)  # so that a complaint names the user's method
        sets_aside = needs_loss and self._reads_the_epoch and not self._attached().events.current.is_dry
        return dict(output) if isinstance(output, Mapping) else {"loss": output}, *self._log.take(sets_aside)

    def _call_hook(self, name: str, trainer: Any) -> None:
        self._lend_to(trainer.model)
        with self._log.with_the_whole_epoch() if name == "on_train_epoch_end" else contextlib.nullcontext():
            getattr(trainer.model, name)(*[trainer.optimizer] * (name == "on_before_optimizer_step"))
            numbers, objects = self._log.take()
            values = numbers | {name: metric.compute() for name, metric in objects.items()}
        if values:
            trainer.log({f"train/{name}": value for name, value in values.items()})

    def _lend_to(self, model: Any) -> None:
        """At each call, since the model may be an average that was copied from the live one."""
        is_lightnings = hooks.is_lightning_module(model)
        if is_lightnings or not hasattr(model, "log"):
            vars(model).update(log=self._log, log_dict=self._log.all_of)
        if is_lightnings:
            model.trainer = TrainerView(self._attached)
            vars(model).update(log_image=self.log_image, log_histogram=self.log_histogram, log_text=self.log_text)
            vars(model).update(optimizers=self._optimizer, lr_schedulers=self._scheduler)

    def _optimizer(self, *_: Any, **_options: Any) -> Any:
        return self._attached().optimizer

    def _scheduler(self) -> Any:
        return getattr(self._attached().learner.optimizations[0].schedule, "scheduler", None)


def _takes_an_index(step: Any) -> bool:
    parameters = list(inspect.signature(step).parameters.values())[1:2]
    return any(
        one.name == "batch_idx" or (one.default is one.empty and one.kind != one.VAR_KEYWORD) for one in parameters
    )
