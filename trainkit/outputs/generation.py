"""Text that a language model writes after a prompt."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.text.chat_template import ChatTemplate
from trainkit.data.text.tokenizers import Subwords, Tokenization
from trainkit.foundations import pulse, terminal
from trainkit.foundations.arguments import Count, NonNegative, PositiveInt
from trainkit.foundations.model_calls import call_model, is_decoder, scores_of
from trainkit.foundations.nested import to_device
from trainkit.foundations.seeds import derive
from trainkit.outputs.base import Output
from trainkit.outputs.destination import Destination, Write, Writer


class Generated(Output):
    """The new text alone, up to the end token.

    Args:
        text: The run's tokenizer and context.
        max_tokens: The most new tokens.
        temperature: 0 always takes the most probable token.
        top_k: Draw only among so many of the most probable.
        seed: With the prompt, it decides the draws. Other prompts in the batch do not.
    """

    usage = ""
    adjustable = ("max_tokens", "temperature", "top_k", "seed")

    def __init__(
        self,
        text: Tokenization,
        max_tokens: PositiveInt = 256,
        temperature: NonNegative = 0.8,
        top_k: PositiveInt | None = None,
        seed: Count = 0,
    ) -> None:
        self.text = text
        self.max_tokens = max_tokens
        self.temperature = temperature
        self.top_k = top_k
        self.seed = seed

    @functools.cached_property
    def stop_ids(self) -> list[int]:
        tokenizer = self.text.tokenizer
        published = tokenizer.stop_ids if isinstance(tokenizer, Subwords) else []
        closing = self._template.end_ids if self._template else []
        return [one for one in dict.fromkeys([*closing, tokenizer.end_id, *published]) if one is not None]

    @functools.cached_property
    def _template(self) -> ChatTemplate | None:
        tokenizer = self.text.tokenizer
        return ChatTemplate(tokenizer) if self.text.is_chat and isinstance(tokenizer, Subwords) else None

    def run(self, model: Any, task: Any, batch: Any) -> list[list[int]]:
        lengths = batch["attention_mask"].sum(1).tolist()
        return self.continuations(
            model, [ids[:length] for ids, length in zip(batch["input_ids"], lengths, strict=True)]
        )

    def traced(self, model: Any, task: Any, batch: Any) -> dict[str, Tensor]:
        return {"logits": scores_of(call_model(model, batch))}

    def decode(self, raw: Any, prepared: Prepared) -> list[str]:
        unfinished = [len(ids) for ids in raw if ids[-1] not in self.stop_ids]
        if any(length < self.max_tokens for length in unfinished):
            terminal.warn("A text was cut off before its end, as it had filled the model's context.")
        if self.text.is_chat and self.max_tokens in unfinished:
            terminal.warn(f"An answer was cut off before its end. --max-tokens allows more than {self.max_tokens}.")
        return [self.as_text(ids, after=item.value) for ids, item in zip(raw, prepared.items, strict=True)]

    def to_json(self, result: str) -> Mapping[str, Any]:
        return {"answer" if self.text.is_chat else "continuation": result}

    def writer(self, destination: Destination) -> Writer:
        return self._printing() if destination.is_terminal else super().writer(destination)

    def metadata(self) -> Mapping[str, Any]:
        return {"stop_ids": self.stop_ids}

    def continuations(
        self, model: Any, prompts: Sequence[Tensor], watch: Callable[[int], None] | None = None
    ) -> list[list[int]]:
        """The new tokens of each, with the end token if it came. `watch` gets those of a lone prompt as they come."""
        is_cramped = self.text.context and max(map(len, prompts)) + self.max_tokens > self.text.context
        if is_cramped and len(prompts) > 1:  # the longest prompt would take the others' room too
            return [self.continuations(model, [prompt])[0] for prompt in prompts]
        generators = [self._generator_for(prompt) for prompt in prompts]

        def choose(logits: Tensor) -> Tensor:
            scores = self._chosen(generators, logits)
            if watch:
                watch(int(scores.argmax()))
            return scores

        generate = model.generate if is_decoder(model) else functools.partial(self._stepwise, model)
        rows = generate(prompts, choose, self.max_tokens, self.stop_ids).tolist()
        return [row[: len(self._before_the_end(row)) + 1] for row in rows]

    def as_text(self, ids: Sequence[int], after: Sequence[int] = ()) -> str:
        """Some tokenizers drop the space in front of a text's first word, so a continuation is read in its place."""
        decode = self.text.tokenizer.decode
        ids = self._before_the_end(ids)
        if self._template:
            return self._template.without_markup(decode(ids)).strip(" ")
        return decode([*after, *ids])[len(decode(after)) :]

    def settled_text(self, ids: Sequence[int]) -> str:
        """Of an unfinished answer, as much of `as_text` as no further token can change."""
        assert self._template is not None
        written = self.text.tokenizer.decode(ids).rstrip("\ufffd")  # a character may take several tokens
        return self._template.without_markup(written, is_finished=False).strip(" ")

    def _before_the_end(self, ids: Sequence[int]) -> list[int]:
        return list(itertools.takewhile(lambda token: token not in self.stop_ids, ids))

    def _generator_for(self, prompt: Tensor) -> torch.Generator:
        return torch.Generator().manual_seed(derive(self.seed, *prompt.tolist()))

    def _chosen(self, generators: list[torch.Generator], logits: Tensor) -> Tensor:
        """With Gumbel noise added, the highest score is a draw from the softmax."""
        pulse.tick()
        scores = logits.float()
        scores[:, self.text.tokenizer.vocab_size :] = -torch.inf  # a model may have spare rows
        if not self.temperature:
            return scores
        if self.top_k:
            lowest = scores.topk(min(self.top_k, scores.shape[1])).values[:, -1:]
            scores = scores.masked_fill(scores < lowest, -torch.inf)
        uniform = torch.stack([torch.rand(scores.shape[1], generator=generator) for generator in generators])
        return scores / self.temperature - to_device((-uniform.log()).log(), scores.device)

    def _stepwise(
        self, model: Any, prompts: Sequence[Tensor], choose: Any, max_tokens: int, stop_ids: Sequence[int]
    ) -> Tensor:
        """For a model without a cache, which reads its whole context again for each token."""
        rows = list(prompts)
        going = set(range(len(rows)))
        for _ in range(max_tokens):
            windows = [row[-self.text.max_length :] for row in rows]
            ids = nn.utils.rnn.pad_sequence(windows, batch_first=True)
            mask = nn.utils.rnn.pad_sequence(list(map(torch.ones_like, windows)), batch_first=True)
            logits = scores_of(call_model(model, {"input_ids": ids, "attention_mask": mask}))
            tokens = choose(torch.stack([one[len(window) - 1] for one, window in zip(logits, windows, strict=True)]))
            tokens = tokens.argmax(1)
            rows = [torch.cat([row, token[None]]) for row, token in zip(rows, tokens, strict=True)]
            going -= {number for number, token in enumerate(tokens.tolist()) if token in stop_ids}
            if not going:
                break
        return torch.stack([row[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)])

    @contextmanager
    def _printing(self) -> Iterator[Write]:
        def write(item: Item, text: str) -> None:
            tokenizer = self.text.tokenizer
            prompt = "" if self.text.is_chat else tokenizer.decode(item.value[len(tokenizer.opening) :])
            terminal.say(f"\n{prompt}{text}")

        yield write
