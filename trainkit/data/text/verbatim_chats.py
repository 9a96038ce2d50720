"""`data.verbatim_chats`: one sample for each chat, as the template writes the whole of it.

Each answer is found by rendering the chat again with a stand-in for that answer: where the two texts differ, it is.
"""

import bisect
import os

from trainkit.data.columns.chat import Chat
from trainkit.data.readers.rows import TemplateLimit
from trainkit.data.text.chat_template import NO_END_TOKEN, ChatTemplate
from trainkit.data.text.samples import Sample
from trainkit.data.text.tokenizers import Subwords

_STAND_IN = "\U000f0001"  # of a private plane, so no real answer begins or ends with it


class VerbatimSampler:
    def __init__(self, tokenizer: Subwords, max_length: int) -> None:
        self._rendered = ChatTemplate(tokenizer).rendered
        self._backend = tokenizer.backend
        self._special_ids = set(tokenizer.backend.get_added_tokens_decoder())
        self._max_length = max_length

    def samples(self, chat: Chat) -> list[Sample]:
        text = self._rendered(chat)
        encoding = self._backend.encode(text, add_special_tokens=False)
        ids, offsets = encoding.ids, encoding.offsets
        scored = [False] * len(ids)
        last = 0
        for turn, message in enumerate(chat.messages):
            if message["role"] == "assistant":
                start, end = self._answer_span(chat, turn, text)
                first = bisect.bisect_right(offsets, start, key=lambda offset: offset[1])
                last = self._closing_token(text, ids, offsets, end) + 1
                scored[first:last] = [True] * (last - first)
        kept = min(last or len(ids), self._max_length)
        return [Sample(ids[:kept], last or len(ids), scored[:kept])]

    def _answer_span(self, chat: Chat, turn: int, text: str) -> tuple[int, int]:
        messages = [*chat.messages[:turn], {"role": "assistant", "content": _STAND_IN}, *chat.messages[turn + 1 :]]
        before, found, after = self._rendered(chat.with_messages(messages)).partition(_STAND_IN)
        start = len(os.path.commonprefix([text, before]))  # noqa: RUF071
        end = len(text) - len(os.path.commonprefix([text[start:][::-1], after[::-1]]))  # noqa: RUF071
        if not found or start == end:
            raise TemplateLimit(f"the template leaves out message {turn + 1}.")
        if turn and text.startswith(prompt := self._rendered(chat.with_messages(messages[:turn]), is_prompt=True)):
            start = min(start, len(prompt))
        return start, end

    def _closing_token(self, text: str, ids: list[int], offsets: list[tuple[int, int]], end: int) -> int:
        """The place of the special token that follows an answer, with at most white space between them."""
        for place in range(bisect.bisect_right(offsets, end, key=lambda offset: offset[1]), len(ids)):
            following = text[end : offsets[place][1]].strip()
            if following and ids[place] in self._special_ids:
                return place
            if following:
                break
        raise TemplateLimit(NO_END_TOKEN)
