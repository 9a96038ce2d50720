import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from PIL import Image
from torch import Tensor

from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.pictures import captioned
from trainkit.foundations.arguments import Fraction
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import scores_of
from trainkit.metrics.base import Record
from trainkit.metrics.tuning import TEMPERATURE, THRESHOLD
from trainkit.outputs.base import Captioned, Output, Scores, Tensors
from trainkit.outputs.destination import Destination, Writer
from trainkit.outputs.results import Result


@dataclass(frozen=True)
class Labelled(Result):
    label: str
    """The most probable class."""
    confidence: float
    labels: list[str]
    """Those that reach their threshold. With one label for each sample, that is `label` or none."""
    probabilities: dict[str, float] = field(repr=False)
    """Of every class, highest first."""
    unknown: bool | None = field(default=None, repr=False)
    """Whether the input is unlike the training data, if that was asked."""


class Classes(Scores):
    """Labels with their confidence, from N×C scores.

    Args:
        classes: The names, in the order of the scores.
        multi_label: Whether each class is a question of its own.
        temperature: Divides the scores, so that a confidence is the share of such answers that are right.
        thresholds: For several labels, the probability from which each is given. By default one half.
        threshold: One threshold for all classes, instead of `thresholds`.
    """

    options = ("top_k", "embeddings", "unknown")
    adjustable = ("threshold",)
    top_k = 3
    """How many classes a row ranks."""

    def __init__(
        self,
        classes: Sequence[str],
        multi_label: bool = False,
        temperature: float = 1.0,
        thresholds: Sequence[float] | None = None,
        threshold: Fraction | None = None,
    ) -> None:
        self.classes = list(classes)
        self.multi_label = multi_label
        self.temperature = temperature
        if threshold is not None or not thresholds:
            thresholds = [0.5 * multi_label if threshold is None else threshold] * len(classes)
        self.thresholds = dict(zip(self.classes, thresholds, strict=True))

    def from_validation(self, scores: Mapping[str, float]) -> Mapping[str, Any]:
        if TEMPERATURE not in scores:
            return {}
        thresholds = [scores.get(THRESHOLD.format(number)) for number in range(len(self.classes))]
        return {"temperature": scores[TEMPERATURE], **({} if None in thresholds else {"thresholds": thresholds})}

    def decode(self, raw: Any, prepared: Prepared) -> Any:
        if not prepared.items:
            return super().decode(raw, prepared)
        return [self._labelled(row) for row in self._probabilities(raw).cpu()]

    def to_json(self, result: Labelled) -> Mapping[str, Any]:
        ranked = islice(result.probabilities.items(), self.top_k)
        top = [{"label": name, "confidence": round(value, 6)} for name, value in ranked]
        label = result.labels if self.multi_label else next(iter(result.labels), None)
        return (
            top[0] | {"label": label} | ({} if result.unknown is None else {"unknown": result.unknown}) | {"top_k": top}
        )

    def plot(self, item: Item, result: Labelled) -> Image.Image:
        names = result.labels if item.original else list(result.probabilities)[:5]
        lines = ["unknown"] * bool(result.unknown) + [f"{name} {result.probabilities[name]:.2f}" for name in names]
        return captioned(item.original and item.original(), lines or ["no label"])

    def csv_rows(self, row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        flat = dict(row)
        for place, entry in enumerate(flat.pop("top_k", ()), start=1):
            if place > 1 or self.multi_label:
                flat |= {f"{name}_{place}": value for name, value in entry.items()}
        yield flat

    def writer(self, destination: Destination) -> Writer:
        asked = copy.copy(self)
        asked.top_k = destination.top_k or self.top_k
        return Output.writer(asked, destination)

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        has_labels = "prediction" in record and isinstance(record.get("target"), Tensor) and record["target"].ndim == 1
        if not has_labels:
            yield from super().compare(record, keys)
            return
        for probabilities, target in zip(
            self._probabilities(record["prediction"]).cpu(), record["target"].tolist(), strict=True
        ):
            result = self._labelled(probabilities)
            actual = self.classes[target]
            confidence = round(result.confidence, 6)
            yield {"actual": actual, "label": result.label, "confidence": confidence, "correct": actual == result.label}

    def annotate(self, pictures: Sequence[Tensor], batch: Any) -> list[Captioned]:
        targets = Record.of(batch, {}).get("target")
        if not isinstance(targets, Tensor) or targets.ndim > 2:
            return super().annotate(pictures, batch)
        present = [row.nonzero().flatten().tolist() if row.ndim else [int(row)] for row in targets.cpu()]
        captions = [", ".join(self.classes[number] for number in numbers) for numbers in present]
        return list(zip(pictures, captions, strict=True))

    def exported(self, raw: Any) -> Any:
        scores = scores_of(raw)
        return {"scores": scores / self.temperature} if isinstance(scores, Tensor) else raw

    def as_models_output(self, exported: Tensors) -> Any:
        return exported["scores"] * self.temperature

    def finished(self, exported: Any, raw_input: Any) -> dict[str, Tensor]:
        return {"probabilities": self._probabilities(self.as_models_output(exported))}

    def metadata(self) -> Mapping[str, Any]:
        thresholds = list(self.thresholds.values()) if self.multi_label else None
        return {"classes": self.classes, "multi_label": self.multi_label, "thresholds": thresholds}

    def _probabilities(self, raw: Any) -> Tensor:
        scores = scores_of(raw)
        if not isinstance(scores, Tensor) or scores.shape[1:] != (len(self.classes),):
            found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            raise UsageError(
                f"The model returns {found}, not N×{len(self.classes)} class scores. "
                "Say what it predicts by defining Task.output in your task."
            )
        scores = scores.float() / self.temperature
        return scores.sigmoid() if self.multi_label else scores.softmax(1)

    def _labelled(self, probabilities: Tensor) -> Labelled:
        values, order = probabilities.sort(descending=True, stable=True)
        ranked = {self.classes[number]: value for number, value in zip(order.tolist(), values.tolist(), strict=True)}
        label = next(iter(ranked))
        labels = [name for name in (ranked if self.multi_label else [label]) if ranked[name] >= self.thresholds[name]]
        return Labelled(label, ranked[label], labels, ranked)
