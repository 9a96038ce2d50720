"""Scores by entity: one counts as found only if its start, its end and its label are all right."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from trainkit.data.columns.entities import Span
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.estimates import Baseline, Estimate, Ratio
from trainkit.metrics.sections import Figure, Gallery, Table

_LEGEND = {"found": (22, 163, 74), "missed": (234, 179, 8), "false": (220, 38, 38)}
_CHARACTERS_BEFORE_A_MISTAKE = 200
_CHARACTERS_SHOWN = 700

Passage = list[tuple[str, str, str]]


class EntityF1(Metric):
    """Precision, recall and F1 over all entities, as seqeval's micro average; and those of each label."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = labels
        self.counts: Counter[tuple[str, str]] = Counter()
        self.by_sample: list[tuple[int, int, int]] = []
        """Its index, and the numerator and the denominator of its F1."""

    def update(self, record: Record) -> None:
        for index, entities, actual in zip(
            record["index"].tolist(), record["prediction"], record["target"], strict=True
        ):
            predicted = {entity.span for entity in entities}
            self.by_sample.append((index, 2 * len(predicted & set(actual)), len(predicted) + len(actual)))
            for kind, spans in ("right", predicted & set(actual)), ("predicted", predicted), ("actual", actual):
                self.counts.update((kind, span.label) for span in spans)

    def state_dict(self) -> Any:
        return list(self.counts.items()), self.by_sample

    def merge(self, state: Any) -> None:
        self.counts.update(dict(state[0]))
        self.by_sample += state[1]

    def estimates(self) -> dict[str, Estimate]:
        samples, parts, wholes = np.array(sorted(self.by_sample)).T
        nothing = Baseline("finding nothing", 0.0)
        return {"f1": Ratio(samples=samples, parts=parts, wholes=wholes, is_share=True, baseline=nothing)}

    def compute(self) -> Mapping[str, Any]:
        of_labels = [self._scores([label]) for label in self.labels]
        columns: dict[str, Sequence[Any]] = {"label": self.labels}
        columns |= {name: [scores[name] for scores in of_labels] for name in of_labels[0]}
        columns["entities"] = [self.counts["actual", label] for label in self.labels]
        return {**self._scores(self.labels), "labels": Table("Labels", columns, score="f1")}

    def _scores(self, labels: Sequence[str]) -> dict[str, float]:
        right, predicted, actual = (
            sum(self.counts[kind, label] for label in labels) for kind in ("right", "predicted", "actual")
        )
        f1 = 2 * right / max(predicted + actual, 1)
        return {"f1": f1, "precision": right / max(predicted, 1), "recall": right / max(actual, 1)}


class MistakenEntities(Metric):
    """The texts with the most missed and false entities."""

    KEPT = 30

    def __init__(self) -> None:
        self.worst: list[tuple[int, int, str, list[Passage]]] = []

    def update(self, record: Record) -> None:
        columns = record["index"].tolist(), record["meta.words"], record["prediction"], record["target"]
        for index, words, entities, spans in zip(*columns, strict=True):
            predicted, actual = {entity.span for entity in entities}, set(spans)
            if wrong := predicted ^ actual:
                start = max(min(wrong).start - _CHARACTERS_BEFORE_A_MISTAKE, 0)
                passages = [
                    _marked(words.text, start, actual, wrong, "missed"),
                    _marked(words.text, start, predicted, wrong, "false"),
                ]
                caption = f"{len(actual - predicted)} missed, {len(predicted - actual)} false"
                self.merge([(-len(wrong), index, caption, passages)])

    def state_dict(self) -> Any:
        return self.worst

    def merge(self, state: Any) -> None:
        self.worst = sorted([*self.worst, *state], key=lambda entry: entry[:2])[: self.KEPT]

    def compute(self) -> Mapping[str, Any]:
        figures = [Figure([], caption, index=index, passages=passages) for _, index, caption, passages in self.worst]
        return {"mistakes": Gallery("Texts with the most mistakes", figures, "Truth, then prediction.", _LEGEND)}


def _marked(text: str, start: int, spans: Collection[Span], wrong: Collection[Span], mistake: str) -> Passage:
    end = start + _CHARACTERS_SHOWN
    pieces = [("… " * (start > 0), "", "")]
    for span in sorted(span for span in spans if span.end > start and span.start < end):
        mark = mistake if span in wrong else "found"
        pieces += [(text[start : span.start], "", ""), (text[span.start : span.end], mark, span.label)]
        start = span.end
    return [*pieces, (text[start:end] + " …" * (max(start, end) < len(text)), "", "")]
