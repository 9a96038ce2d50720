"""A row as a chat: from `messages` in their usual forms, or from a prompt and an answer."""

import functools
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, Names, as_list, as_text, has_name, is_empty
from trainkit.data.columns.chat import Chat, Message, messages_in, tools_in
from trainkit.data.columns.text import joined, texts_in
from trainkit.data.readers.json_rows import parse_literal
from trainkit.data.readers.rows import BadRow, Blob, Rows

_MESSAGES_NAMES = ("messages", "conversations", "conversation", "chat", "dialogue")
_PROMPT_NAMES = ("prompt", "instruction", "question", "query", "problem", "mr")
_CONTEXT_NAMES = ("input", "context")
"""Beside a prompt, they follow it. Alone, they are the prompt."""
_ANSWER_NAMES = ("answer", "completion", "response", "output", "target", "solution", "reference", "ref")
_MEDIA_NAMES = ("images", "videos", "audios")
_VERDICT_NAMES = ("kto_tag", "label")
_SPEAKER = re.compile(r"""["'](role|from)["']\s*:\s*["'](user|human|assistant|gpt)["']""")
_CONTENT = re.compile(r"""["'](content|value|tool_calls)["']\s*:""")


@dataclass(frozen=True)
class Messages(Column):
    """A value is a `Chat` as JSON, since Arrow would give every message all the fields that any has."""

    messages: str | None = None
    prompt: Names = None
    answer: str | None = None
    system: str | None = None
    """The message for chats that begin with none."""
    needs_answer: bool = True
    verbatim: bool = False
    """Whether messages and tools stay as they are written, and no further column is read."""

    arrow_type = pa.large_string()

    def is_in(self, header: list[str]) -> bool:
        has_prompt = has_name(header, self.prompt, _PROMPT_NAMES, _CONTEXT_NAMES)
        has_answer = not self.needs_answer or has_name(header, self.answer, _ANSWER_NAMES)
        return has_name(header, self.messages, _MESSAGES_NAMES) or (has_prompt and has_answer)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        names_a_pair = self.prompt or self.answer
        whole = None if names_a_pair else rows.find("data.messages_column", self.messages, _MESSAGES_NAMES)
        prompts = [] if whole else self._prompt_columns(rows)
        needs_answer = prompts and self.needs_answer
        answers = [rows.require("data.answer_column", self.answer, _ANSWER_NAMES)] if needs_answer else []
        system = rows.find("data.system", None, ("system", "systemprompt"))
        tools = rows.find("", None, ("tools",), () if self.verbatim else ("functions",))
        history = None if self.verbatim or whole else rows.find("", None, ("history",))
        options = None if self.verbatim else rows.find("", None, ("chattemplatekwargs",))

        def parse(cells: Cells) -> str:
            structured = functools.partial(self.structured, rows, cells)

            def turns(columns: list[str], role: str) -> list[Message]:
                if isinstance(cell := cells.get(columns[0]), list) or (spells_messages(cell) and not self.verbatim):
                    return messages_in(as_list(structured(columns[0])), self.verbatim)
                return [{"role": role, "content": joined(texts_in(cells, columns))}]

            messages = messages_in(structured(whole), self.verbatim) if whole else turns(prompts, "user")
            answer = turns(answers, "assistant") if answers else []
            offered, variables = structured(tools), structured(options)
            if not self.verbatim:
                _refuse_other_meanings(cells, self.needs_answer)
                if not isinstance(variables, Mapping | None):
                    raise BadRow(f"the {options} are not a JSON object.")
                context = [{**one, "weight": 0} if answer and one["role"] == "assistant" else one for one in messages]
                messages = _earlier_turns(structured(history)) + context
                offered = offered and tools_in(offered)
            chat = self.chat(messages + answer, as_text(cells.get(system), system) if system else "")
            return json.dumps(Chat(chat.messages, offered or None, variables), default=str)

        return Binding([name for name in (system, history, whole, *prompts, *answers, tools, options) if name], parse)

    def structured(self, rows: Rows, cells: Cells, column: str | None) -> Any:
        """A cell's lists and objects."""
        if column is None or is_empty(cell := cells.get(column)):
            return None
        return _structured(_without_nulls(cell) if rows.pads_with_nulls and not self.verbatim else cell, column)

    def chat(self, messages: list[Message], system: str = "") -> Chat:
        has_one = messages[0]["role"] == "system" or (messages[0]["role"] == "developer" and not self.verbatim)
        if (system := system or self.system or "") and not has_one:
            messages = [{"role": "system", "content": system}, *messages]
        return Chat(messages)

    def _prompt_columns(self, rows: Rows) -> list[str]:
        usual = _PROMPT_NAMES, _CONTEXT_NAMES, ("text",)
        found = [rows.require("data.prompt_column", name, *usual) for name in as_list(self.prompt) or [None]]
        context = None if self.prompt else rows.find("data.prompt_column", None, _CONTEXT_NAMES)
        return found if context in (None, *found) else [*found, str(context)]


def spells_messages(cell: Any) -> bool:
    """As a CSV file holds them. Other JSON is an ordinary text."""
    is_json = isinstance(cell, str) and cell.startswith(("[{", "{")) and cell.endswith(("}]", "}"))
    return bool(is_json and _SPEAKER.search(cell) and _CONTENT.search(cell))


def _structured(value: Any, column: str) -> Any:
    """A cell holds a list, or JSON, or what Python prints. So may each item, in Arrow's JSON type."""
    if isinstance(value, str | Blob):
        try:
            value = parse_literal(as_text(value, column))
        except ValueError:
            raise BadRow(f"the {column} are not a JSON list.") from None
    if not isinstance(value, list):
        return value
    return [_structured(one, column) if isinstance(one, str) and one.startswith("{") else one for one in value]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _earlier_turns(history: Any) -> list[Message]:
    """Alpaca's `history`, whose answers are scored too."""
    if not history:
        return []
    if isinstance(history, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in history):
        roles = "user", "assistant"
        history = [{"role": role, "content": text} for pair in history for role, text in zip(roles, pair, strict=True)]
    elif not isinstance(history, list) or not isinstance(history[0], Mapping):
        raise BadRow(
            "the history must be a list of [prompt, answer] pairs. If the column holds something else, rename it."
        )
    return messages_in(history)


def _refuse_other_meanings(cells: Cells, is_trained_on: bool) -> None:
    for name in _MEDIA_NAMES:
        if isinstance(cells.get(name), list) and cells[name]:
            raise BadRow(f"it has {name}, and only text reaches the model. Remove the row, or the column.")
    for name in _VERDICT_NAMES if is_trained_on else ():
        if str(cells.get(name)).lower() == "false":
            raise BadRow(f"its {name} is false, which marks a bad answer. Remove the row, or rename the column.")
