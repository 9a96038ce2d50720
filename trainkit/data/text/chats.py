"""`data=chats`: conversations, or prompts with their answers, in which only the assistant's tokens are scored."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.data.bundle import Data
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.text.chat_template import PLAIN_TEMPLATE, ChatTemplate
from trainkit.data.text.columns import Columns, Titles
from trainkit.data.text.encoder import Encoder, Parsed, Parser
from trainkit.data.text.messages import Chat, ChatColumns
from trainkit.data.text.reading import Reader
from trainkit.data.text.row_source import RowSource, fingerprint_of
from trainkit.data.text.samples import Sample
from trainkit.data.text.source import Files
from trainkit.data.text.splits import Cached
from trainkit.data.text.tokenizers import Subwords, Tokenization, Tokenizer
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_text


@dataclass(frozen=True)
class ChatEncoder(Encoder):
    columns: ChatColumns

    def is_header(self, cells: list[str]) -> bool:
        return self.columns.is_header(cells)

    def parser(self, columns: Columns) -> Parser:
        read = self.columns.reader(columns)

        def parse(values: Mapping[str, Any]) -> Parsed:
            chat = read(values)
            # Several answers to one prompt must not be divided between training and validation.
            asked = [message["content"] for message in chat.messages if message["role"] != "assistant"]
            return Parsed(chat, json.dumps(asked))

        return parse

    def tokenise(self, contents: Sequence[Chat], tokenization: Tokenization) -> list[Sample]:
        assert isinstance(tokenization.tokenizer, Subwords)
        most = tokenization.max_length
        encoded = map(ChatTemplate(tokenization.tokenizer).encode, contents)
        return [Sample(ids[:most], len(ids), scored[:most]) for ids, scored in encoded]


@dataclass(kw_only=True)
class Chats(RowSource):
    """Conversations as `messages`, or prompt and answer columns, in CSV, TSV, JSON Lines or Parquet.

    Args:
        max_length: Chats are cut off after this many tokens. By default 2,048, or fewer if the model takes no more.
        messages_column: Holds a list of messages. By default, the one with a title such as messages or conversations.
        prompt_column: By default, prompt, instruction or the like, then any input or context. A list is joined.
        answer_column: By default, answer, completion, response or the like.
        system: A system message for the chats that have none, also in `predict`.
        chat_template: A Jinja file, or `plain`. By default, the tokenizer's own if it has one.
    """

    max_length: PositiveInt | None = None
    messages_column: str | None = None
    prompt_column: Titles = None
    answer_column: str | None = None
    system: str | None = None
    chat_template: str | None = None

    is_chat = True
    usual_max_length = 2048

    def reader(self) -> Reader:
        return Reader(ChatEncoder(self._columns()), self.encoding, self.split_column, self.group_column)

    def choose_tokenizer(self, found: Files) -> Tokenizer:
        tokenizer = super().choose_tokenizer(found)
        if not isinstance(tokenizer, Subwords):
            raise UsageError("Chats need a tokenizer with an end token. Name another with data.tokenizer=.")
        if self.chat_template not in (None, "plain"):
            template = read_text(Path(str(self.chat_template)).expanduser())
        elif self.chat_template is None and tokenizer.chat_template:
            template = tokenizer.chat_template
        else:
            template = PLAIN_TEMPLATE
            terminal.say("Chats are written as `User: …` and `Assistant: …`. data.chat_template can name a template.")
        tokenizer = dataclasses.replace(tokenizer, chat_template=template)
        _ = ChatTemplate(tokenizer).end_id  # an unfit template is refused once, and not for each row
        if unseen := ChatTemplate(tokenizer).unseen_end_of_prompts():
            terminal.warn(
                f"The chat template ends a prompt with {unseen!r:.60}, but not a training chat's question. So "
                "`predict` asks otherwise than training did. data.chat_template can name another."
            )
        return tokenizer

    def assemble(self, caches: Mapping[str | None, Cached], tokenization: Tokenization) -> Data:
        splits = self.divide(caches, tokenization)
        return Data(
            splits.get("train"),
            splits.get("val"),
            splits.get("test"),
            info=DataInfo(fingerprint=fingerprint_of(caches)),
            input=ChatPrompts(tokenization, self.messages_column, self.prompt_column, self.system, self.encoding),
        )

    def _columns(self) -> ChatColumns:
        if self.messages_column and (self.prompt_column or self.answer_column):
            raise UsageError("Set either data.messages_column, or data.prompt_column and data.answer_column.")
        return ChatColumns(self.messages_column, self.prompt_column, self.answer_column, self.system)
