"""Each of Lightning's hooks that a module overrides is called, or else refused with what to use instead."""

from collections.abc import Iterator
from typing import Any

from trainkit.foundations.errors import UsageError

CALLED_AT = {
    "on_fit_start": "setup",
    "on_train_start": "before_train",
    "on_train_epoch_start": "before_epoch",
    "on_after_backward": "after_backward",
    "on_before_optimizer_step": "after_backward",
    "on_train_epoch_end": "after_epoch",
    "on_train_end": "before_finish",
    "on_fit_end": "before_finish",
}
"""trainkit's event for each, in the order of calling."""

_SCORES = (
    "self.log in the step, also of a torchmetrics object; or task.metrics, over the prediction and target it returns"
)
_INSTEAD = {
    ("train_dataloader", "prepare_data"): "data.train, which takes a Dataset",
    ("val_dataloader",): "data.val, which takes a Dataset",
    ("test_dataloader", "predict_dataloader"): "data.test, which takes a Dataset",
    ("setup", "configure_model", "configure_sharded_model"): "the module's constructor, or Hook.setup",
    ("teardown",): "Hook.close",
    ("configure_callbacks",): "the config's hooks",
    ("configure_gradient_clipping",): "trainer.clip_norm, or Hook.after_backward",
    ("optimizer_step", "optimizer_zero_grad", "on_before_zero_grad"): "Hook.optimizer_step",
    ("lr_scheduler_step",): "the config's schedule, with task.lightning=false",
    ("backward", "on_before_backward"): "Hook.after_backward, since trainkit calls backward itself",
    ("on_train_batch_start",): "Hook.before_step",
    ("on_train_batch_end",): "Hook.after_step",
    ("transfer_batch_to_device", "on_before_batch_transfer", "on_after_batch_transfer"): "Hook.prepare_batch",
    ("on_validation_start", "on_validation_epoch_start", "on_validation_model_eval"): "Hook.before_eval",
    ("on_validation_end", "on_validation_model_train", "on_validation_model_zero_grad"): "Hook.after_eval",
    ("on_validation_batch_start", "on_test_batch_start"): "Hook.prepare_batch",
    ("on_validation_batch_end", "on_test_batch_end"): "Hook.after_eval_step",
    ("on_validation_epoch_end", "on_test_epoch_end", "validation_epoch_end", "test_epoch_end"): _SCORES,
    ("training_epoch_end",): "on_train_epoch_end",
    ("training_step_end", "validation_step_end", "test_step_end"): "the step itself, or Task.whole_batch_loss",
    ("on_test_start", "on_test_epoch_start", "on_test_model_eval"): "Hook.before_finish",
    ("on_test_end", "on_test_model_train"): "Hook.after_train",
    ("on_save_checkpoint", "on_load_checkpoint"): "the module's get_extra_state, or Hook.state_dict",
}
_FOR_PREDICTING = "forward, or Task.output"


def is_lightning_module(model: Any) -> bool:
    return any(map(_is_lightnings, type(model).__mro__))


def overridden(model: Any) -> list[str]:
    """The hooks to call. A plain module is taken to have only those that begin with `on_`."""
    names = [name for name in _own_methods(model) if is_lightning_module(model) or name.startswith("on_")]
    instead = {name: advice for group, advice in _INSTEAD.items() for name in group}
    instead |= {name: _FOR_PREDICTING for name in names if name.startswith(("predict_step", "on_predict_"))}
    refusals = [f"  {name}: use {instead[name]}." for name in dict.fromkeys(names) if name in instead]
    if not getattr(model, "automatic_optimization", True):
        refusals.append("  automatic_optimization = False: use Task.updates.")
    if refusals:
        raise UsageError("\n".join([f"trainkit would never call this part of {type(model).__name__}:", *refusals]))
    return [name for name in CALLED_AT if name in names]


def defines(model: Any, method: str) -> bool:
    """Lightning's base class has every method, and they do nothing."""
    owner = next((kind for kind in type(model).__mro__ if method in vars(kind)), None)
    return not _is_lightnings(owner) if owner else hasattr(model, method)


def _own_methods(model: Any) -> Iterator[str]:
    for kind in type(model).__mro__:
        if not _is_lightnings(kind):
            yield from (name for name, value in vars(kind).items() if callable(value))


def _is_lightnings(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("lightning", "pytorch_lightning", "lightning_fabric")
