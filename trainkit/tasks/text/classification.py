import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trainkit.foundations.arguments import BelowOne
from trainkit.metrics.adapters import Metrics
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.sections import Table
from trainkit.tasks.base import StepOutput
from trainkit.tasks.class_weights import ClassWeights
from trainkit.tasks.classification import Classification
from trainkit.tasks.mistakes import ConfidentMistakes
from trainkit.tasks.text.by_length import by_length


class TextClassification(Classification):
    """Classifies texts. Those of a similar length go through the model together, so that little is padding.

    Args:
        label_smoothing: Share of each training target that is spread over all classes.
        class_weights: One weight for each class; or `balanced` (inverse frequency), or `sqrt` of that.
        metrics: More metrics, beside accuracy, top-5 and macro F1.
        train_metrics: Also log accuracy, and those further metrics, on training batches.
    """

    columns = ("text", "label")
    model_head = "text-classification"
    has_varying_shapes = True

    def __init__(
        self,
        classes: Sequence[str],
        class_counts: Sequence[int] | None = None,
        multi_label: bool = False,
        label_smoothing: BelowOne = 0.0,
        class_weights: ClassWeights = None,
        metrics: Metrics = (),
        train_metrics: bool = False,
    ) -> None:
        super().__init__(
            classes,
            class_counts,
            multi_label,
            label_smoothing=label_smoothing,
            class_weights=class_weights,
            metrics=metrics,
            train_metrics=train_metrics,
        )

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        if self.single_pass:
            return super().train_step(model, batch)
        return super().train_step(functools.partial(by_length, model, batch["meta"]["length"]), batch)

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        return super().eval_step(functools.partial(by_length, model, batch["meta"]["length"]), batch)

    def metrics(self) -> list[Metric]:
        of_any_input = [metric for metric in super().metrics() if not isinstance(metric, ConfidentMistakes)]
        return [*of_any_input, MistakenTexts(self.classes or (), self.multi_label)]


class MistakenTexts(Metric):
    """Wrong predictions, most confident first."""

    KEPT = 30

    def __init__(self, classes: Sequence[str], multi_label: bool) -> None:
        self.classes = classes
        self.multi_label = multi_label
        self.worst: list[tuple[float, int, str, str, str]] = []

    def update(self, record: Record) -> None:
        scores, target = record["prediction"].float().cpu(), record["target"].cpu()
        if self.multi_label:
            predicted, actual = scores > 0, target > 0.5
            confidence = (scores.abs().sigmoid() * (predicted != actual)).amax(1)
        else:
            predicted, actual = (
                torch.nn.functional.one_hot(one, len(self.classes)) for one in (scores.argmax(1), target)
            )
            confidence = scores.softmax(1).amax(1) * (scores.argmax(1) != target)
        found = []
        for row in confidence.nonzero().flatten().tolist():
            names = self._names(predicted[row]), self._names(actual[row])
            found.append((-float(confidence[row]), int(record["index"][row]), record["meta.text"][row], *names))
        self.merge(found)

    def state_dict(self) -> Any:
        return self.worst

    def merge(self, state: Any) -> None:
        self.worst = sorted([*self.worst, *state])[: self.KEPT]

    def compute(self) -> Mapping[str, Any]:
        columns: dict[str, Sequence[Any]] = {
            "text": [text for _, _, text, _, _ in self.worst],
            "taken for": [predicted for *_, predicted, _ in self.worst],
            "is": [actual for *_, actual in self.worst],
            "confidence": [-negated for negated, *_ in self.worst],
        }
        return {"mistakes": Table("Most confident mistakes", columns, indices=[row[1] for row in self.worst])}

    def _names(self, flags: Tensor) -> str:
        return ", ".join(self.classes[number] for number in flags.nonzero().flatten().tolist()) or "none"
