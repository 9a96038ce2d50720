from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from trainkit.data import pictures
from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.arguments import BelowOne, NonNegative
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.metrics.adapters import Metrics, as_metrics
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.calibration import Calibration
from trainkit.metrics.classification import F1, Accuracy, Confusion, MultiLabel
from trainkit.metrics.tuning import Tuning
from trainkit.metrics.whole_set import AveragePrecision
from trainkit.outputs.base import Output
from trainkit.outputs.classes import Classes
from trainkit.tasks.base import TARGET_KEYS, StepOutput, Task, batch_scores, inputs_in
from trainkit.tasks.class_weights import ClassWeights, weight_tensor
from trainkit.tasks.mistakes import ConfidentMistakes
from trainkit.tasks.mixing import mix

_MOST_CLASSES_IN_A_MATRIX = 2000
_NO_SUCH_LABEL = -(2**62)  # every sample counts here, so torch must not pass over the label -100


class Classification(Task):
    """Cross-entropy on (input, label) batches, or binary cross-entropy if the data is multi-label.

    A subclass can add losses in `training_loss(label_loss, inputs, logits)`, which returns them by name.

    Args:
        label_smoothing: Share of each training target that is spread over all classes.
        class_weights: One weight for each class; or `balanced` (inverse frequency), or `sqrt` of that.
        mixup: Mixup's alpha; 0 turns it off.
        cutmix: CutMix's alpha; 0 turns it off. With both, each batch gets one of the two.
        metrics: More metrics, beside accuracy, top-5 and macro F1.
        train_metrics: Also log accuracy, and those further metrics, on training batches.
    """

    columns: Sequence[str] = ("label",)
    model_head: str | Sequence[str] = ("image-classification", "text-classification")
    monitor = "val/accuracy"
    weight: Tensor | None

    def __init__(
        self,
        classes: Sequence[str] | None = None,
        class_counts: Sequence[int] | None = None,
        multi_label: bool = False,
        preprocessing: Preprocessing | None = None,
        label_smoothing: BelowOne = 0.0,
        class_weights: ClassWeights = None,
        mixup: NonNegative = 0.0,
        cutmix: NonNegative = 0.0,
        metrics: Metrics = (),
        train_metrics: bool = False,
    ) -> None:
        super().__init__()
        self.classes = classes
        self.multi_label = multi_label
        self.preprocessing = preprocessing
        self.label_smoothing = label_smoothing
        self.mixup = mixup
        self.cutmix = cutmix
        self.monitor = "val/average_precision" if multi_label else "val/accuracy"
        self.register_buffer("weight", weight_tensor(class_weights, classes, class_counts), persistent=False)
        self._scored = [
            MultiLabel(classes or ()) if multi_label else Accuracy(class_counts=class_counts),
            *as_metrics(metrics, classes),
        ]
        self._train_metrics = train_metrics

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        inputs, target = _unpack(batch)
        kept = 1.0
        if self.mixup or self.cutmix:
            inputs, kept = mix(inputs, self.mixup, self.cutmix)
        logits = scores_of(call_model(model, inputs))
        loss = self._loss(logits, target, self.label_smoothing)
        if kept < 1:
            loss = kept * loss + (1 - kept) * self._loss(logits, target.flip(0), self.label_smoothing)
        losses = self.training_loss(loss, inputs, logits)
        if self._train_metrics:
            return {"loss": losses, **batch_scores(self._scored, batch, logits, target)}
        return losses if isinstance(losses, Tensor) else {"loss": losses}

    def training_loss(self, label_loss: Tensor, inputs: Any, logits: Tensor) -> Tensor | Mapping[str, Tensor]:
        """For a subclass that adds losses. `inputs` are what the model saw, after mixing."""
        return label_loss

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        inputs, target = _unpack(batch)
        logits = scores_of(call_model(model, inputs))
        return {"loss": self._loss(logits, target, smoothing=0.0), "prediction": logits, "target": target}

    def count_targets(self, model: Any, batch: Any) -> Tensor | None:
        if self.weight is None or self.multi_label or (target := _unpack(batch)[1]).is_floating_point():
            return None
        return self.weight[target].sum()

    def may_count_targets(self, model: Any) -> bool:
        return self.weight is not None or type(self).count_targets is not Classification.count_targets

    def output(self, info: DataInfo) -> Output | None:
        classes = self.classes or info.classes
        return Classes(list(classes), self.multi_label) if classes else None

    def metrics(self) -> list[Metric]:
        if self.multi_label:
            mistakes = [ConfidentMistakes(self.classes, self.preprocessing, multi_label=True)] if self.classes else []
            return [*self._scored, AveragePrecision(), Tuning(multi_label=True), *mistakes]
        metrics = list(self._scored)
        if self.classes is None or len(self.classes) > 5:
            metrics.append(Accuracy(top_k=5))
        if self.classes:
            metrics += [F1(self.classes), Calibration()]
            metrics += [ConfidentMistakes(self.classes, self.preprocessing)]
            metrics += [Confusion(self.classes)] if len(self.classes) <= _MOST_CLASSES_IN_A_MATRIX else []
        return metrics

    def draw(self, record: Record) -> Mapping[str, Tensor]:
        inputs = pictures.images_in(record, slice(16))
        if inputs is None or record["target"].ndim != 1:
            return {}
        images = pictures.thumbnails(inputs, self.preprocessing, longest=96)
        names = self.classes or range(record["prediction"].shape[1])
        pairs = zip(record["prediction"][:16].argmax(1).tolist(), record["target"][:16].tolist(), strict=True)
        captions = [(str(names[a]), "darkgreen") if a == b else (f"{names[a]} ({names[b]})", "red") for a, b in pairs]
        return {"predictions": pictures.grid(list(images), columns=8, captions=captions)}

    def _loss(self, logits: Any, target: Tensor, smoothing: float) -> Tensor:
        shape = logits.shape if isinstance(logits, Tensor) else ()
        if len(shape) != 2 or (self.classes and shape[1] != len(self.classes)):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UsageError(
                f"task=classification needs the model to return N×{len(self.classes or ()) or 'C'} class scores, "
                f"not {found}. Correct the model, or choose another task."
            )
        weight = self.weight
        if self.multi_label:
            return F.binary_cross_entropy_with_logits(logits, target * (1 - smoothing) + smoothing / 2, weight)
        return F.cross_entropy(logits, target, weight, ignore_index=_NO_SUCH_LABEL, label_smoothing=smoothing)


def _unpack(batch: Any) -> tuple[Any, Tensor]:
    if isinstance(batch, (list, tuple)) and len(batch) > 1 and isinstance(batch[1], Tensor):
        return batch[0], batch[1]
    for key in TARGET_KEYS if isinstance(batch, Mapping) else ():
        if isinstance(batch.get(key), Tensor):
            return inputs_in(batch, TARGET_KEYS), batch[key]
    raise UsageError(
        "task=classification needs (input, label) samples, or dicts with a `label`. For others, use task=supervised."
    )
