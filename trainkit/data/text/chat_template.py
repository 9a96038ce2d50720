"""A model's chat template, asked two things: the prompt for a turn, and what the model should write after that prompt.

Training and `predict` both get their prompts here. Stock templates do not mark the answer, and may write a turn
differently once it is no longer the last. So an answer is always found in the chat that ends with it.
"""

import datetime
import functools
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from trainkit.data.columns.chat import Chat, Message, thought_and_text
from trainkit.data.readers.rows import BadRow, TemplateLimit
from trainkit.data.text.chat_dialect import ANSWER, CALL, MARK, QUESTION, RESULT, TOOLS, Dialect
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

NO_END_TOKEN = "no end token closes the answer, so the model would never learn to stop."
_USE_ANOTHER = "data.chat_template can name another template."
_DIRECTIVES = [f"%{letter}" for letter in (*"aAbBdHIjmMpSyY", "-d", "-m")]
# Some templates write today's date, and a run must not depend on the day on which it is resumed.
_FIXED_DATE = "{%% macro strftime_now(form) %%}{{ form%s }}{%% endmacro %%}\n" % "".join(  # noqa: UP031
    f" | replace('{directive}', '{datetime.date(2025, 1, 1).strftime(directive)}')" for directive in _DIRECTIVES
)


class _Ending(NamedTuple):
    """How a template closes a chat's last answer."""

    end_id: int
    trailer: str = ""
    """What it writes after the end token."""
    is_implied: bool = False
    """It writes none, and the model stops at the token that opens the next message."""


class ChatTemplate:
    def __init__(self, tokenizer: Subwords) -> None:
        self._tokenizer = tokenizer
        self._source = tokenizer.chat_template or ""
        self._leaves_out = functools.lru_cache(256)(self._find_what_is_left_out)

    def prompt(self, chat: Chat) -> str:
        """Up to where the assistant's next answer begins. Raises `BadRow` if the template drops a part of the chat."""
        self._refuse_omissions(chat, is_prompt=True)
        return self._written(chat, is_prompt=True)

    def answer(self, chat: Chat, prompt: str) -> str:
        """What the model should write for the chat's last message, with its end token. `prompt` is that of the rest."""
        message = chat.messages[-1]
        if "tool_calls" in message:
            self._refuse_omissions(chat, is_prompt=False)
        thought, text = thought_and_text(message)
        written = self._with_thought(self._after_prompt(chat, prompt), thought, prompt)
        for what, part in ("reasoning", thought), ("text", text):
            if "".join(part.split()) not in "".join(written.split()):
                raise TemplateLimit(f"the chat template leaves out the {what} of an answer. {_USE_ANOTHER}")
        ending = self._call_ending if "tool_calls" in message and self._call_ending else self._text_ending
        end_token = self._tokenizer.decode([ending.end_id])
        written = written + end_token if ending.is_implied else written.removesuffix(ending.trailer).rstrip()
        stops = [found.end() for found in self._stop_pattern.finditer(written)]
        if not stops:
            raise TemplateLimit(f"{NO_END_TOKEN} {_USE_ANOTHER}")
        if stops != [len(written)]:
            raise BadRow(f"an answer goes on after {written[: stops[0]][-30:]!r}, where the model stops. Remove that.")
        return written

    @functools.cached_property
    def end_ids(self) -> list[int]:
        """Of the tokens that close an answer and a tool call."""
        try:
            return list(dict.fromkeys(one.end_id for one in (self._text_ending, self._call_ending) if one))
        except BadRow as problem:
            reason = str(problem).removesuffix(_USE_ANOTHER).strip()
            raise UsageError(f"The chat template cannot be used: {reason} Try data.chat_template=plain.") from None

    def without_markup(self, written: str, is_finished: bool = True) -> str:
        """What the model wrote before its end token, less what the template puts around every answer."""
        before, after = self._around_an_answer
        if is_finished:
            return written.removeprefix(before).removesuffix(after)
        text = "" if before.startswith(written) else written.removeprefix(before)
        return text.removesuffix(next(after[:n] for n in range(len(after), -1, -1) if text.endswith(after[:n])))

    def with_system(self, system: str) -> str:
        """The template's source, with this message for the chats that begin with none."""
        message = json.dumps({"role": "system", "content": self._dialect.content(system)}, ensure_ascii=False)
        lacks_one = "messages[0]['role'] not in ('system', 'developer')"
        return f"{{% if {lacks_one} %}}{{% set messages = [{message}] + messages %}}{{% endif %}}\n{self._source}"

    def rendered(self, chat: Chat, is_prompt: bool = False) -> str:
        """The messages as they stand."""
        try:
            return self._tokenizer.for_transformers.apply_chat_template(
                chat.messages,
                tools=chat.tools,
                chat_template=_FIXED_DATE * ("strftime_now" in self._source) + self._source,
                tokenize=False,
                add_generation_prompt=is_prompt,
                **chat.options or {},
            )
        except UsageError:
            raise
        except Exception as error:  # a template can raise anything
            raise TemplateLimit(
                f"the chat template refuses it: {in_brief(error, 160).rstrip('.')}. {_USE_ANOTHER}"
            ) from None

    def _written(self, chat: Chat, is_prompt: bool = False) -> str:
        return self.rendered(self._dialect.spelled(chat), is_prompt)

    def _after_prompt(self, chat: Chat, prompt: str) -> str:
        whole = self._written(chat)
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        # The two may differ anywhere, so compare only what follows the message before the answer.
        *earlier, previous, answer = chat.messages
        asked = [*earlier, previous | {"content": previous["content"] + MARK}]
        opening = self._written(chat.with_messages(asked), is_prompt=True).rpartition(MARK)[2]
        _, found, closing = self._written(chat.with_messages([*asked, answer])).rpartition(MARK)
        if not found:
            raise TemplateLimit(f"the chat template leaves out the message before an answer. {_USE_ANOTHER}")
        shared = os.path.commonprefix([self._pieces(opening), self._pieces(closing)])  # noqa: RUF071
        prefill, written = (text[sum(map(len, shared)) :] for text in (opening, closing))
        if prefill.strip() and thought_and_text(answer)[0] and not _opens_a_thought(prompt):
            raise TemplateLimit(self._no_room_to_think)
        return written

    def _with_thought(self, written: str, thought: str, prompt: str) -> str:
        """DeepSeek's templates strip the reasoning even from the last answer, though their models write it."""
        is_open, thought = _opens_a_thought(prompt), thought.strip()
        if is_open and written.lstrip().startswith("</think>"):
            return thought + written
        if thought and prompt.rstrip().endswith("</think>"):
            raise TemplateLimit(self._no_room_to_think)
        if "</think>" in written:
            return written
        if is_open or (thought and "</think>" in self._source and not self._dialect.reasoning_in_fields):
            return "<think>\n" * (not is_open) + f"{thought}\n</think>\n\n{written.lstrip()}"
        return written

    @property
    def _no_room_to_think(self) -> str:
        switch = "enable_thinking" if "enable_thinking" in self._source else "thinking"
        return (
            "an answer has reasoning, but the chat template's prompt turns thinking off. "
            f"Set +data.template_options.{switch}=true, or name another with data.chat_template."
        )

    def _refuse_omissions(self, chat: Chat, is_prompt: bool) -> None:
        if omitted := self._leaves_out(json.dumps(_outline(chat, is_prompt)), is_prompt):
            raise TemplateLimit(f"the chat template leaves out {omitted}. {_USE_ANOTHER}")

    def _find_what_is_left_out(self, outline: str, is_prompt: bool) -> str | None:
        text = self._written(Chat.from_json(outline), is_prompt)
        lacking = (found[1] for found in re.finditer(rf"{MARK}_([a-z_]+)\d+_", outline) if found[0] not in text)
        return next((name.replace("_", " ") for name in lacking), None)

    @functools.cached_property
    def _dialect(self) -> Dialect:
        return Dialect.of(self._source, self.rendered)

    @functools.cached_property
    def _text_ending(self) -> _Ending:
        return self._ending_of(Chat([QUESTION, ANSWER]), QUESTION)

    @functools.cached_property
    def _call_ending(self) -> _Ending | None:
        with suppress(BadRow):  # a template without tools
            return self._ending_of(Chat([QUESTION, CALL], TOOLS), RESULT)
        return None

    def _ending_of(self, chat: Chat, following: Message) -> _Ending:
        """Of the added tokens after the answer, the first at which the model stops, or else the one that closes it."""
        _, found, tail = self._written(chat).rpartition(MARK)
        if not found:
            raise BadRow("it leaves out the answers.")
        pieces = self._pieces(tail)
        ids = [self._added.get(piece) for piece in pieces]
        is_text = "tool_calls" not in chat.messages[-1]
        known = {*self._tokenizer.stop_ids, self._tokenizer.end_id, *([] if is_text else [self._text_ending.end_id])}
        added = [place for place, one in enumerate(ids) if one is not None]
        if stops := [place for place in added if ids[place] in known]:
            return _Ending(self._added[pieces[stops[0]]], "".join(pieces[stops[0] + 1 :]))
        if not added if is_text else self._text_ending.is_implied:
            going_on = self._written(chat.with_messages([*chat.messages, following]), True).rpartition(MARK)[2]
            if (opening := self._pieces(going_on.removeprefix(tail).lstrip())[0]) in self._added:
                return _Ending(self._added[opening], is_implied=True)
        elif added:
            place = added[0 if is_text else -1]
            return _Ending(self._added[pieces[place]], "".join(pieces[place + 1 :]))
        raise BadRow(NO_END_TOKEN)

    @functools.cached_property
    def _around_an_answer(self) -> tuple[str, str]:
        with suppress(BadRow):
            written = self.answer(Chat([QUESTION, ANSWER]), self.prompt(Chat([QUESTION])))
            before, _, after = self._stop_pattern.sub("", written).partition(MARK)
            return before, after
        return "", ""

    @functools.cached_property
    def _added(self) -> dict[str, int]:
        return {token.content: number for number, token in self._tokenizer.backend.get_added_tokens_decoder().items()}

    @functools.cached_property
    def _stop_pattern(self) -> re.Pattern[str]:
        stops = {*self.end_ids, *self._tokenizer.stop_ids, self._tokenizer.end_id}
        return re.compile("|".join(re.escape(token) for token, number in self._added.items() if number in stops))

    @functools.cached_property
    def _piece_pattern(self) -> re.Pattern[str]:
        added = sorted((token for token in self._added if token.strip()), key=len, reverse=True)
        return re.compile("|".join([*map(re.escape, added), r"</?think>|\w+|.|$"]), re.DOTALL)

    def _pieces(self, text: str) -> list[str]:
        """Added tokens, words and single characters, and an empty one at the end."""
        return self._piece_pattern.findall(text)


def with_defaults(source: str, options: Mapping[str, Any]) -> str:
    """A template in which these variables have other defaults, so that they travel with it."""
    lines = []
    for name, value in options.items():
        if not re.search(rf"\b{re.escape(name)}\b", source) or not name.isidentifier():
            raise UsageError(f"data.template_options.{name}: the chat template has no such variable. Drop it.")
        literal = "none" if value is None else json.dumps(value, ensure_ascii=False)
        lines.append(f"{{% set {name} = {name} if {name} is defined else {literal} %}}\n")
    return "".join(lines) + source


def with_fixed_options(source: str) -> str:
    """The defaults of `with_defaults` become fixed, for a program that sets `enable_thinking` unasked."""
    return re.sub(r"(?m)^\{% set (\w+) = \1 if \1 is defined else ", r"{% set \1 = ", source)


def _opens_a_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def _outline(chat: Chat, is_prompt: bool) -> Chat:
    """The chat with a mark in place of each part that must reach the model. The mark says what the part is."""
    numbers = iter(range(2**31))

    def mark(what: str) -> str:
        return f"{MARK}_{what}{next(numbers)}_"

    def marked_call(call: dict[str, Any]) -> dict[str, Any]:
        arguments = {"at": mark("the_arguments_of_a_tool_call")}
        return {"type": "function", "function": {"name": mark("a_tool_call"), "arguments": arguments}}

    def marked(message: Message) -> Message:
        role = message["role"]
        outline = {"role": role, "content": message["content"].strip() and mark(f"a_message_of_the_{role}")}
        if calls := message.get("tool_calls"):
            # Some templates take the text beside a call for reasoning, and drop it from earlier turns.
            is_scored = not is_prompt and message is chat.messages[-1]
            text = thought_and_text(message)[1].strip() and (mark("the_text_beside_a_tool_call") if is_scored else "A")
            outline |= {"content": text, "tool_calls": list(map(marked_call, calls))}
        elif role != "tool" and len({str(one.get("name")) for one in chat.messages if one["role"] == role}) > 1:
            outline |= {"name": mark("the_names_that_tell_the_speakers_apart")} if "name" in message else {}
        return outline

    tools = [
        {"type": "function", "function": {**TOOLS[0]["function"], "name": mark("the_tool_definitions")}}  # type: ignore[dict-item]
        for _ in chat.tools or ()
    ]
    return Chat(list(map(marked, chat.messages)), tools or None, chat.options)
