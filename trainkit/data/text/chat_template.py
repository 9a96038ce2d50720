"""Tokenises a chat with the model's template, and finds the assistant's tokens in it.

Stock templates do not mark them, and may trim an answer, wrap it or write a system message. So each answer is found
by rendering the chat again with a stand-in for that answer: where the two texts differ, the answer is. What the
template puts between a prompt and its answer counts too, since the model will have to write it.
"""

import bisect
import datetime
import functools
import os
from typing import Any

from trainkit.data.columns.messages import Chat
from trainkit.data.readers.rows import BadRow
from trainkit.data.text.tokenizers import Subwords
from trainkit.foundations.errors import UsageError, in_brief

PLAIN_TEMPLATE = (
    "{{ bos_token if bos_token is defined and bos_token != eos_token }}"
    "{% for message in messages %}"
    "{{ message.role | capitalize }}: {{ message.content | trim }}{{ eos_token if message.role == 'assistant' }}"
    "{{ '\\n' }}"
    "{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
"""For models that come without one. It needs no new token."""

_STAND_IN = "\U000f0001"  # of a private plane, so no real answer begins or ends with it
_GREETING = Chat([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])


class ChatTemplate:
    def __init__(self, tokenizer: Subwords) -> None:
        self._tokenizer = tokenizer

    def prompt(self, chat: Chat) -> list[int]:
        """Up to where the assistant's next answer begins."""
        return self._tokenizer.encode([self._rendered(chat, add_generation_prompt=True)])[0]

    def encode(self, chat: Chat) -> tuple[list[int], list[bool]]:
        """The tokens, and for each whether it is of an answer or closes one. Nothing follows the last that is."""
        text = self._rendered(chat)
        encoding = self._tokenizer.backend.encode(text, add_special_tokens=False)
        ids, offsets = encoding.ids, encoding.offsets
        scored = [False] * len(ids)
        last = 0
        for turn, message in enumerate(chat.messages):
            if message["role"] == "assistant":
                start, end = self._answer_span(chat, turn, text)
                first = bisect.bisect_right(offsets, start, key=lambda offset: offset[1])
                last = self._closing_token(text, ids, offsets, end) + 1
                scored[first:last] = [True] * (last - first)
        return ids[: last or None], scored[: last or None]

    @functools.cached_property
    def end_id(self) -> int:
        """Of the token that closes an answer, at which generation stops."""
        try:
            return self.encode(_GREETING)[0][-1]
        except BadRow as problem:
            raise UsageError(f"The chat template cannot be used: {problem} Try data.chat_template=plain.") from None

    def unseen_end_of_prompts(self) -> str:
        """What a prompt ends with, but no training chat has in that place."""
        prompt = self._prompt_before(_GREETING, 1)
        return prompt.removeprefix(os.path.commonprefix([prompt, self._rendered(_GREETING)]))  # noqa: RUF071

    def _answer_span(self, chat: Chat, turn: int, text: str) -> tuple[int, int]:
        messages = [*chat.messages[:turn], {"role": "assistant", "content": _STAND_IN}, *chat.messages[turn + 1 :]]
        before, found, after = self._rendered(Chat(messages, chat.tools)).partition(_STAND_IN)
        start = len(os.path.commonprefix([text, before]))  # noqa: RUF071
        end = len(text) - len(os.path.commonprefix([text[start:][::-1], after[::-1]]))  # noqa: RUF071
        if not found or start == end:
            raise BadRow(f"the template leaves out message {turn + 1}.")
        if turn and text.startswith(prompt := self._prompt_before(chat, turn)):
            start = min(start, len(prompt))
        return start, end

    def _prompt_before(self, chat: Chat, turn: int) -> str:
        return self._rendered(Chat(chat.messages[:turn], chat.tools), add_generation_prompt=True)

    def _closing_token(self, text: str, ids: list[int], offsets: list[tuple[int, int]], end: int) -> int:
        """The place of the special token that follows an answer, with at most white space between them."""
        for place in range(bisect.bisect_right(offsets, end, key=lambda offset: offset[1]), len(ids)):
            following = text[end : offsets[place][1]].strip()
            if following and ids[place] in self._special_ids:
                return place
            if following:
                break
        raise BadRow("no end token closes the answer, so the model would never learn to stop.")

    @functools.cached_property
    def _special_ids(self) -> set[int]:
        return set(self._tokenizer.backend.get_added_tokens_decoder())

    def _rendered(self, chat: Chat, **options: Any) -> str:
        render = self._tokenizer.for_transformers.apply_chat_template
        try:
            return render(chat.messages, tools=chat.tools, tokenize=False, strftime_now=_fixed_date, **options)
        except Exception as error:  # a template can raise anything
            raise BadRow(f"the chat template refuses it: {in_brief(error, 160).rstrip('.')}.") from None


def _fixed_date(form: str) -> str:
    """Some templates write today's date, and a run must not depend on the day on which it is resumed."""
    return datetime.date(2025, 1, 1).strftime(form)
