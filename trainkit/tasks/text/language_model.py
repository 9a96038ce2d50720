import math
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.info import DataInfo
from trainkit.data.text.lengths import packed
from trainkit.data.text.splits import shortened
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations.arguments import Count, NonNegative, PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model, is_decoder, scores_of
from trainkit.foundations.nested import to_device
from trainkit.metrics.adapters import Metrics
from trainkit.metrics.answers import scorers_for
from trainkit.metrics.base import Metric, Record, SampleTerms
from trainkit.metrics.estimates import Estimate, Ratio
from trainkit.metrics.sections import Table
from trainkit.outputs.generation import Generated
from trainkit.tasks.base import StepOutput, Task
from trainkit.tasks.text.answers import Answers, Prompt, last_turns


class LanguageModel(Task):
    """Next-token prediction. The loss is the mean over the scored tokens of the global batch.

    A subclass can call `log_probabilities(model, batch)` for the sum over each row's scored tokens,
    `generated.as_text(ids)` to decode, and `answer_metrics()` for the metrics of generated answers.

    Args:
        pack: Pack several samples into each row where that saves padding. They never attend to each other, and a model
            that cannot keep them apart is padded instead.
        samples: How many texts to generate at each evaluation, for TensorBoard and the report.
        max_tokens: The most tokens to generate in evaluation, and by default in `predict`.
        temperature: The sampling temperature in evaluation, and by default in `predict`. 0 is greedy decoding.
        metrics: For chats, scores of generated answers: exact_match, rouge_l (from 0 to 1), bleu (sacrebleu's, from 0
            to 100), answer_length, or a function of (answer, references). Rows that share a prompt are its references.
            Reasoning is not scored.
        max_answers: Generate answers to at most this many distinct prompts for those scores, evenly spaced.
    """

    columns = ("text", "next_tokens")
    model_head = "text-generation"
    has_varying_shapes = True
    scores_before_training = True

    def __init__(
        self,
        tokenization: Tokenization,
        pack: bool = True,
        samples: Count = 3,
        max_tokens: PositiveInt = 256,
        temperature: NonNegative = 0.8,
        metrics: Metrics = (),
        max_answers: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        if metrics and not tokenization.is_chat:
            raise UsageError("task.metrics scores answers, and running text has none. Use data=chats, or drop it.")
        self.pack = pack
        self.sample_count = samples
        self.generated = Generated(tokenization, max_tokens, temperature)
        self.texts_before_training = tokenization.is_chat
        self._scorers = scorers_for(metrics)
        self._max_answers = max_answers
        self.further_scores = tuple(self._scorers)

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        losses = self._token_losses(model, batch)
        return {"loss": losses.mean(), "tokens_per_sample": len(losses) / len(batch["target"])}

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        losses = self._token_losses(model, batch)
        counts = batch["meta"]["loss_mask"].sum(1)
        by_sample = torch.stack([part.mean() for part in losses.split(counts.tolist())])
        return {"loss": losses.mean(), "sample_loss": by_sample, "tokens": _tensor(counts, losses.device)}

    def count_targets(self, model: Any, batch: Any) -> int:
        return int(batch["meta"]["loss_mask"].sum())

    def metrics(self) -> list[Metric]:
        return [Perplexity(), *self.answer_metrics()]

    def answer_metrics(self) -> list[Metric]:
        """Those of `task.metrics`."""
        return [Answers(self.generated, self._scorers, self._max_answers)] if self._scorers else []

    def metrics_for_saving(self) -> list[Metric]:
        others = [metric for metric in self.metrics() if not isinstance(metric, Answers)]
        return [*others, Answers(self.generated, self._scorers, None)] if self.generated.text.is_chat else others

    def log_probabilities(self, model: Any, batch: Any) -> Tensor:
        """For each row, the sum over its scored tokens."""
        counts = batch["meta"]["loss_mask"].sum(1).tolist()
        return -torch.stack([part.sum() for part in self._token_losses(model, batch).split(counts)])

    def output(self, info: DataInfo) -> Generated:
        return self.generated

    def sample_texts(self, model: Any, batch: Any) -> Mapping[str, Table]:
        if not self.sample_count:
            return {}
        decode = self.generated.text.tokenizer.decode
        found: dict[Prompt, tuple[str, str]] = {}
        for turn, question in zip(last_turns(batch), batch["meta"].get("text") or repeat(""), strict=False):
            if len(found) < self.sample_count:
                found.setdefault(turn.prompt, (question or decode(turn.prompt), self.generated.as_text(turn.following)))
        prompts = [to_device(torch.tensor(prompt), batch["target"].device) for prompt in found]
        columns = {
            "prompt": [shortened(question) for question, _ in found.values()],
            "generated": [self.generated.as_text(ids) for ids in self.generated.continuations(model, prompts)],
            "expected": [shortened(expected) for _, expected in found.values()],
        }
        return {"samples": Table("Samples", columns)}

    def _token_losses(self, model: Any, batch: Any) -> Tensor:
        """Of the scored tokens, sample by sample."""
        ids = batch["input"]["input_ids"]
        scored = np.flatnonzero(batch["meta"]["loss_mask"])
        targets = batch["target"].flatten()[_tensor(scored, ids.device)]
        if not is_decoder(model):
            logits = scores_of(call_model(model, batch["input"])).flatten(0, 1)
            logits = logits if len(scored) == len(logits) else logits[_tensor(scored, ids.device)]
            return F.cross_entropy(logits.float(), targets, reduction="none")
        if self.pack and model.takes_packed and (packing := packed(batch["meta"]["length"], model.widest_row)):
            sources, positions, places = (
                _tensor(one, ids.device) for one in (*packing[:2], packing.places.flat[scored])
            )
            return model(ids.flatten()[sources], position_ids=positions, scored=places, targets=targets)
        return model(ids, scored=_tensor(scored, ids.device), targets=targets)


class Perplexity(SampleTerms):
    """e to the mean loss over all tokens."""

    def terms(self, record: Record) -> dict[str, Tensor]:
        return {"loss": record["sample_loss"] * record["tokens"], "tokens": record["tokens"]}

    def compute(self) -> dict[str, float]:
        return {"perplexity": math.exp(min(self.estimates()["loss"].value(), 700))}

    def estimates(self) -> dict[str, Estimate]:
        terms = self.columns()
        return {"loss": Ratio(samples=terms["index"], parts=terms["loss"], wholes=terms["tokens"])}


def _tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array), device)
