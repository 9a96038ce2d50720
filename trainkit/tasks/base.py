import copy
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import torch
from torch import Tensor, nn

from trainkit.data.info import DataInfo
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import fields_of, tensors_in
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.sections import Table
from trainkit.optim.schedule import Schedule
from trainkit.outputs.base import Output

Count = Tensor | float
StepOutput = Tensor | Mapping[str, Any]
OwnOptimizer = Callable[[], tuple[torch.optim.Optimizer, Schedule]]

DEFAULT_UPDATE = "default"
INPUT_KEYS = ("input", "inputs")
TARGET_KEYS = ("target", "targets", "label", "labels", "y")


@dataclass(frozen=True)
class Update:
    """One optimizer's part of a step. It goes over all the micro-batches before the next update begins.

    Each update has its own optimizer, schedule, clipping and loss scale, and leaves no gradient in the others'
    parameters. A task with several needs its own `eval_step` if there is validation data.

    Args:
        name: The update's name. Its loss is logged as `train/NAME_loss`.
        trains: The module or parameter that it trains, or several.
        step: Takes `(model, batch)`, and returns what `Task.train_step` does.
        every: Run this update only at every Nth step.
    """

    name: str
    trains: nn.Module | nn.Parameter | Iterable[nn.Module | nn.Parameter]
    step: Callable[[Any, Any], StepOutput]
    every: int = 1


class Task(nn.Module):
    """What to compute on a batch. A task's own parameters are trained and saved with the model's."""

    columns: Sequence[str] = ()
    """What its samples must hold. A built-in data source that lacks any of them is refused, and `()` takes any data.

    The names are image, audio, text, document, label, mask, boxes, values, next_tokens, preference and entities.
    """

    model_head: str | Sequence[str] | None = None
    """The head that `model=hf` gets. From a list, the first that suits the data is taken.

    The names are image-classification, text-classification, text-generation, token-classification and
    feature-extraction. The default is a list of the first three.
    """

    monitor = "val/loss"
    """The metric that picks the best weights, unless `monitor.metric` names another."""

    monitor_mode: Literal["min", "max"] | None = None
    """Whether a lower or a higher `monitor` is better. It may be left out where the name shows it."""

    scores_before_training = False
    """True evaluates the model before its first step, and shows that score as the baseline."""

    texts_before_training = False
    """With that, true also keeps the column `generated` of `sample_texts`, and shows it beside the later ones."""

    further_scores: Sequence[str] = ()
    """Names of metrics that get an interval and a baseline, as the monitored one does."""

    calls_forward = True
    """False if the steps reach the model through other methods; `torch.compile` then takes the whole step."""

    has_varying_shapes = False
    """True if the model's inputs change their shape from step to step; `torch.compile` then starts out dynamic."""

    single_pass = False
    """The engine sets it for a sharded model. Every rank's `train_step` must then call the model equally often."""

    def attach_to(self, trainer: Any, model: Any) -> None:
        """Called once, before the model is placed. A subclass may add callbacks with `trainer.on`."""
        vars(self)["_trainer_reference"] = weakref.ref(trainer)

    def own_optimizer(self, model: Any) -> OwnOptimizer | None:
        """A function that builds the optimizer and its schedule once the model is placed, unless one is given."""
        return None

    def log_image(self, name: str, image: Tensor) -> None:
        """Send a C×H×W picture to TensorBoard from a step. It holds uint8, or floats from 0 to 1."""
        if trainer := self._attached():
            trainer.log_image(name, image)

    def log_histogram(self, name: str, values: Tensor) -> None:
        """Send a histogram to TensorBoard from a step."""
        if trainer := self._attached():
            trainer.log_histogram(name, values)

    def log_text(self, name: str, text: str) -> None:
        """Send a text to TensorBoard from a step."""
        if trainer := self._attached():
            trainer.log_text(name, text)

    def _attached(self) -> Any:
        """The trainer, or None outside one."""
        return vars(self).get("_trainer_reference", lambda: None)()

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        """Return the mean loss, or a dict with it under `loss` and scalars to log under other keys.

        `loss` may itself be a dict of named losses, which are summed.
        """
        raise NotImplementedError(f"{type(self).__name__} must define train_step(model, batch)")

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        """Return named outputs for metrics and hooks. `loss` and other scalars are averaged and logged."""
        output = self.train_step(model, batch)
        if not has_whole_batch_loss(self):
            return output
        samples, scalars = split_samples(output)
        own_losses, own_rest = split_output(scalars, "train_step", needs_loss=False)
        losses, rest = split_output(self.whole_batch_loss(samples), "whole_batch_loss", needs_loss=True)
        losses |= {name: loss + losses.get(name, 0) for name, loss in own_losses.items()}
        return {**(samples if isinstance(samples, Mapping) else {}), **own_rest, **rest, "loss": losses}

    def whole_batch_loss(self, outputs: Any) -> StepOutput:
        """Define it for a loss that compares samples. `train_step` then returns tensors with a row for each sample.

        `outputs` holds those rows for the global batch, in order. Return what `train_step` otherwise would, and
        never call a collective. All but a rank's last micro-batch run twice under the same seed, so BatchNorm
        statistics advance once, but counters of your own advance twice. Without an `eval_step`, evaluation takes
        this loss over each of its batches.
        """
        raise NotImplementedError

    def precompute_rows(self, model: Any, batch: Any) -> Tensor:
        """Define it to keep values from the model as it is before step 1. Return a tensor with a row for each sample.

        It is called once on every split, in eval mode and without any hook's `prepare_batch`. Steps find their rows
        in `batch["precomputed"]`, so batches must be dicts. Dry runs come earlier, and lack that key.
        """
        raise NotImplementedError

    def updates(self, model: Any) -> Sequence[Update]:
        """The updates of a step, in order. Each has its own optimizer."""
        return [Update(DEFAULT_UPDATE, [model, self], self.train_step)]

    def count_targets(self, model: Any, batch: Any) -> Count | Mapping[str, Count] | None:
        """How many targets the loss, or each named loss, averages over. None means the batch size.

        It is called before any forward pass, because a micro-batch's weight is its share of the total. A loss with a
        count of zero is left out. If the count is a tensor on a GPU, that loss's gradient must still be finite.
        """
        return None

    def may_count_targets(self, model: Any) -> bool:
        """False promises that `count_targets` always gives None, which spares the ranks an exchange each step."""
        return type(self).count_targets is not Task.count_targets

    def metrics(self) -> Iterable[Metric]:
        """Metrics over the outputs of `eval_step`."""
        return ()

    def metrics_for_saving(self) -> Iterable[Metric]:
        """Those of `eval --save`, which may work out more for each sample than a run should pay for."""
        return self.metrics()

    def draw(self, record: Record) -> Mapping[str, Tensor]:
        """Pictures (uint8, C×H×W) of an evaluation's first batch, for TensorBoard and the report."""
        return {}

    def sample_texts(self, model: Any, batch: Any) -> Mapping[str, Table]:
        """Texts that the model makes from an evaluation's first batch, for TensorBoard and the report."""
        return {}

    def output(self, info: DataInfo) -> Output | None:
        """What `predict`, `load` and `export` return. Without an output, they run the model alone.

        `info` has the data's `classes`, `multi_label`, `input_shape` and `preprocessing`. A task with trainable
        layers needs an output. If those layers only serve training, return a plain `Classes(info.classes)`.
        """
        return None

    def model_inputs(self, batch: Any) -> Any:
        """The part of a training batch that a prediction starts from.

        By default it is a tuple's first item, or those of a dict's tensors that `train_step` passes to the model.
        """
        if isinstance(batch, list | tuple):
            return batch[0]
        return inputs_in(batch, TARGET_KEYS) if isinstance(batch, Mapping) else batch


def output_of(task: Task, info: DataInfo) -> Output | None:
    output = task.output(info)
    if not isinstance(output, Output | None):
        raise UsageError(f"{type(task).__name__}.output must return a trainkit.Output, not {type(output).__name__}.")
    return output


def refuse_hidden_layers(task: Task) -> None:
    for name, _ in task.named_children():
        if hasattr(Task, name):
            raise UsageError(f"{type(task).__name__}: the method Task.{name} hides the layer of that name. Rename it.")


def has_whole_batch_loss(task: Task) -> bool:
    return type(task).whole_batch_loss is not Task.whole_batch_loss


def precomputes(task: Task) -> bool:
    return type(task).precompute_rows is not Task.precompute_rows


def split_samples(output: Any) -> tuple[Any, dict[str, Any]]:
    """A step's result as what it has for each sample, and the scalars that a dict may hold besides."""
    if not isinstance(output, Mapping):
        return output, {}
    scalars = {
        name: value for name, value in output.items() if is_scalar(value) or (name == "loss" and fields_of(value))
    }
    return {name: value for name, value in output.items() if name not in scalars}, scalars


def has_own_output(task: Task) -> bool:
    """An output inherited from a built-in task knows nothing of the layers that a subclass adds."""
    return not task.output.__module__.startswith("trainkit.")


def inputs_in(batch: Mapping[str, Any], target_keys: Sequence[str]) -> Any:
    """The value under `input` or `inputs`; otherwise all tensors but the targets, or the only one."""
    for key in INPUT_KEYS:
        if key in batch:
            return batch[key]
    others = {key: value for key, value in batch.items() if key not in (*target_keys, "meta") and tensors_in(value)}
    return next(iter(others.values())) if len(others) == 1 else others


def split_output(output: Any, origin: str, needs_loss: bool) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A step's result as its named losses and everything else. An unnamed loss is called `loss`."""
    if isinstance(output, Tensor):
        if output.ndim == 0:
            return {"loss": output}, {}
        losses, rest = {"loss": output}, {}
    elif isinstance(output, Mapping) and (output.get("loss") is not None or not needs_loss):
        rest = dict(output)
        loss = rest.pop("loss", None)
        losses = dict(loss) if isinstance(loss, Mapping) else {} if loss is None else {"loss": loss}
    else:
        found = f"a dict with the keys {list(output)}" if isinstance(output, Mapping) else type(output).__name__
        raise UsageError(f"{origin} must return a loss tensor, or a dict with one under 'loss', not {found}.")
    for name, loss in losses.items():
        if not is_scalar(loss) or (needs_loss and not isinstance(loss, Tensor)):
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise UsageError(f"{origin}: {name!r} must be a tensor with no dimensions (take the mean), not {found}.")
    return losses, rest


def is_scalar(value: Any) -> bool:
    return value.ndim == 0 if isinstance(value, Tensor) else isinstance(value, Real)


@torch.no_grad()
def batch_scores(metrics: Iterable[Metric], batch: Any, prediction: Any, target: Any) -> dict[str, Any]:
    """The metrics of one training batch on its own."""
    index = torch.arange(len(tensors_in(target)[0]))
    record = Record.of(batch, {"prediction": prediction, "target": target, "index": index})
    scores: dict[str, Any] = {}
    for metric in map(copy.deepcopy, metrics):
        metric.update(record)
        scores |= {name: value for name, value in metric.compute().items() if is_scalar(value)}
    return scores
