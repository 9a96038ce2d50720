"""A row as two chats that begin alike: one ends with the chosen answer, and the other with the rejected one."""

import json
import operator
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, as_list, as_text, has_name
from trainkit.data.columns.chat import Chat, Message, messages_in
from trainkit.data.columns.messages import Messages, spells_messages
from trainkit.data.readers.rows import BadRow, Rows

_CHOSEN_NAMES = ("chosen", "chosenresponse", "responsechosen", "preferred")
_REJECTED_NAMES = ("rejected", "rejectedresponse", "responserejected", "dispreferred")
_TURN = re.compile(r"(?:^|\n\n)(Human|Assistant):")
"""Of the transcripts in Anthropic's HH-RLHF."""


@dataclass(frozen=True)
class Preference(Column):
    """A value is JSON: the prompt as a `Chat`, and the messages that follow it in each of the two."""

    prompt: Messages
    chosen: str | None = None
    rejected: str | None = None

    arrow_type = pa.large_string()

    def is_in(self, header: list[str]) -> bool:
        return has_name(header, self.chosen, _CHOSEN_NAMES) and has_name(header, self.rejected, _REJECTED_NAMES)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        columns = [
            rows.require("data.chosen_column", self.chosen, _CHOSEN_NAMES),
            rows.require("data.rejected_column", self.rejected, _REJECTED_NAMES),
        ]
        is_explicit = self.prompt.messages or self.prompt.prompt or self.prompt.is_in(rows.columns)
        asking = self.prompt.bind(rows, taken) if is_explicit else None
        # Without a prompt, the system message and the tools still come from their columns.
        whole = Messages(columns[0], system=self.prompt.system, needs_answer=False).bind(rows, taken)

        def parse(cells: Cells) -> str:
            chosen, rejected = (_side(self.prompt, rows, cells, column) for column in columns)
            if isinstance(chosen, str) and isinstance(rejected, str) and asking is None:
                chosen, rejected = _with_shared_prompt(chosen, rejected)
            chosen, rejected = (
                messages_in([_said(one)]) if isinstance(one, str) else one for one in (chosen, rejected)
            )
            if chosen == rejected:
                raise BadRow("the chosen and the rejected answer are the same.")
            shared = sum(takewhile(bool, map(operator.eq, chosen, rejected)))
            answers = chosen[shared:], rejected[shared:]
            if not all(one and one[0]["role"] == one[-1]["role"] == "assistant" for one in answers):
                raise BadRow(
                    "the chosen and the rejected chat must begin with the same prompt, and end with an answer."
                )
            if chosen[0]["role"] != "assistant":  # they hold their prompt, which a column may only repeat
                prompt = Chat.from_json(whole.parse({**cells, columns[0]: chosen[:shared]}))
            elif asking:
                prompt = Chat.from_json(asking.parse(cells))
                prompt = prompt.with_messages(prompt.messages + chosen[:shared])
            else:
                raise BadRow("it has no prompt. Add a column prompt, or begin both chats with it.")
            if prompt.messages[-1]["role"] == "assistant":
                raise BadRow("its prompt ends with an answer. End it with the question.")
            return json.dumps([prompt, *answers], default=str)

        return Binding(list(dict.fromkeys([*(asking.sources if asking else ()), *whole.sources, *columns])), parse)


def _side(reader: Messages, rows: Rows, cells: Cells, column: str) -> str | list[Message]:
    """A text, or messages. LLaMA-Factory gives one message by itself."""
    cell = cells.get(column)
    if isinstance(cell, list | Mapping) or spells_messages(cell):
        return messages_in(as_list(reader.structured(rows, cells, column)))
    if not (text := as_text(cell, column)).strip():
        raise BadRow(f"the {column} answer is empty.")
    return text


def _with_shared_prompt(chosen: str, rejected: str) -> tuple[list[Message], list[Message]]:
    """Of two transcripts, their turns. Of other texts, the words that they begin with are the prompt."""
    if _TURN.match(chosen) and _TURN.match(rejected):
        return _turns_in(chosen), _turns_in(rejected)
    shared = re.sub(r"\S*\Z", "", os.path.commonprefix([chosen, rejected]))  # noqa: RUF071
    prompt = [_said(shared.strip(), "user")] if shared.strip() else []
    one, other = (messages_in([*prompt, _said(text[len(shared) :])]) for text in (chosen, rejected))
    return one, other


def _turns_in(transcript: str) -> list[Message]:
    _, *parts = _TURN.split(transcript)
    return messages_in([_said(text.strip(), role) for role, text in zip(parts[::2], parts[1::2], strict=True)])


def _said(content: str, role: str = "assistant") -> dict[str, Any]:
    return {"role": role, "content": content}
