"""`data=chats`: conversations, or prompts with their answers, in which only the assistant's tokens are scored."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.bundle import Data
from trainkit.data.columns.base import Names
from trainkit.data.columns.messages import Chat, Messages
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import ChatPrompts
from trainkit.data.readers.locating import ShardFile
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.chat_template import PLAIN_TEMPLATE, ChatTemplate
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.row_source import AllRows, RowSource
from trainkit.data.text.samples import Sample
from trainkit.data.text.source import Stores
from trainkit.data.text.tokenizers import Subwords, Tokenization, Tokenizer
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

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        assert isinstance(tokenization.tokenizer, Subwords)
        template, most = ChatTemplate(tokenization.tokenizer), tokenization.max_length
        samples = []
        for chat in map(Chat.from_json, table["messages"]):
            ids, loss_mask = template.encode(chat)
            # Several answers to one prompt must not be divided between training and validation.
            asked = [message["content"] for message in chat.messages if message["role"] != "assistant"]
            samples.append(Sample(ids[:most], len(ids), loss_mask[:most], identity=json.dumps(asked)))
        return samples


@dataclass(kw_only=True)
class Chats(RowSource):
    """Conversations as `messages`, or prompt and answer columns, in CSV, Excel, JSON Lines or Parquet.

    Args:
        max_length: Chats are cut off after this many tokens. By default 2,048, or fewer if the model takes no more.
        messages_column: Holds a list of messages. By default, the one with a name such as messages or conversations.
        prompt_column: By default, prompt, instruction or the like, then any input or context. A list is joined.
        answer_column: By default, answer, completion, response or the like.
        system: A system message for the chats that have none, also in `predict`.
        chat_template: A Jinja file, or `plain`. By default, the tokenizer's own if it has one.
    """

    max_length: PositiveInt | None = None
    messages_column: str | None = None
    prompt_column: Names = None
    answer_column: str | None = None
    system: str | None = None
    chat_template: str | None = None

    is_chat = True
    usual_max_length = 2048

    def encoder(self) -> Encoder:
        if self.messages_column and (self.prompt_column or self.answer_column):
            raise UsageError("Set either data.messages_column, or data.prompt_column and data.answer_column.")
        return ChatEncoder(Messages(self.messages_column, self.prompt_column, self.answer_column, self.system))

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
        tokenizer = dataclasses.replace(tokenizer, chat_template=template)
        _ = ChatTemplate(tokenizer).end_id  # an unfit template is refused once, and not for each row
        if unseen := ChatTemplate(tokenizer).unseen_end_of_prompts():
            terminal.warn(
                f"The chat template ends a prompt with {unseen!r:.60}, but not a training chat's question. So "
                "`predict` asks otherwise than training did. data.chat_template can name another."
            )
        return tokenizer

    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data:
        splits, fingerprint = self.divide(AllRows(stores))
        return Data(
            splits.get("train"),
            splits.get("val"),
            splits.get("test"),
            info=DataInfo(fingerprint=fingerprint),
            input=ChatPrompts(tokenization, self.messages_column, self.prompt_column, self.system),
        )
