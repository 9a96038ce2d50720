"""Text for a trained model: strings, lines of a file, or the rows of a table, whose other columns are kept."""

import dataclasses
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from trainkit.data.columns.base import Column, Names, as_list, as_text
from trainkit.data.columns.chat import Chat, messages_in, tools_in
from trainkit.data.columns.messages import Messages
from trainkit.data.columns.text import HEADING_NAMES, TEXT_NAMES, Text, joined, texts_in
from trainkit.data.inputs.base import Example, Item, Prepared
from trainkit.data.inputs.tables import TableInput, row_items
from trainkit.data.readers.formats import PLAIN, TABLES
from trainkit.data.readers.in_memory import MemoryRows, is_table
from trainkit.data.readers.plain_text import Lines
from trainkit.data.readers.rows import BadRow, MissingColumn, Rows
from trainkit.data.spelling import simplified
from trainkit.data.table import TypedRows
from trainkit.data.text.chat_template import ChatTemplate
from trainkit.data.text.samples import padded
from trainkit.data.text.tokenizers import Characters, Subwords, Tokenization, UnknownCharacter, Whole
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing

_BARE_NAME = re.compile(r"[\w./~*-]+")
_SIGN_OF_A_PATH = re.compile(r"/|\.\w")
"""Counts only with `--output`: a prompt whose answer is printed may well mention a file."""
SUFFIXES = (*TABLES, *PLAIN)


class TooLong(BadRow):
    """A prompt that leaves no room in the model's context."""


class Texts(TableInput):
    """For a classifier. A string is a text; a `Path`, a dict or a DataFrame holds rows of them.

    Args:
        text: The run's tokenizer, and where it cuts a text off.
        column: Of a table, as in training.
        encoding: Of the training files. It applies to files that are not Unicode.
        pair: Whether the two columns reach the tokenizer as a pair.
    """

    usage = "texts.csv"
    options = (*TableInput.options, "text")
    has_an_item_in_each_source = False
    served_as = "text"
    title = "text"
    """Of the column in which the results repeat a string or a line."""

    def __init__(
        self, text: Tokenization, column: Names = None, encoding: str | None = None, pair: bool = False
    ) -> None:
        self.text = text
        self.pair = pair
        self._columns = as_list(column)
        self.training_encoding = encoding
        self._cut_off = 0

    def find(self, typed: Sequence[str], skip: Path) -> Sequence[Any]:
        """What could be the name of a file must be one, and so must anything that would replace earlier results."""
        found: list[str | Path] = []
        for word in typed:
            if os.path.isdir(word):  # noqa: PTH112 (never raises, however long the text)
                found += [path for path in files_under(Path(word)) if _is_source(path, skip)]
            elif os.path.exists(word):  # noqa: PTH110
                if not _is_source(Path(word), skip) and Path(word).suffix.lower() in SUFFIXES:
                    raise UsageError(f"--output would replace the input {word}. Name another file.")
                found.append(Path(word))
            elif _BARE_NAME.fullmatch(word) or (skip != Path("-") and (skip.exists() or _SIGN_OF_A_PATH.search(word))):
                raise UsageError(f"There is no file or folder {word}. For a text, write --text {shlex.quote(word)}.")
            else:
                found.append(word)
        return found

    def read(self, sources: Sequence[Any]) -> Iterator[Item]:
        self._cut_off = 0
        sources = [_decoded(one) if isinstance(one, bytes) else one for one in sources]
        with ExitStack() as stack:
            opened = [(source, stack.enter_context(self._open(source))) for source in sources]
            # Every item gets all columns, so that a result's column has one name throughout.
            blank = dict.fromkeys(name for _, rows in opened for name in self._columns_of(rows))
            for source, rows in opened:
                if rows is None:
                    item = Item(f"{source!r:.60}", columns=blank | {self.title: source})
                    yield self._item(item, source, self.given)
                elif isinstance(rows, Lines):
                    yield from self._lines(rows, blank)
                else:
                    for item in row_items(self._typed(rows), self._item):
                        yield dataclasses.replace(item, columns={**blank, **(item.columns or {})})
        if self._cut_off:
            terminal.warn(
                f"{self._cut_off:,} text(s) were cut off after {self.text.max_length} tokens, as in training."
            )

    def prepare(self, items: Sequence[Item]) -> Prepared:
        return Prepared(self._padded([item.value for item in items]), items)

    def is_one(self, given: Any) -> bool:
        return isinstance(given, str | bytes | Path) or is_table(given) or not isinstance(given, Iterable)

    def example(self) -> Example:
        generator = torch.Generator().manual_seed(0)
        tokenizer = self.text.tokenizer

        def row(length: int) -> Whole:
            """Some models need the tokenizer's added tokens, and no others. Those lie at the vocabulary's ends."""
            ids = torch.randint(tokenizer.vocab_size // 4, tokenizer.vocab_size * 3 // 4 + 1, [20], generator=generator)
            texts = [tokenizer.decode(ids.tolist())] * (1 + self.pair)
            return tokenizer.encode_whole([texts], min(length + 3 * self.pair, self.text.max_length))[0]

        first, *others = (self._padded(list(map(row, lengths))) for lengths in ((7, 5), (12, 4, 9), (6,)))
        return Example(first, {name: {1: "length"} for name in first}, others)

    def metadata(self) -> Mapping[str, Any]:
        tokenizer = self.text.tokenizer
        described: dict[str, Any] = {"max_length": self.text.max_length, "pad_id": tokenizer.pad_id}
        described |= {"pair": self._columns} if self.pair else {}
        if isinstance(tokenizer, Characters):
            return described | {"characters": tokenizer.characters}
        assert isinstance(tokenizer, Subwords)
        return described | {"tokenizer": json.loads(tokenizer.as_json()), "chat_template": tokenizer.chat_template}

    def served_fields(self) -> Mapping[str, str]:
        return {str(name): str(name) for name in self._columns} if self.pair else super().served_fields()

    def column_types(self) -> list[Column]:
        """The ways to find the input in a table: as in training, and else by the usual names."""
        usual = Text(usual=(*TEXT_NAMES, (self.title,)))
        if not self.pair:
            return [Text(self._columns), usual] if self._columns else [usual]
        return [Text(self._columns), Text(self._columns[1]), usual] if self._has_a_heading else [Text(self._columns)]

    def given(self, source: Any) -> Any:
        """A line, or what a caller passed, as a value of those types."""
        if self.pair and not self._has_a_heading:
            raise BadRow(f"this model takes two texts. Give a table with the columns {listing(self._columns)}.")
        return texts_in({self.title: source}, [self.title])

    def encode(self, value: Any) -> Any:
        """From such a value to an item's."""
        texts = ["", *value][-2:] if self.pair else [joined(value)]
        (whole,) = self.text.tokenizer.encode_whole([texts], self.text.max_length)
        self._cut_off += whole.length > len(whole.ids)
        return whole

    @property
    def _has_a_heading(self) -> bool:
        """Whether the first of the pair is a subject, which a text may lack."""
        return simplified(str(self._columns[0])) in HEADING_NAMES

    def _padded(self, texts: Sequence[Whole]) -> dict[str, torch.Tensor]:
        type_ids = [text.type_ids for text in texts] if self.pair else None
        return padded([text.ids for text in texts], self.text.tokenizer.pad_id, type_ids)

    def _open(self, source: Any) -> AbstractContextManager[Rows | None]:
        if not isinstance(source, Path):
            return nullcontext(MemoryRows(source) if is_table(source) else None)
        types = self.column_types()
        options = dataclasses.replace(
            self.read_options(source), is_header=lambda cells: any(one.is_in(cells) for one in types)
        )
        is_plain = source.suffix.lower() in (*PLAIN, "")
        return nullcontext(Lines(source, str(source), options)) if is_plain else self.opened(source, options)

    def _columns_of(self, rows: Rows | None) -> list[str]:
        return [self.title] if rows is None else ["line", self.title] if isinstance(rows, Lines) else rows.columns

    def _lines(self, rows: Lines, blank: dict[str, Any]) -> Iterator[Item]:
        for row in rows:
            columns = blank | {"line": row.number, self.title: row.cells["text"]}
            item = Item(rows.name, row=row.number, columns=columns, place=rows.place(row))
            yield self._item(item, row.cells["text"], self.given)

    def _typed(self, rows: Rows) -> TypedRows:
        for column in self.column_types():
            with suppress(MissingColumn):
                return TypedRows(rows, {"input": column})
        raise UsageError(
            f"{rows.name} has no column {' and '.join(map(str, self._columns or [self.title]))}. Name it so in the "
            "header. For a text on each line, give the file the ending .txt."
        )

    def _item(self, item: Item, given: Any, read: Callable[[Any], Any] = lambda value: value) -> Item:
        try:
            return dataclasses.replace(item, value=self.encode(read(given)))
        except (BadRow, UnknownCharacter) as problem:
            return dataclasses.replace(item, problem=str(problem))


class Prompts(Texts):
    """Beginnings for a language model to continue. An item's value is its tokens."""

    usage = "'A PROMPT'"
    title = "prompt"

    def prepare(self, items: Sequence[Item]) -> Prepared:
        return Prepared(padded([item.value for item in items], self.text.tokenizer.pad_id), items)

    def given(self, source: Any) -> Any:
        return [as_text(source, self.title)]

    def encode(self, value: Any) -> list[int]:
        """An empty prompt starts where a document does."""
        tokenizer = self.text.tokenizer
        ids = tokenizer.opening + tokenizer.encode([value[0] if len(value) == 1 else joined(value)])[0]
        if not ids:
            return tokenizer.encode(["\n"])[0] if tokenizer.end_id is None else [tokenizer.end_id]
        return _within_context(ids, self.text)


class ChatPrompts(Prompts):
    """A user's message, or a chat so far, for the assistant to answer. A chat's closing answer is left out."""

    usage = "'A QUESTION'"

    def __init__(
        self,
        text: Tokenization,
        messages_column: str | None = None,
        prompt_column: Names = None,
        system: str | None = None,
        encoding: str | None = None,
        verbatim: bool = False,
    ) -> None:
        super().__init__(text, messages_column or prompt_column or "prompt or messages", encoding)
        self.system = system
        assert isinstance(text.tokenizer, Subwords)
        self._template = ChatTemplate(text.tokenizer)
        self._as_trained = Messages(messages_column, prompt_column, None, system, needs_answer=False, verbatim=verbatim)
        self._usual = Messages(system=system, needs_answer=False, verbatim=verbatim)

    def is_one(self, given: Any) -> bool:
        is_a_chat = isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)
        return (is_a_chat and bool(given[0].keys() & {"role", "from"})) or super().is_one(given)

    def column_types(self) -> list[Column]:
        return [self._as_trained, self._usual]

    def given(self, source: Any, tools: Any = None) -> str:
        messages = source if isinstance(source, list) else [{"role": "user", "content": source}]
        chat = self._usual.chat(messages_in(messages, self._usual.verbatim))
        return json.dumps(chat._replace(tools=tools_in(tools)) if tools else chat, default=str)

    def encode(self, value: Any) -> list[int]:
        chat = Chat.from_json(value)
        asked = chat.with_messages(chat.messages[:-1]) if chat.messages[-1]["role"] == "assistant" else chat
        return _within_context(self.text.tokenizer.encode([self.prompt(asked)])[0], self.text)

    def prompt(self, chat: Chat) -> str:
        return self._template.rendered(chat, is_prompt=True) if self._usual.verbatim else self._template.prompt(chat)


def _within_context(prompt: list[int], text: Tokenization) -> list[int]:
    if text.context and len(prompt) >= text.context:
        raise TooLong(f"the prompt has {len(prompt):,} tokens, and the model takes {text.context:,} with its answer.")
    return prompt


def _decoded(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("These bytes are not UTF-8. Decode them, and give the text.") from None


def files_under(folder: Path) -> list[Path]:
    def is_hidden(path: Path) -> bool:
        return any(part.startswith((".", "~$", "__MACOSX")) for part in path.relative_to(folder).parts)

    return sorted(path for path in folder.rglob("*") if path.is_file() and not is_hidden(path))


def _is_source(path: Path, skip: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not (skip.exists() and skip.samefile(path))
