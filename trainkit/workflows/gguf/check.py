"""Runs an exported file in llama.cpp, to catch a model that would talk gibberish or never stop."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from trainkit.data.columns.chat import Message
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainingError
from trainkit.outputs.generation import Generated
from trainkit.workflows.gguf.llama_cpp import Server

_CONVERSATIONS = (
    ["What is the capital of France?"],
    ["Hi!", "Hello. How can I help?", "I'M at myCafé's: add 12345 + 6.7,\n\nand  say «日本語» 🙂"],
)
CHATS = [
    [{"role": "assistant" if number % 2 else "user", "content": text} for number, text in enumerate(texts)]
    for texts in _CONVERSATIONS
]
_MOST_TOKENS = 24


class Differs(TrainingError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"In llama.cpp, the exported model {what}, so it was not kept. "
            "Export with --format hf, and give that folder to llama.cpp's convert_hf_to_gguf.py."
        )


class _Widened(nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def compute_in_fp32(network: nn.Module) -> None:
    """bf16 would blur the logits by more than a fault may. Each weight is widened as it is used, to spare memory."""
    for module in list(network.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, _Widened(), unsafe=True)


@dataclass
class Check:
    server: Server
    model: Any
    output: Generated
    prompt: Callable[[list[Message]], str]
    tolerance: float
    """By how much a token's logit may be below the highest, so that rounding can decide a near tie."""

    def run(self, is_dated: bool) -> str:
        """Returns what it has found. A template that `is_dated` writes another prompt on each day."""
        shortfalls = []
        for chat in CHATS:
            ids = self._same_tokens(self.prompt(chat))
            shortfalls += self._shortfalls(ids)
            if not is_dated:
                self._compare_templates(chat, ids)
        for stop_id in self.output.stop_ids:
            if self._answer(ids, n_predict=2, logit_bias=[[stop_id, 1000.0]])["stop_type"] != "eos":
                raise Differs(f"does not stop at {self.output.text.tokenizer.decode([stop_id])}")
        if max(shortfalls) > self.tolerance:
            raise Differs(f"chooses a token whose logit is {max(shortfalls):.2f} below the highest")
        ties = sum(one > 0 for one in shortfalls)
        answers = f"the same greedy answers ({len(shortfalls)} tokens" + f", but for {ties} near tie(s)" * bool(ties)
        return f"the same token ids, {answers}), and a stop at each end token"

    def _same_tokens(self, text: str) -> list[int]:
        (ids,) = self.output.text.tokenizer.encode([text])
        if self.server.ask("/tokenize", content=text)["tokens"] != ids:
            raise Differs(f"has other tokens for {text[-80:]!r}")
        return ids

    def _shortfalls(self, prompt: list[int]) -> list[float]:
        """For each token of llama.cpp's greedy answer, how far transformers puts it below its own choice."""
        banned = [[one, False] for one in self._parts_of_characters]
        answer = self._answer(prompt, n_predict=_MOST_TOKENS, logit_bias=banned)["tokens"]
        logits = self.model(torch.tensor([prompt + answer[:-1]]))[0, len(prompt) - 1 :].float()
        logits[:, self._parts_of_characters] = -torch.inf
        return (logits.amax(1) - logits[range(len(answer)), answer]).tolist()

    @functools.cached_property
    def _parts_of_characters(self) -> list[int]:
        """Neither side may choose these tokens, since the server fails on an answer that is not valid UTF-8."""
        tokenizer = self.output.text.tokenizer
        return [one for one in range(tokenizer.vocab_size) if "\ufffd" in tokenizer.decode([one])]

    def _compare_templates(self, chat: Sequence[Message], ids: list[int]) -> None:
        written = self.server.ask("/apply-template", messages=chat)["prompt"]
        if self.server.ask("/tokenize", content=written, add_special=True)["tokens"] != ids:
            terminal.warn(f"llama.cpp's own chat writes another prompt than training did: {written!r:.400}")

    def _answer(self, prompt: list[int], **options: Any) -> Any:
        greedy = {"temperature": 0, "repeat_penalty": 1, "cache_prompt": False, "return_tokens": True}
        return self.server.ask("/completion", prompt=prompt, **greedy, **options)
