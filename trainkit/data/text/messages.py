"""A row as a chat: from `messages` in their usual forms, or from a prompt and an answer."""

import ast
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainkit.data.text.columns import Columns, Titles, as_text, has_title, is_empty, text_in
from trainkit.data.text.rows import BadRow

Message = dict[str, Any]

_MESSAGES_TITLES = ("messages", "conversations", "conversation", "chat", "dialogue")
_PROMPT_TITLES = ("prompt", "instruction", "question", "query", "problem", "mr")
_CONTEXT_TITLES = ("input", "context")
"""Beside a prompt, they follow it. Alone, they are the prompt."""
_ANSWER_TITLES = ("answer", "completion", "response", "output", "target", "solution", "reference", "ref")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
    **{role: role for role in ("system", "developer", "tool")},
}


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None


@dataclass(frozen=True)
class ChatColumns:
    messages: str | None = None
    prompt: Titles = None
    answer: str | None = None
    system: str | None = None
    """The message for chats that begin with none."""

    def is_header(self, cells: list[str], needs_answer: bool = True) -> bool:
        has_prompt = has_title(cells, self.prompt, _PROMPT_TITLES, _CONTEXT_TITLES)
        has_answer = not needs_answer or has_title(cells, self.answer, _ANSWER_TITLES)
        return has_title(cells, self.messages, _MESSAGES_TITLES) or (has_prompt and has_answer)

    def reader(self, columns: Columns, needs_answer: bool = True) -> Callable[[Mapping[str, Any]], Chat]:
        names_a_pair = self.prompt or self.answer
        whole = None if names_a_pair else columns.find("data.messages_column", self.messages, _MESSAGES_TITLES)
        prompts = [] if whole else self._prompt_titles(columns)
        answers = columns.require("data.answer_column", self.answer, _ANSWER_TITLES) if prompts and needs_answer else []
        system = columns.find("data.system", None, ("system", "systemprompt"))
        tools = columns.find("", None, ("tools",))

        def read(values: Mapping[str, Any]) -> Chat:
            if whole:
                messages = messages_in(_structured(values.get(whole), whole))
            else:
                messages = _turns(values, prompts, "user") + (_turns(values, answers, "assistant") if answers else [])
            offered = None if tools is None or is_empty(values.get(tools)) else _structured(values[tools], tools)
            return self.chat(messages, as_text(values.get(system), system) if system else "", offered)

        return read

    def chat(self, messages: list[Message], system: str = "", tools: list[Any] | None = None) -> Chat:
        if (system := system or self.system or "") and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        return Chat(messages, tools or None)

    def _prompt_titles(self, columns: Columns) -> list[str]:
        titles = columns.require("data.prompt_column", self.prompt, _PROMPT_TITLES, _CONTEXT_TITLES, ("text",))
        context = None if self.prompt else columns.find("data.prompt_column", None, _CONTEXT_TITLES)
        return titles if context in (None, *titles) else [*titles, str(context)]


def messages_in(value: Any) -> list[Message]:
    if not isinstance(value, list) or not value or not all(isinstance(one, Mapping) for one in value):
        raise BadRow('the messages must be a list like [{"role": "user", "content": …}, …].')
    return [_message(one, number) for number, one in enumerate(value, start=1)]


def _turns(values: Mapping[str, Any], titles: list[str], role: str) -> list[Message]:
    if isinstance(values.get(titles[0]), list):
        return messages_in(values[titles[0]])
    return [{"role": role, "content": text_in(values, titles)}]


def _structured(value: Any, title: str) -> Any:
    """A table's cell holds JSON, or what Python prints."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value, strict=False)
    with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
        return ast.literal_eval(value.strip())
    raise BadRow(f"the {title} are not a JSON list.")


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
    title = f"content of message {number}"
    if not isinstance(value, list):
        return as_text(value, title)
    if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in value):
        raise BadRow(f"the {title} has parts that are not text.")
    return "".join(as_text(part.get("text"), title) for part in value)
