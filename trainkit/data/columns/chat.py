"""One form for a chat, which is that of transformers, and how the forms of other tools become it."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from trainkit.data.columns.base import as_text
from trainkit.data.readers.json_rows import parse_literal
from trainkit.data.readers.rows import BadRow

Message = dict[str, Any]
"""`role` and `content`. An answer may have `reasoning_content` and `tool_calls`, and `weight` 0 if it is not scored."""

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    **{role: role for role in ("system", "developer")},
}
_LOSS_FLAGS = ("weight", "train", "training")
_PARTIAL_LOSS_FLAGS = ("train_detail", "training_detail")
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*(.*)", re.DOTALL)


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None
    options: dict[str, Any] | None = None
    """Variables for the template, such as `enable_thinking`."""

    @staticmethod
    def from_json(value: str) -> "Chat":
        return Chat(*json.loads(value))

    def with_messages(self, messages: list[Message]) -> "Chat":
        return self._replace(messages=messages)


def messages_in(value: Any, verbatim: bool = False) -> list[Message]:
    """With `verbatim`, only roles and contents are read, and other fields stay as they are."""
    if not isinstance(value, list) or not value or not all(isinstance(one, Mapping) for one in value):
        raise BadRow('the messages must be a list like [{"role": "user", "content": …}, …].')
    return [_message(one, number, verbatim) for number, one in enumerate(value, start=1)]


def tools_in(value: Any) -> list[Any]:
    """LLaMA-Factory, and OpenAI's older `functions`, give each function without the wrapper that templates expect."""
    if not isinstance(value, list) or not all(isinstance(one, Mapping) for one in value):
        raise BadRow('the tools must be a list like [{"type": "function", "function": {"name": …}}, …].')
    functions = [one.get("function") or {key: item for key, item in one.items() if key != "type"} for one in value]
    if not all(isinstance(one, Mapping) and isinstance(one.get("name"), str) for one in functions):
        raise BadRow("a tool has no name. Give each function one.")
    return [{"type": "function", "function": one} for one in functions]


def thought_and_text(message: Message) -> tuple[str, str]:
    """An answer's reasoning, whether it has a field of its own or stands in <think> tags, and the rest."""
    if "reasoning_content" not in message and (found := _THOUGHT.fullmatch(message["content"])):
        return found[1].strip(), found[2]
    return message.get("reasoning_content", ""), message["content"]


def _message(given: Mapping[str, Any], number: int, verbatim: bool) -> Message:
    # Parquet gives every message all the fields that any has.
    message = {name: value for name, value in given.items() if value is not None}
    stated = message.pop("role", None) or message.pop("from", None)
    role = _ROLES.get(str(stated).lower())
    if role is None:
        raise BadRow(f"message {number} has the role {stated!r}. Use system, user, assistant or tool.")
    content = message.pop("content") if message.get("content", "") != "" else message.pop("value", None)
    if role == "tool" and not isinstance(content, str | None) and not _is_parts(content):
        content = json.dumps(content, ensure_ascii=False, default=str)
    message |= {"role": role, "content": _content(content, number)}
    if not verbatim:
        _read_loss_flags(message, number)
    if not verbatim and role == "assistant":
        _read_answer(message, number, is_a_call=str(stated).lower() == "function_call")
    if not message["content"].strip() and role in ("user", "assistant") and not message.get("tool_calls"):
        raise BadRow(f"message {number} has no content.")
    return message


def _is_parts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(part, Mapping) and part.get("type") == "text" for part in value)


def _content(value: Any, number: int) -> str:
    what = f"content of message {number}"
    if not isinstance(value, list):
        return as_text(value, what)
    if not _is_parts(value):
        raise BadRow(f"the {what} has parts that are not text.")
    if any(part.get(flag) in (0, False) for part in value for flag in _LOSS_FLAGS):
        raise BadRow(f"the {what} excludes a part from the loss, but an answer is scored whole. Flag the message.")
    return "".join(as_text(part.get("text", part.get("value")), what) for part in value)


def _read_loss_flags(message: Message, number: int) -> None:
    for name in _PARTIAL_LOSS_FLAGS:
        if message.pop(name, None):
            raise BadRow(f"message {number} has a {name}, but an answer is scored whole. Use `train` instead.")
    for name, flag in [(name, message.pop(name)) for name in _LOSS_FLAGS if name in message]:
        if flag not in (0, 1):
            raise BadRow(f"message {number} has the {name} {flag!r}. Give 1 to score an answer, or 0 not to.")
        if flag and message["role"] != "assistant" and name != "weight":
            raise BadRow(f"message {number} is flagged for training, but only answers are scored. Remove its {name}.")
        if not flag and message["role"] == "assistant":
            message["weight"] = 0


def _read_answer(message: Message, number: int, is_a_call: bool) -> None:
    thoughts = [as_text(message.pop(name, None), f"{name} of message {number}") for name in REASONING_FIELDS]
    if thought := next(filter(str.strip, thoughts), None):
        message["reasoning_content"] = thought
    message["content"] = message["content"] or as_text(message.pop("refusal", None), f"refusal of message {number}")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if is_a_call:  # ShareGPT's, whose text is the call
        thought, calls = thought_and_text(message)
        message |= {"content": "", **({"reasoning_content": thought} if thought else {})}
    if calls := calls and _parsed(calls, f"tool calls of message {number}"):
        message["tool_calls"] = [_call(one, number) for one in (calls if isinstance(calls, list) else [calls])]


def _call(given: Any, number: int) -> dict[str, Any]:
    given = _parsed(given, f"tool calls of message {number}")
    function = (given.get("function") or given) if isinstance(given, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise BadRow(f'message {number} has a tool call that is not like {{"name": …, "arguments": …}}.')
    what = f"arguments of the tool call in message {number}"
    arguments = _parsed(function.get("arguments") or function.get("parameters") or {}, what)
    if not isinstance(arguments, Mapping):
        raise BadRow(f"the {what} are not a JSON object.")
    identity = {"id": str(given["id"])} if given.get("id") else {}
    return {**identity, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _parsed(value: Any, what: str) -> Any:
    try:
        return parse_literal(value) if isinstance(value, str) else value
    except ValueError:
        raise BadRow(f"the {what} are not JSON.") from None
