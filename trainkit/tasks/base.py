import copy
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import tensors_in
from trainkit.metrics.base import Metric, Record

Count = Tensor | float
StepOutput = Tensor | Mapping[str, Any]


class Task(nn.Module):
    """What to compute on a batch. A task's own parameters are trained and saved with the model's."""

    monitor = "val/loss"
    """The metric that picks the best weights, unless `monitor.metric` names another."""

    calls_forward = True
    """False if the steps reach the model through other methods; `torch.compile` then takes the whole step."""

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        """Return the mean loss, or a dict with it under `loss` and scalars to log under other keys.

        `loss` may itself be a dict of named losses, which are summed.
        """
        raise NotImplementedError(f"{type(self).__name__} must define train_step(model, batch)")

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        """Return named outputs for metrics and hooks. `loss` and other scalars are averaged and logged."""
        return self.train_step(model, batch)

    def count_targets(self, model: Any, batch: Any) -> Count | Mapping[str, Count] | None:
        """How many targets the loss, or each named loss, averages over. None means the batch size.

        It is asked before any forward pass, because a micro-batch's weight is its share of the total.
        """
        return None

    def metrics(self) -> Iterable[Metric]:
        """Metrics over the outputs of `eval_step`."""
        return ()

    def draw(self, record: Record) -> Mapping[str, Tensor]:
        """Pictures (uint8, C×H×W) of an evaluation's first batch, for TensorBoard."""
        return {}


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
