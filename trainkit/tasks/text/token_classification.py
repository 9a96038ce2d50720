from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.data.info import IGNORED, DataInfo
from trainkit.data.text.sliding import SlidingWindows
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations.arguments import BelowOne
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import to_device
from trainkit.metrics.base import Metric
from trainkit.metrics.entities import EntityF1, MistakenEntities
from trainkit.outputs.entities import Entities
from trainkit.tasks.base import StepOutput, Task


class TokenClassification(Task):
    """Finds named entities by tagging tokens. The loss is the mean over the global batch's tokens.

    Args:
        label_smoothing: Share of each training target that is spread over all tags.
    """

    columns = ("text", "entities")
    model_head = "token-classification"
    monitor = "val/f1"
    has_varying_shapes = True

    def __init__(self, classes: Sequence[str], tokenization: Tokenization, label_smoothing: BelowOne = 0.0) -> None:
        super().__init__()
        self.entities = Entities(list(classes), list(SlidingWindows.of(tokenization)))
        self.label_smoothing = label_smoothing

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        return _loss(self._scores(model, batch, self.single_pass), batch, self.label_smoothing)

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        scores, texts = self._scores(model, batch), batch["meta"]["words"]
        actual = [
            [span for span, _ in words.entities(tags[np.flatnonzero(words.starts >= 0)], self.entities.labels)]
            for words, tags in zip(texts, batch["meta"]["tags"], strict=True)
        ]
        return {"loss": _loss(scores, batch), "prediction": self.entities.found_in(texts, scores), "target": actual}

    def count_targets(self, model: Any, batch: Any) -> int:
        return int((batch["meta"]["tags"] != IGNORED).sum())

    def metrics(self) -> list[Metric]:
        return [EntityF1(self.entities.labels), MistakenEntities()]

    def output(self, info: DataInfo) -> Entities:
        return self.entities

    def _scores(self, model: Any, batch: Any, single_pass: bool = False) -> Tensor:
        scores = self.entities.windows.scores(model, batch["input"]["input_ids"], batch["meta"]["length"], single_pass)
        if scores.shape[1:] != (len(self.entities.tags),):
            raise UsageError(f"task=token_classification needs N×T×{len(self.entities.tags)} scores. Use model=hf.")
        return scores


def _loss(scores: Tensor, batch: Any, smoothing: float = 0.0) -> Tensor:
    tags, lengths = batch["meta"]["tags"], batch["meta"]["length"]
    end_to_end = torch.from_numpy(tags[np.arange(tags.shape[1]) < lengths[:, None]])
    return F.cross_entropy(scores.float(), to_device(end_to_end, scores.device), label_smoothing=smoothing)
