"""Text for a trained model: strings, lines of a file, or the rows of a table, whose other columns are kept."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from trainkit.data.inputs.base import Example, Input, Item, Prepared
from trainkit.data.text import columns as titles
from trainkit.data.text.chat_template import ChatTemplate
from trainkit.data.text.columns import Columns, Titles
from trainkit.data.text.layout import files_under
from trainkit.data.text.messages import Chat, ChatColumns, messages_in
from trainkit.data.text.rows import PLAIN, SUFFIXES, BadRow, Rows, open_rows, place_of
from trainkit.data.text.samples import padded
from trainkit.data.text.tokenizers import Characters, Subwords, Tokenization, UnknownCharacter
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_lines

RowReader = Callable[[Mapping[str, Any]], Any]
_BARE_NAME = re.compile(r"[\w./~*-]+")
_SIGN_OF_A_PATH = re.compile(r"/|\.\w")
"""Counts only with `--output`: a prompt whose answer is printed may well mention a file."""


class Texts(Input):
    """For a classifier. A string is a text, and a `Path` a file of them. An item's value is its tokens.

    Args:
        text: The run's tokenizer, and where it cuts a text off.
        column: Of a table, as in training.
        encoding: Of files, as in training.
    """

    usage = "texts.csv"
    has_an_item_in_each_source = False
    title = "text"
    """Of the column in which the results repeat a string or a line."""

    def __init__(self, text: Tokenization, column: Titles = None, encoding: str | None = None) -> None:
        self.text = text
        self._column = column
        self._encoding = encoding
        self._cut_off = 0

    def find(self, typed: Sequence[str], skip: Path) -> Sequence[Any]:
        """What could be the name of a file must be one. Anything else is a text."""
        found: list[str | Path] = []
        for word in typed:
            if os.path.isdir(word):  # noqa: PTH112 (never raises, however long the text)
                found += [path for path in files_under(Path(word)) if _is_source(path, skip)]
            elif os.path.exists(word):  # noqa: PTH110
                if not _is_source(Path(word), skip) and Path(word).suffix.lower() in SUFFIXES:
                    raise UsageError(f"--output would replace the input {word}. Name another file.")
                found.append(Path(word))
            elif _BARE_NAME.fullmatch(word) or (skip != Path("-") and _SIGN_OF_A_PATH.search(word)):
                raise UsageError(f"There is no file or folder {word}. For a text, write --text {shlex.quote(word)}.")
            else:
                found.append(word)
        return found

    def read(self, sources: Sequence[Any]) -> Iterator[Item]:
        self._cut_off = 0
        tables = {source: self._open(source) for source in sources if _is_table(source)}
        # A CSV file's columns are those of its first row, so every item gets them all.
        blank = dict.fromkeys(title for source in sources for title in self._titles_of(source, tables))
        for source in sources:
            if _is_table(source):
                yield from self._rows(tables[source], blank)
            elif isinstance(source, Path):
                yield from self._lines(source, blank)
            else:
                yield self._item(f"{source!r:.60}", None, blank | {self.title: source}, self.given, source)
        if self._cut_off:
            terminal.warn(
                f"{self._cut_off:,} text(s) were cut off after {self.text.max_length} tokens, as in training."
            )

    def prepare(self, items: Sequence[Item]) -> Prepared:
        return Prepared(padded([item.value for item in items], self.text.tokenizer.pad_id), items)

    def is_one(self, given: Any) -> bool:
        return isinstance(given, str | Path) or not isinstance(given, Iterable)

    def example(self) -> Example:
        generator = torch.Generator().manual_seed(0)
        tokenizer = self.text.tokenizer

        def row(length: int) -> list[int]:
            """Some models need the tokenizer's added tokens, and no others. Those lie at the vocabulary's ends."""
            ids = torch.randint(tokenizer.vocab_size // 4, tokenizer.vocab_size * 3 // 4 + 1, [20], generator=generator)
            return tokenizer.encode_whole([tokenizer.decode(ids.tolist())], min(length, self.text.max_length))[0][0]

        def batch(*lengths: int) -> dict[str, torch.Tensor]:
            return padded(list(map(row, lengths)), tokenizer.pad_id)

        free_axes = {name: {1: "length"} for name in ("input_ids", "attention_mask")}
        return Example(batch(7, 5), free_axes, others=[batch(12, 4, 9), batch(6)])

    def metadata(self) -> Mapping[str, Any]:
        tokenizer = self.text.tokenizer
        described = {"max_length": self.text.max_length, "pad_id": tokenizer.pad_id}
        if isinstance(tokenizer, Characters):
            return described | {"characters": tokenizer.characters}
        assert isinstance(tokenizer, Subwords)
        return described | {"tokenizer": json.loads(tokenizer.as_json()), "chat_template": tokenizer.chat_template}

    def is_header(self, cells: list[str]) -> bool:
        return titles.has_title(cells, self._column, titles.TEXT_TITLES, titles.SPARE_TEXT_TITLES, (self.title,))

    def row_reader(self, columns: Columns) -> RowReader:
        usual = titles.TEXT_TITLES, titles.SPARE_TEXT_TITLES, (self.title,)
        trained_on = self._column if titles.has_title(columns.rows.titles, self._column) else None
        if not titles.has_title(columns.rows.titles, trained_on, *usual):
            raise no_such_column(columns.rows, self._column or self.title)
        found = columns.require("data.text_column", trained_on, *usual)
        return lambda values: titles.text_in(values, found)

    def given(self, source: Any) -> Any:
        """What `tokens` takes, from a line or from what a caller passed."""
        return titles.text_in({self.title: source}, [self.title])

    def tokens(self, content: Any) -> list[int]:
        ((ids, length),) = self.text.tokenizer.encode_whole([content], self.text.max_length)
        self._cut_off += length > len(ids)
        return ids

    def _open(self, path: Path) -> Rows:
        return open_rows(path, self.is_header, self._encoding)

    def _titles_of(self, source: Any, tables: Mapping[Path, Rows]) -> Iterable[str]:
        if _is_table(source):
            return dict.fromkeys(title for row in tables[source] for title in row.values)
        return ["line", self.title] if isinstance(source, Path) else [self.title]

    def _rows(self, rows: Rows, blank: dict[str, Any]) -> Iterator[Item]:
        read = self.row_reader(Columns(rows))
        for row in rows:
            if row.problem:
                yield Item(place_of(rows.path, row.number), problem=row.problem)
            else:
                yield self._item(str(rows.path), row.number, {**blank, **row.values}, read, row.values)

    def _lines(self, path: Path, blank: dict[str, Any]) -> Iterator[Item]:
        for number, line in enumerate(read_lines(path, self._encoding), start=1):
            if (text := line.removesuffix("\n")).strip():
                yield self._item(str(path), number, blank | {"line": number, self.title: text}, self.given, text)

    def _item(self, source: str, row: int | None, columns: dict[str, Any], read: RowReader, given: Any) -> Item:
        try:
            return Item(source, self.tokens(read(given)), row, columns=columns)
        except (BadRow, UnknownCharacter) as problem:
            return Item(source if row is None else place_of(source, row), problem=str(problem))


class Prompts(Texts):
    """Beginnings for a language model to continue."""

    usage = "'A PROMPT'"
    title = "prompt"

    def given(self, source: Any) -> str:
        return titles.as_text(source, self.title)

    def tokens(self, content: str) -> list[int]:
        """An empty prompt starts where a document does."""
        tokenizer = self.text.tokenizer
        ids = tokenizer.opening + tokenizer.encode([content])[0]
        if not ids:
            return tokenizer.encode(["\n"])[0] if tokenizer.end_id is None else [tokenizer.end_id]
        return _within_context(ids, self.text)


class ChatPrompts(Texts):
    """A user's message, or a chat so far, for the assistant to answer. A chat's closing answer is left out."""

    usage = "'A QUESTION'"
    title = "prompt"

    def __init__(
        self,
        text: Tokenization,
        messages_column: str | None = None,
        prompt_column: Titles = None,
        system: str | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(text, encoding=encoding)
        self.system = system
        assert isinstance(text.tokenizer, Subwords)
        self._template = ChatTemplate(text.tokenizer)
        self._as_trained = ChatColumns(messages_column, prompt_column, None, system)
        self._usual = ChatColumns(system=system)

    def is_one(self, given: Any) -> bool:
        is_a_chat = isinstance(given, list) and bool(given) and isinstance(given[0], Mapping)
        return is_a_chat or super().is_one(given)

    def is_header(self, cells: list[str]) -> bool:
        return any(one.is_header(cells, needs_answer=False) for one in (self._as_trained, self._usual))

    def row_reader(self, columns: Columns) -> RowReader:
        named = self._as_trained.messages or self._as_trained.prompt
        try:
            chosen = self._as_trained if titles.has_title(columns.rows.titles, named) else self._usual
            return chosen.reader(columns, needs_answer=False)
        except titles.MissingColumn:
            raise no_such_column(columns.rows, named or "prompt or messages") from None

    def given(self, source: Any) -> Chat:
        messages = source if isinstance(source, list) else [{"role": "user", "content": source}]
        return self._usual.chat(messages_in(messages))

    def tokens(self, content: Chat) -> list[int]:
        is_answered = content.messages[-1]["role"] == "assistant"
        asked = Chat(content.messages[:-1], content.tools) if is_answered else content
        return _within_context(self._template.prompt(asked), self.text)


def _within_context(prompt: list[int], text: Tokenization) -> list[int]:
    if text.context and len(prompt) >= text.context:
        raise BadRow(f"the prompt has {len(prompt):,} tokens, and the model takes {text.context:,} with its answer.")
    return prompt


def no_such_column(rows: Rows, wanted: Titles) -> UsageError:
    return UsageError(
        f"{rows.path} has no column {' and '.join(titles.as_list(wanted))}. Name it so in the header. "
        "For a text on each line, give the file the ending .txt."
    )


def _is_table(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() not in (*PLAIN, "")


def _is_source(path: Path, skip: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not (skip.exists() and skip.samefile(path))
