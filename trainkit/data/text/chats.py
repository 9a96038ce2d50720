"""`data=chats`: conversations, or prompts with their answers, in which only the assistant's tokens are scored."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.columns.base import Names
from trainkit.data.columns.chat import Chat
from trainkit.data.columns.messages import Messages
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.readers.locating import ShardFile
from trainkit.data.split import Indices
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.chat_samples import ChatSampler
from trainkit.data.text.chat_template import PLAIN_TEMPLATE, ChatTemplate, with_defaults
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.row_source import AllRows, RowSource
from trainkit.data.text.samples import Sample
from trainkit.data.text.source import Stores
from trainkit.data.text.tokenizers import Subwords, Tokenization, Tokenizer
from trainkit.data.text.verbatim_chats import VerbatimSampler
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_text


@dataclass(frozen=True)
class ChatEncoder(Encoder):
    messages: Messages

    @property
    def schema(self) -> Schema:
        return {"messages": self.messages}

    @property
    def when_too_long(self) -> str:
        return super().when_too_long if self.messages.verbatim else "lose their oldest turns"

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        assert isinstance(tokenization.tokenizer, Subwords)
        kind = VerbatimSampler if self.messages.verbatim else ChatSampler
        sampler = kind(tokenization.tokenizer, tokenization.max_length)
        samples = []
        for row, chat in enumerate(map(Chat.from_json, table["messages"])):
            samples += [dataclasses.replace(one, identity=asked_in(chat), row=row) for one in sampler.samples(chat)]
        return samples


def asked_in(chat: Chat) -> str:
    """A chat's identity. Neither its samples nor several answers to one prompt may be divided between the splits."""
    return json.dumps([message["content"] for message in chat.messages if message["role"] != "assistant"])


@dataclass(kw_only=True)
class Chats(RowSource):
    """Conversations as `messages`, or prompt and answer columns, in CSV, Excel, JSON Lines or Parquet.

    Args:
        max_length: A chat with more tokens is split at its turns. By default 2,048, or the model's limit if that is
            lower.
        messages_column: The column with the list of messages. By default, one with a name such as messages or
            conversations.
        prompt_column: The column with the prompt. By default, one such as prompt or instruction, followed by any input
            or context column. The columns in a list are joined.
        answer_column: The column with the answer. By default, one with a name such as answer, completion or response.
        system: A system message for the chats that have none. `predict` and exports use it too.
        chat_template: A Jinja file, or `plain` for "User:" and "Assistant:". By default, the tokenizer's own if it has
            one. A template that writes the date gets 1 January 2025, so that a run can be repeated.
        template_options: Variables of the template, such as `enable_thinking`. `predict` and exports keep them.
        verbatim_chats: Give each chat to the template once and as it is written, and cut it off at `max_length`.
    """

    max_length: PositiveInt | None = None
    messages_column: str | None = None
    prompt_column: Names = None
    answer_column: str | None = None
    system: str | None = None
    chat_template: str | None = None
    template_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    verbatim_chats: bool = False

    is_chat = True
    usual_max_length = 2048

    def encoder(self) -> Encoder:
        if self.messages_column and (self.prompt_column or self.answer_column):
            raise UsageError("Set either data.messages_column, or data.prompt_column and data.answer_column.")
        columns = self.messages_column, self.prompt_column, self.answer_column
        return ChatEncoder(Messages(*columns, self.system, verbatim=self.verbatim_chats))

    def choose_tokenizer(self, files: Sequence[ShardFile]) -> Tokenizer:
        tokenizer = super().choose_tokenizer(files)
        if not isinstance(tokenizer, Subwords):
            raise UsageError("Chats need a tokenizer with an end token. Name another with data.tokenizer=.")
        if self.chat_template not in (None, "plain"):
            template = read_text(Path(str(self.chat_template)).expanduser())
        elif self.chat_template is None and tokenizer.chat_template:
            template = tokenizer.chat_template
        else:
            template = PLAIN_TEMPLATE
            terminal.say("Chats are written as `User: …` and `Assistant: …`. data.chat_template can name a template.")
        tokenizer = dataclasses.replace(tokenizer, chat_template=with_defaults(template, self.template_options))
        return dataclasses.replace(tokenizer, end_ids=ChatTemplate(tokenizer).end_ids)

    def evaluated_rows(self, identities: Indices, most: int) -> Indices:
        """A prompt keeps all its rows, since they are the references for its answer."""
        if self.verbatim_chats:
            return super().evaluated_rows(identities, most)
        _, firsts, sizes = np.unique(identities, return_index=True, return_counts=True)
        order = firsts.argsort()
        count = max(1, most * len(order) // len(identities))
        chosen = order[np.arange(count) * len(order) // count]
        chosen = chosen[: max(1, np.searchsorted(sizes[chosen].cumsum(), most, side="right"))]
        return np.flatnonzero(np.isin(identities, identities[firsts[chosen]]))

    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data:
        if divided := sum(found.divided_rows for store in stores.values() for found in store.findings):
            terminal.say(f"{divided:,} chat(s) give several samples: the template rewrites turns, or they are long.")
        splits, fingerprint = self.splits_of(AllRows(stores))
        columns = self.messages_column, self.prompt_column
        return Data(
            splits.get("train"),
            splits.get("val"),
            splits.get("test"),
            info=DataInfo(fingerprint=fingerprint),
            input=ChatPrompts(tokenization, *columns, self.system, self.encoding, self.verbatim_chats),
        )
