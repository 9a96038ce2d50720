import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from torch import Tensor

from trainkit.data.inputs.base import Prepared
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import scores_of
from trainkit.metrics.base import Record
from trainkit.outputs.base import Captioned, Output, Scores
from trainkit.outputs.destination import Destination, Writer


@dataclass(frozen=True)
class Labelled:
    label: str
    """The most probable class."""
    confidence: float
    labels: list[str]
    """With multi-label data, every class above one half; otherwise just `label`."""
    probabilities: dict[str, float] = field(repr=False)
    """Of every class, highest first."""


class Classes(Scores):
    """Labels with their confidence, from N×C scores.

    Args:
        classes: The names, in the order of the scores.
        multi_label: Whether each class is a question of its own.
    """

    options = ("top_k", "embeddings")
    top_k = 3
    """How many classes a row ranks."""

    def __init__(self, classes: Sequence[str], multi_label: bool = False) -> None:
        self.classes = list(classes)
        self.multi_label = multi_label

    def decode(self, raw: Any, prepared: Prepared) -> Any:
        if not prepared.items:
            return super().decode(raw, prepared)
        return [self._labelled(row) for row in self._probabilities(raw).cpu()]

    def to_json(self, result: Labelled) -> Mapping[str, Any]:
        ranked = islice(result.probabilities.items(), self.top_k)
        top = [{"label": name, "confidence": round(value, 6)} for name, value in ranked]
        return top[0] | {"label": result.labels if self.multi_label else result.label, "top_k": top}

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

    def finished(self, exported: Any, raw_input: Any) -> dict[str, Tensor]:
        return {"probabilities": self._probabilities(exported["scores"])}

    def metadata(self) -> Mapping[str, Any]:
        return {"classes": self.classes, "multi_label": self.multi_label}

    def _probabilities(self, raw: Any) -> Tensor:
        scores = scores_of(raw)
        if not isinstance(scores, Tensor) or scores.shape[1:] != (len(self.classes),):
            found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
            raise UsageError(
                f"The model returns {found}, not N×{len(self.classes)} class scores. "
                "Say what it predicts by defining Task.output in your task."
            )
        return scores.float().sigmoid() if self.multi_label else scores.float().softmax(1)

    def _labelled(self, probabilities: Tensor) -> Labelled:
        values, order = probabilities.sort(descending=True, stable=True)
        ranked = {self.classes[number]: value for number, value in zip(order.tolist(), values.tolist(), strict=True)}
        label = next(iter(ranked))
        labels = [name for name, value in ranked.items() if value > 0.5] if self.multi_label else [label]
        return Labelled(label, ranked[label], labels, ranked)
