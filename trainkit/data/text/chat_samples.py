"""Turns a chat into samples, in which the tokens before each scored answer are exactly the prompt for that turn.

An answer joins the sample of the one before if its prompt continues that sample. Otherwise it begins a new one, as
where the template has rewritten an earlier turn, or where the chat has lost its oldest turns to fit.
"""

from typing import NamedTuple

from trainkit.data.columns.chat import Chat
from trainkit.data.readers.rows import TemplateLimit
from trainkit.data.text.chat_template import ChatTemplate
from trainkit.data.text.samples import Sample
from trainkit.data.text.tokenizers import Subwords


class _Turn(NamedTuple):
    prompt: list[int]
    answer: list[int]

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)


class ChatSampler:
    def __init__(self, tokenizer: Subwords, max_length: int) -> None:
        self.template = ChatTemplate(tokenizer)
        self._tokenizer = tokenizer
        self._max_length = max_length

    def samples(self, chat: Chat) -> list[Sample]:
        """At least one. An answer that cannot fit gets one without a scored token, so that it is reported."""
        roles = [message["role"] for message in chat.messages]
        scored = [n for n, one in enumerate(chat.messages) if n and one["role"] == "assistant" and one.get("weight", 1)]
        samples: list[Sample] = []
        start = lost = 0
        for number in scored:
            turn = self._turn(chat, start, number)
            if turn.length > self._max_length:
                # Leaving room for the answers that follow keeps each from needing a sample of its own.
                wanted = self._max_length if number == scored[-1] else self._max_length // 2
                lost += turn.length
                for later in (n for n in range(start + 1, number) if roles[n] == "user" and turn.length > wanted):
                    start, turn = later, self._turn(chat, later, number)
                lost -= turn.length
            if turn.length > self._max_length:
                samples.append(Sample(turn.prompt[:1], turn.length, [False]))
                continue
            mask = [False] * len(turn.prompt) + [True] * len(turn.answer)
            if samples and any(earlier := samples[-1].loss_mask) and turn.prompt[: len(earlier)] == samples[-1].tokens:  # type: ignore[arg-type]
                mask[: len(earlier)] = samples.pop().loss_mask  # type: ignore[assignment, arg-type]
            samples.append(
                Sample(turn.prompt + turn.answer, turn.length + lost, mask, chat.messages[number - 1]["content"])
            )
        return samples or [Sample([self._tokenizer.pad_id], 1, [False])]

    def _turn(self, chat: Chat, start: int, number: int) -> _Turn:
        """Of the answer with that number, when the messages before `start` are dropped. Instructions never are."""
        kept = [one for one in chat.messages[:start] if one["role"] in ("system", "developer")]
        messages = kept + chat.messages[start : number + 1]
        prompt = self.template.prompt(chat.with_messages(messages[:-1]))
        answer = self.template.answer(chat.with_messages(messages), prompt)
        # A token may span the prompt's end. The model cannot write that one, so the answer is then tokenised apart.
        prompt_ids, joined = self._tokenizer.encode([prompt, prompt + answer])
        if joined[: len(prompt_ids)] == prompt_ids:
            answer_ids = joined[len(prompt_ids) :]
        else:
            anchor, joined, alone = self._tokenizer.encode(["\n", f"\n{answer}", answer])  # alone, it may gain a space
            answer_ids = joined[len(anchor) :] if joined[: len(anchor)] == anchor else alone
        if not prompt_ids or not answer_ids:
            raise TemplateLimit(f"the chat template writes nothing for message {number + 1}, or before it.")
        return _Turn(prompt_ids, answer_ids)
