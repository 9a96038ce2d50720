"""`data=preferences`: prompts, each with a chosen and a rejected answer.

A sample is stored as its two chats end to end, padded to one length, so that a token budget counts it rightly.
A batch has two rows for each sample: the chosen chat, and then the rejected one.
"""

import json
import sys
from dataclasses import dataclass, field

import numpy as np

from trainkit.data.columns.chat import Chat, Message
from trainkit.data.columns.messages import Messages
from trainkit.data.columns.preference import Preference
from trainkit.data.readers.rows import BadRow
from trainkit.data.split import Indices
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.chat_samples import ChatSampler
from trainkit.data.text.chats import Chats, asked_in
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.samples import Sample
from trainkit.data.text.splits import TextRows
from trainkit.data.text.tokenizers import Subwords, Tokenization
from trainkit.foundations.errors import UsageError


@dataclass(frozen=True)
class PreferenceEncoder(Encoder):
    preference: Preference

    when_too_long = "lose their oldest turns"

    @property
    def schema(self) -> Schema:
        return {"preference": self.preference}

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        assert isinstance(tokenization.tokenizer, Subwords)
        sampler = ChatSampler(tokenization.tokenizer, sys.maxsize)
        rows = map(json.loads, table["preference"])
        return [_pair(sampler, Chat(*prompt), answers, tokenization.max_length) for prompt, *answers in rows]


def _pair(sampler: ChatSampler, prompt: Chat, answers: list[list[Message]], max_length: int) -> Sample:
    """Both answers follow the same prompt, which loses its oldest turns until the longer one fits."""
    messages = [{**one, "weight": 0} if one["role"] == "assistant" else one for one in prompt.messages]
    later_questions = [place for place, one in enumerate(messages) if one["role"] == "user"][1:]
    whole = 0
    for start in 0, *later_questions:
        kept = [one for one in messages[:start] if one["role"] in ("system", "developer")] + messages[start:]
        chats = [sample for answer in answers for sample in sampler.samples(prompt.with_messages(kept + answer))]
        if len(chats) != 2:
            raise BadRow("an answer has several turns, and the chat template rewrites the earlier ones. Keep one.")
        width = max(one.length for one in chats)
        whole = whole or 2 * width
        if width <= max_length and all(np.any(one.loss_mask or ()) for one in chats):
            tokens = [token for one in chats for token in (*one.tokens, *[0] * (width - one.length))]
            mask = [flag for one in chats for flag in (*(one.loss_mask or ()), *[False] * (width - one.length))]
            return Sample(tokens, whole, mask, messages[-1]["content"], identity=asked_in(prompt))
    return Sample([0], whole, [False], identity=asked_in(prompt))  # it is reported, and left out


class PreferenceRows(TextRows):
    def samples(self, indices: Indices) -> list[Sample]:
        chats = []
        for pair in super().samples(indices):
            for tokens, mask in zip(np.split(pair.tokens, 2), np.split(np.asarray(pair.loss_mask), 2), strict=True):
                end = int(np.flatnonzero(mask)[-1]) + 1
                chats.append(Sample(tokens[:end], end, mask[:end], pair.text))
        return chats

    def subset(self, indices: Indices) -> "PreferenceRows":
        return PreferenceRows(self.store, self.rows[indices], self._problems)

    def lengths_in_words(self) -> str:
        return f"both chats, each as long as the longer: {super().lengths_in_words()}"


@dataclass(kw_only=True)
class Preferences(Chats):
    """Prompts with a `chosen` and a `rejected` answer, as texts or as messages.

    Without a prompt column, what both answers begin with is the prompt. Transcripts with `Human:` and `Assistant:`
    are read as chats. A pair that does not fit `max_length` without its oldest turns is reported and left out.

    Args:
        chosen_column: The column with the better answer. By default, one with a name such as chosen.
        rejected_column: The column with the worse answer. By default, one with a name such as rejected.
    """

    chosen_column: str | None = None
    rejected_column: str | None = None
    answer_column: None = field(default=None, init=False)
    verbatim_chats: bool = field(default=False, init=False)

    kind_of_split = PreferenceRows

    def encoder(self) -> Encoder:
        if self.messages_column and self.prompt_column:
            raise UsageError("Set either data.messages_column or data.prompt_column.")
        prompt = Messages(self.messages_column, self.prompt_column, system=self.system, needs_answer=False)
        return PreferenceEncoder(Preference(prompt, self.chosen_column, self.rejected_column))
