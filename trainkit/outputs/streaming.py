"""An answer, piece by piece. The model generates in a thread, since transformers keeps the loop to itself."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

from trainkit.outputs.generation import Generated


class AnswerStream:
    """Iterate over it once. The pieces add up to what `predict` gives, and leaving the loop stops the model."""

    def __init__(self, generate: Callable[[Callable[[int], None]], None], output: Generated, prompt_tokens: int):
        self.prompt_tokens = prompt_tokens
        self.answer_tokens = 0
        """So far, with the end token."""
        self.text = ""
        """All pieces so far."""
        self.is_complete = False
        """Whether the model has ended its answer, and was not cut off."""
        self._generate, self._output = generate, output

    def __iter__(self) -> Iterator[str]:
        tokens: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        is_abandoned = threading.Event()

        def watch(token: int) -> None:
            if is_abandoned.is_set():
                raise CancelledError
            tokens.put(token)

        ids: list[int] = []
        with ThreadPoolExecutor(1, "generation") as thread:
            try:
                work = thread.submit(self._generate, watch)
                work.add_done_callback(lambda _: tokens.put(None))
                while not self.is_complete and (token := tokens.get()) is not None:
                    ids.append(token)
                    self.answer_tokens, self.is_complete = len(ids), token in self._output.stop_ids
                    if not self.is_complete:
                        yield from self._new_in(self._output.settled_text(ids))
                work.result()
            finally:
                is_abandoned.set()
        yield from self._new_in(self._output.as_text(ids))

    def _new_in(self, text: str) -> Iterator[str]:
        if piece := text[len(self.text) :]:
            self.text += piece
            yield piece
