"""Templates expect one chat in different spellings. Rendering a few made-up chats shows which one is meant."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainkit.data.columns.chat import REASONING_FIELDS, Chat, Message, thought_and_text
from trainkit.data.readers.rows import BadRow

MARK = "QZX0MARK"
"""No template writes it by itself, and none escapes or trims it."""
QUESTION = {"role": "user", "content": "Hello"}
ANSWER = {"role": "assistant", "content": MARK}
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": "look", "arguments": {"at": MARK}}}],
}
RESULT = {"role": "tool", "content": "Seen"}
_PARAMETERS = {"type": "object", "properties": {"at": {"type": "string", "description": "Where"}}, "required": ["at"]}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks", "parameters": _PARAMETERS}}]


@dataclass(frozen=True)
class Dialect:
    content_in_parts: bool = False
    knows_developer: bool = False
    reasoning_in_fields: bool = False
    """Otherwise it stands in the content, in <think> tags."""
    arguments_as_text: bool = False
    short_call_ids: bool = False
    """Mistral's templates insist on nine letters or digits."""

    @staticmethod
    def of(template: str, render: Callable[[Chat], str]) -> "Dialect":
        def shows_the_mark(dialect: Dialect, *messages: Message) -> bool:
            tools = TOOLS if any("tool_calls" in message for message in messages) else None
            try:
                text = render(dialect.spelled(Chat([QUESTION, *messages], tools)))
            except BadRow:
                return False
            return MARK in text and f"'at': '{MARK}'" not in text  # which is how Python prints a dict

        def first_that_shows(options: list[dict[str, bool]], *messages: Message) -> Dialect:
            others = (dataclasses.replace(found, **changes) for changes in [{}, *options])
            return next((other for other in others if shows_the_mark(other, *messages)), found)

        found = Dialect(knows_developer=bool(re.search("""['"]developer['"]""", template)))
        found = first_that_shows([{"content_in_parts": True}], ANSWER)
        found = first_that_shows([{"arguments_as_text": True}, {"short_call_ids": True}], CALL)
        call = {**CALL, "tool_calls": [{"type": "function", "function": {"name": "look", "arguments": {}}}]}
        in_fields = dataclasses.replace(found, reasoning_in_fields=True)
        answers = ({**answer, "reasoning_content": MARK} for answer in ({**ANSWER, "content": "Hi"}, call))
        return in_fields if any(shows_the_mark(in_fields, answer) for answer in answers) else found

    def spelled(self, chat: Chat) -> Chat:
        messages = []
        unanswered: list[dict[str, Any]] = []
        for number, given in enumerate(chat.messages):
            message = {name: value for name, value in given.items() if name != "weight"}
            if message["role"] == "developer" and not self.knows_developer:
                message["role"] = "system"
            elif message["role"] == "assistant":
                self._spell_reasoning(message)
                unanswered = [self._call(one, f"{number} {n}") for n, one in enumerate(message.get("tool_calls", ()))]
                message |= {"tool_calls": list(unanswered)} if unanswered else {}
            elif message["role"] == "tool":
                self._link_to_its_call(message, unanswered)
            messages.append(message | {"content": self.content(message["content"])})
        return chat.with_messages(messages)

    def content(self, text: str) -> Any:
        return [{"type": "text", "text": text}] if self.content_in_parts else text

    def _spell_reasoning(self, answer: Message) -> None:
        thought, text = thought_and_text(answer)
        if self.reasoning_in_fields:
            answer |= {"content": text, **dict.fromkeys(REASONING_FIELDS if thought else (), thought)}
        elif answer.pop("reasoning_content", None):
            answer["content"] = f"<think>\n{thought.strip()}\n</think>\n\n{text}"

    def _call(self, call: dict[str, Any], place: str) -> dict[str, Any]:
        function = call["function"]
        if self.arguments_as_text:
            function = function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}
        return call | {"function": function} | ({"id": _short(call.get("id", place))} if self.short_call_ids else {})

    def _link_to_its_call(self, result: Message, unanswered: list[dict[str, Any]]) -> None:
        """Some templates find a result's function by its name, and others by its id. Data may give neither."""
        if self.short_call_ids and "tool_call_id" in result:
            result["tool_call_id"] = _short(str(result["tool_call_id"]))
        if unanswered:
            call = next((one for one in unanswered if one.get("id") == result.get("tool_call_id")), unanswered[0])
            unanswered.remove(call)
            result.setdefault("name", call["function"]["name"])
            if "id" in call:
                result.setdefault("tool_call_id", call["id"])


def _short(call_id: str) -> str:
    return call_id if len(call_id) == 9 and call_id.isalnum() else hashlib.sha256(call_id.encode()).hexdigest()[:9]
