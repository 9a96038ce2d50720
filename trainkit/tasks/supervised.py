import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations import registry
from trainkit.foundations.arguments import check_options, signature_of
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.metrics.adapters import Metrics, as_metrics
from trainkit.metrics.base import Metric, Record
from trainkit.tasks.base import TARGET_KEYS, Count, StepOutput, Task, batch_scores, inputs_in
from trainkit.tasks.class_axis import ClassAxis

_TAKES_LABELS = nn.CrossEntropyLoss | nn.NLLLoss
_FUNCTIONS_OF_LABELS = (F.cross_entropy, F.nll_loss)
_TAKES_FLOATS = nn.MSELoss | nn.L1Loss | nn.HuberLoss | nn.SmoothL1Loss | nn.BCELoss | nn.BCEWithLogitsLoss


@dataclass
class _Term:
    loss: Any
    weight: float = 1.0
    prediction: str = "prediction"
    target: str = "target"

    def __call__(self, record: Record, arrange: Callable[[Any, Any], tuple[Any, Any]]) -> Tensor:
        """`arrange` puts the classes on axis 1, where torch's losses look for them."""
        prediction = record[self.prediction]
        target = record[self.target]
        if _is_torchs(self.loss):  # the user's own may want all that the model returned
            prediction = scores_of(prediction)
        if self.takes_labels:
            prediction, target = arrange(prediction, target)
        if isinstance(self.loss, _TAKES_FLOATS):
            prediction, target = _aligned(prediction, target), target.float()
            if prediction.shape != target.shape:  # torch would broadcast, and train on nonsense
                raise UsageError(
                    f"task.losses: the prediction has shape {tuple(prediction.shape)}, "
                    f"but the target has {tuple(target.shape)}."
                )
        loss = self.loss(prediction, target)
        return loss if self.weight == 1 else self.weight * loss

    @property
    def takes_labels(self) -> bool:
        return isinstance(self.loss, _TAKES_LABELS) or getattr(self.loss, "func", self.loss) in _FUNCTIONS_OF_LABELS

    def count(self, record: Record) -> Count | None:
        if hasattr(self.loss, "count_targets"):
            return self.loss.count_targets(record[self.target])
        if not isinstance(self.loss, _TAKES_LABELS) or (target := record[self.target]).is_floating_point():
            return None
        counted = target != self.loss.ignore_index
        return (counted if self.loss.weight is None else self.loss.weight[target * counted] * counted).sum()


class Supervised(Task):
    """Any model, with named and weighted losses. Covers regression and multi-label work.

    A sample is (input, target, ...) or a dict. An input that is a dict is passed as `model(**input)`.

    Args:
        losses: Each is a registered name, a `_target_`, or a mapping of `loss`, `weight`, and the dotted
            keys `prediction` and `target`. By default, cross_entropy if the data has classes, otherwise mse.
        metrics: Names, metrics, functions of (prediction, target), or torchmetrics objects.
        train_metrics: Also log the metrics on training batches.
        input_key: Where a dict sample holds the input. By default `input`, `inputs`, or all other tensors.
        target_key: Where a dict sample holds the target. By default `target`, `label`, their plurals, or `y`.
        class_axis: Where scores of more than two dimensions hold the classes: 1, as in N×C×H×W, or -1, as in
            N×T×V. By default, the one that fits the target's shape, or along which soft targets sum to 1.
    """

    def __init__(
        self,
        losses: Mapping[str, Any] | None = None,
        metrics: Metrics = (),
        train_metrics: bool = False,
        input_key: str | None = None,
        target_key: str | None = None,
        classes: Sequence[str] | None = None,
        multi_label: bool = False,
        class_axis: Literal[1, -1] | None = None,
    ) -> None:
        super().__init__()
        given = {name: entry for name, entry in (losses or {}).items() if entry is not None}
        given = given or {"loss": "bce" if multi_label else "cross_entropy" if classes else "mse"}
        self._terms = {name: _term(entry, f"task.losses.{name}") for name, entry in given.items()}
        self.losses = nn.ModuleDict({n: t.loss for n, t in self._terms.items() if isinstance(t.loss, nn.Module)})
        self._metrics, self._train_metrics = as_metrics(metrics, classes), train_metrics
        self.input_key = input_key
        self.target_key = target_key
        self._class_axis = ClassAxis(class_axis)

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        outputs = self.eval_step(model, batch)
        prediction, target = outputs.pop("prediction"), outputs.pop("target")
        return outputs | batch_scores(self._metrics, batch, prediction, target) if self._train_metrics else outputs

    def eval_step(self, model: Any, batch: Any) -> dict[str, Any]:
        record = self._record(batch)
        prediction = record["prediction"] = call_model(model, record["input"])
        target = record["target"]
        arrange = functools.partial(self._class_axis.moved_to_second, model)
        losses = {name: term(record, arrange) for name, term in self._terms.items()}
        # Metrics get the scores in the form that a loss on the whole prediction has taken.
        whole = [term for term in self._terms.values() if (term.prediction, term.target) == ("prediction", "target")]
        if any(_is_torchs(term.loss) for term in whole):
            prediction = scores_of(prediction)
        if any(term.takes_labels for term in whole):
            prediction, target = arrange(prediction, target)
        return {"loss": losses, "prediction": _aligned(prediction, target), "target": target}

    def model_inputs(self, batch: Any) -> Any:
        return self._record(batch, has_target=False)["input"]

    def count_targets(self, model: Any, batch: Any) -> dict[str, Count] | None:
        record = self._record(batch)
        return {name: count for name, term in self._terms.items() if (count := term.count(record)) is not None} or None

    def metrics(self) -> list[Metric]:
        return self._metrics

    def _record(self, batch: Any, has_target: bool = True) -> Record:
        record = Record.of(batch, {})
        target_key = self.target_key or next((key for key in TARGET_KEYS if key in record), "target")
        record["input"] = record[self.input_key] if self.input_key else inputs_in(record, [target_key])
        record["target"] = record[target_key] if has_target else None
        return record


def _term(entry: Any, key: str) -> _Term:
    options = dict(entry) if isinstance(entry, Mapping) else {"loss": entry}
    check_options(signature_of(_Term), options, key)
    loss = options.get("loss")
    if isinstance(loss, str) and "." not in loss:
        loss = registry.resolve("loss", loss, key)
        loss = loss() if isinstance(loss, type) else loss
    if not callable(loss):
        raise UsageError(f"{key} must be a loss's name or {{_target_: import.path}}, not {loss!r}.")
    if getattr(loss, "reduction", "mean") in ("sum", "none"):
        raise UsageError(f"{key} must be a mean, so that the batch can be divided. Set reduction=mean.")
    options["loss"] = loss
    return _Term(**options)


def _is_torchs(loss: Any) -> bool:
    return getattr(getattr(loss, "func", loss), "__module__", "").startswith("torch.")


def _aligned(prediction: Any, target: Any) -> Any:
    """N×1 predictions of N targets lose their last dimension."""
    both_tensors = isinstance(prediction, Tensor) and isinstance(target, Tensor)
    return prediction.squeeze(-1) if both_tensors and prediction.shape == (*target.shape, 1) else prediction
