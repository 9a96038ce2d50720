"""A row as a chat: from `messages` in their usual forms, or from a prompt and an answer."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, Names, as_list, as_text, has_name, is_empty
from trainkit.data.columns.text import joined, texts_in
from trainkit.data.readers.json_rows import parse_literal
from trainkit.data.readers.rows import BadRow, Blob, Rows

Message = dict[str, Any]

_MESSAGES_NAMES = ("messages", "conversations", "conversation", "chat", "dialogue")
_PROMPT_NAMES = ("prompt", "instruction", "question", "query", "problem", "mr")
_CONTEXT_NAMES = ("input", "context")
"""Beside a prompt, they follow it. Alone, they are the prompt."""
_ANSWER_NAMES = ("answer", "completion", "response", "output", "target", "solution", "reference", "ref")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
    **{role: role for role in ("system", "developer", "tool")},
}


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None

    @staticmethod
    def from_json(value: str) -> "Chat":
        return Chat(*json.loads(value))


@dataclass(frozen=True)
class Messages(Column):
    """A value is a `Chat` as JSON, since Arrow would give every message all the fields that any has."""

    messages: str | None = None
    prompt: Names = None
    answer: str | None = None
    system: str | None = None
    """The message for chats that begin with none."""
    needs_answer: bool = True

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
        tools = rows.find("", None, ("tools",))

        def parse(cells: Cells) -> str:
            if whole:
                messages = messages_in(_structured(cells.get(whole), whole))
            else:
                messages = _turns(cells, prompts, "user") + (_turns(cells, answers, "assistant") if answers else [])
            offered = None if tools is None or is_empty(cells.get(tools)) else _structured(cells[tools], tools)
            chat = self.chat(messages, as_text(cells.get(system), system) if system else "", offered)
            return json.dumps(chat, default=str)

        return Binding([name for name in (system, whole, *prompts, *answers, tools) if name], parse)

    def chat(self, messages: list[Message], system: str = "", tools: list[Any] | None = None) -> Chat:
        if (system := system or self.system or "") and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        return Chat(messages, tools or None)

    def _prompt_columns(self, rows: Rows) -> list[str]:
        usual = _PROMPT_NAMES, _CONTEXT_NAMES, ("text",)
        found = [rows.require("data.prompt_column", name, *usual) for name in as_list(self.prompt) or [None]]
        context = None if self.prompt else rows.find("data.prompt_column", None, _CONTEXT_NAMES)
        return found if context in (None, *found) else [*found, str(context)]


def messages_in(value: Any) -> list[Message]:
    if not isinstance(value, list) or not value or not all(isinstance(one, Mapping) for one in value):
        raise BadRow('the messages must be a list like [{"role": "user", "content": …}, …].')
    return [_message(one, number) for number, one in enumerate(value, start=1)]


def _turns(cells: Cells, columns: list[str], role: str) -> list[Message]:
    if isinstance(cells.get(columns[0]), list):
        return messages_in(_structured(cells[columns[0]], columns[0]))
    return [{"role": role, "content": joined(texts_in(cells, columns))}]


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


def _message(given: Mapping[str, Any], number: int) -> Message:
    # Parquet gives every message all the fields that any has.
    message = {name: value for name, value in given.items() if value is not None}
    stated = message.pop("role", None) or message.pop("from", None)
    role = _ROLES.get(str(stated).lower())
    if role is None:
        raise BadRow(f"message {number} has the role {stated!r}. Use system, user, assistant or tool.")
    if message.get("weight", 1) != 1:
        raise BadRow(f"message {number} has a weight, but every answer is scored alike. Remove it.")
    content = _content(message.pop("content", None) or message.pop("value", None), number)
    if not content.strip() and role in ("user", "assistant") and not message.get("tool_calls"):
        raise BadRow(f"message {number} has no content.")
    return {**message, "role": role, "content": content}


def _content(value: Any, number: int) -> str:
    what = f"content of message {number}"
    if not isinstance(value, list):
        return as_text(value, what)
    if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in value):
        raise BadRow(f"the {what} has parts that are not text.")
    return "".join(as_text(part.get("text"), what) for part in value)
