import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from trainkit.data.columns.entities import Span
from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.pictures import captioned
from trainkit.data.text.sliding import SlidingWindows
from trainkit.data.text.tagging import Words, best_valid_tags, labels_of
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.metrics.base import Record
from trainkit.outputs.base import Output, Tensors
from trainkit.outputs.results import Result


@dataclass(frozen=True)
class Entity:
    start: int
    end: int
    """In characters, so that `text[start:end]` is the entity."""
    label: str
    confidence: float
    """The mean probability of its words' tags."""
    text: str

    @property
    def span(self) -> Span:
        return Span(self.start, self.end, self.label)


@dataclass(frozen=True)
class Tagged(Result):
    entities: list[Entity]


class Entities(Output):
    """Spans of characters, from a score for each token and tag.

    Args:
        tags: O, and then the B and the I tag of each label.
        windows: The fields of `SlidingWindows`.
    """

    usage = "entities.jsonl"

    def __init__(self, tags: Sequence[str], windows: Sequence[int]) -> None:
        self.tags = list(tags)
        self.labels = labels_of(tags)
        self.windows = SlidingWindows(*windows)

    def run(self, model: Any, task: Any, batch: Any) -> Tensor:
        return self.windows.scores(model, batch["input_ids"], batch["attention_mask"].sum(1).cpu().numpy())

    def decode(self, raw: Any, prepared: Prepared) -> list[Tagged]:
        return list(map(Tagged, self.found_in([item.value for item in prepared.items], raw)))

    def found_in(self, texts: Sequence[Words], scores: Tensor) -> list[list[Entity]]:
        """`scores` are those of the texts' tokens, end to end. A word is tagged by its first token."""
        ends = np.cumsum([len(words.ids) for words in texts])
        found = []
        for words, own in zip(texts, np.split(scores.float().log_softmax(1).cpu().numpy(), ends[:-1]), strict=True):
            of_words = np.nan_to_num(own[words.starts >= 0], nan=0.0)  # a model that has diverged finds nothing
            tags = best_valid_tags(of_words)
            chances = np.exp(of_words[np.arange(len(tags)), tags])
            found.append(
                [
                    Entity(*span, round(float(chances[part].mean()), 6), words.text[span.start : span.end])
                    for span, part in words.entities(tags, self.labels)
                ]
            )
        return found

    def to_json(self, result: Tagged) -> Mapping[str, Any]:
        return asdict(result)

    def plot(self, item: Item, result: Tagged) -> Image.Image:
        lines = [f"{one.text}: {one.label} {one.confidence:.2f}" for one in result.entities]
        return captioned(None, lines or ["no entity"])

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        for words, found, actual in zip(record["meta.words"], record["prediction"], record["target"], strict=True):
            yield {
                "text": words.text,
                "actual": [span._asdict() | {"text": words.text[span.start : span.end]} for span in actual],
                **self.to_json(Tagged(found)),
                "correct": [entity.span for entity in found] == actual,
            }

    def csv_rows(self, row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """A list of entities is one cell of JSON, which training reads too."""
        yield {
            name: json.dumps(value, ensure_ascii=False) if name in ("entities", "actual") else value
            for name, value in row.items()
        }

    def traced(self, model: Any, task: Any, batch: Any) -> dict[str, Tensor]:
        """Of one window."""
        return {"scores": scores_of(call_model(model, batch))}

    def as_models_output(self, exported: Tensors) -> Tensor:
        return exported["scores"]

    def metadata(self) -> Mapping[str, Any]:
        return {"classes": self.tags}
