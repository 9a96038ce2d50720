"""Answers each distinct prompt of a split once, and scores that against all the answers that the split has for it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from trainkit.foundations.nested import to_device
from trainkit.metrics.answers import Scorer
from trainkit.metrics.base import ModelMetric, Record
from trainkit.metrics.estimates import Estimate
from trainkit.outputs.generation import Generated

Prompt = tuple[int, ...]

_TOKENS_IN_A_BATCH = 8192
"""With room for the answers. It is fixed, since the padding of a batch changes how its products round."""


class Turn(NamedTuple):
    prompt: Prompt
    following: list[int]


def last_turns(batch: Any, most_of_a_prompt: int = 16) -> Iterator[Turn]:
    """For each row: a chat up to its last answer, or the start of running text."""
    rows = batch["input"]["input_ids"].tolist(), batch["target"].tolist(), batch["meta"]["loss_mask"]
    for ids, target, scored in zip(*rows, strict=True):
        end = np.flatnonzero(scored)[-1] + 1
        unscored = np.flatnonzero(~scored[:end])
        start = unscored[-1] + 1 if len(unscored) else min(most_of_a_prompt, end // 2)
        yield Turn(tuple(ids[: start + 1]), target[start:end])


class Answers(ModelMetric):
    def __init__(self, generated: Generated, scorers: Mapping[str, Scorer], most: int | None) -> None:
        self._generated, self._scorers, self._most = generated, scorers, most
        self._turns: dict[int, Turn] = {}
        self._answers: dict[Prompt, str] = {}
        self._estimates: dict[str, Estimate] = {}

    def __deepcopy__(self, _: object) -> "Answers":
        """A copy of the tokenizer would take seconds."""
        return Answers(self._generated, self._scorers, self._most)

    def update(self, record: Record) -> None:
        turns, indices = list(last_turns(record)), record["index"].tolist()
        # A preference has two rows, of which the first is the chosen one.
        self._turns |= zip(indices, turns[:: len(turns) // len(indices)], strict=True)

    def state_dict(self) -> list[Any]:
        return [(index, *turn) for index, turn in self._turns.items()]

    def merge(self, state: list[Any]) -> None:
        self._turns |= {index: Turn(tuple(prompt), following) for index, prompt, following in state}

    def jobs(self) -> list[list[Prompt]]:
        prompts = list(self._samples_by_prompt())
        if self._most and len(prompts) > self._most:
            prompts = [prompts[number * len(prompts) // self._most] for number in range(self._most)]
        batches: list[list[Prompt]] = []
        for prompt in sorted(prompts, key=len):
            if batches and (len(batches[-1]) + 1) * (len(prompt) + self._generated.max_tokens) <= _TOKENS_IN_A_BATCH:
                batches[-1].append(prompt)
            else:
                batches.append([prompt])
        return batches

    def work(self, model: Any, job: list[Prompt], device: torch.device) -> list[str]:
        prompts = [to_device(torch.tensor(prompt), device) for prompt in job]
        return list(map(self._generated.as_text, self._generated.continuations(model, prompts)))

    def finish(self, results: Sequence[list[str]]) -> None:
        for prompts, answers in zip(self.jobs(), results, strict=True):
            self._answers |= zip(prompts, answers, strict=True)
        groups = {prompt: own for prompt, own in self._samples_by_prompt().items() if prompt in self._answers}
        answered = [
            (_without_thought(self._answers[prompt]), [_without_thought(self._reference(index)) for index in own])
            for prompt, own in groups.items()
        ]
        samples = np.array([own[0] for own in groups.values()])
        self._estimates = {name: scorer(samples, answered) for name, scorer in self._scorers.items()}
        for estimate in self._estimates.values():
            estimate.unit = "prompt"

    def compute(self) -> dict[str, float]:
        return {name: estimate.value() for name, estimate in self._estimates.items()}

    def estimates(self) -> dict[str, Estimate]:
        return self._estimates

    def sample_results(self) -> dict[int, dict[str, Any]]:
        rows: dict[Prompt, dict[str, Any]] = {prompt: {"generated": text} for prompt, text in self._answers.items()}
        for name, estimate in self._estimates.items():
            if (scores := estimate.by_sample()) is not None:
                for index, score in zip(estimate.samples.tolist(), scores.tolist(), strict=True):
                    rows[self._turns[index].prompt][name] = score
        return {
            index: rows.get(turn.prompt, {}) | {"expected": self._reference(index)}
            for index, turn in self._turns.items()
        }

    def _samples_by_prompt(self) -> dict[Prompt, list[int]]:
        found: dict[Prompt, list[int]] = {}
        for index in sorted(self._turns):
            found.setdefault(self._turns[index].prompt, []).append(index)
        return found

    def _reference(self, index: int) -> str:
        return self._generated.as_text(self._turns[index].following)


def _without_thought(text: str) -> str:
    return text.rpartition("</think>")[2].strip()
