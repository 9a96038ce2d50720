"""`trainkit chat`: a conversation in the terminal."""

import importlib
import itertools
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from trainkit.data.columns.chat import Message
from trainkit.data.inputs.texts import TooLong
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.outputs.streaming import AnswerStream
from trainkit.workflows.predictor import Predictor

_HELP = (
    "/clear forgets the conversation, /undo its last turn, and /exit or Ctrl-D ends it. "
    "Ctrl-C stops an answer. A line that ends with \\ goes on in the next."
)


def chat(predictor: Predictor, system: str | None) -> None:
    if not predictor.is_chat:
        raise UsageError("This is not a chat model. Train one with experiment=sft, or use predict.")
    opening = [{"role": "system", "content": system}] if system else []
    history: list[Message] = []
    if sys.stdin.isatty():
        terminal.say(_HELP)
        with suppress(ImportError):  # once imported, it gives `input` editing and the earlier lines
            importlib.import_module("readline")
    for question in _questions():
        if question in ("/exit", "/quit", "/bye"):
            return
        if question in ("/clear", "/undo"):
            del history[-2 if question == "/undo" else 0 :]
        elif question.startswith("/") and question[1:].isalpha():
            terminal.say(_HELP)
        else:
            try:
                history = _answered(predictor, opening, [*history, {"role": "user", "content": question}])
            except UsageError as error:
                if not sys.stdin.isatty():
                    raise
                terminal.complain(str(error))


def _questions() -> Iterator[str]:
    is_typed = sys.stdin.isatty()
    lines: list[str] = []
    with suppress(EOFError):
        while True:
            line = input(("… " if lines else "\n> ") * is_typed)
            lines.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                question, lines = "\n".join(lines).strip(), []
                yield from [question] if question else []


def _answered(predictor: Predictor, opening: list[Any], history: list[Message]) -> list[Message]:
    """Prints the answer, and returns the history with it."""
    answer, history = _stream_that_fits(predictor, opening, history)
    was_stopped = False
    try:
        with _ctrl_c_raising(), closing(iter(answer)) as pieces:  # type: ignore[type-var]
            for piece in pieces:
                print(terminal.text(piece).plain, end="", flush=True)
    except KeyboardInterrupt:
        was_stopped = True
    print(flush=True)
    if not (answer.is_complete or was_stopped):
        terminal.complain("The answer was cut off by --max-tokens, or by the model's context.", "Note")
    return [*history, {"role": "assistant", "content": answer.text}] if answer.text.strip() else history[:-1]


def _stream_that_fits(
    predictor: Predictor, opening: list[Any], history: list[Message]
) -> tuple[AnswerStream, list[Message]]:
    """The oldest turns go, until the answer has room."""
    output: Any = predictor.output
    context = output.text.context or sys.maxsize
    for start in itertools.count(0, 2):
        is_last = start == len(history) - 1
        try:
            answer = predictor.stream(opening + history[start:])
        except UsageError as error:
            if is_last or not isinstance(error.__cause__, TooLong):
                raise
            continue
        if is_last or answer.prompt_tokens + min(output.max_tokens, context // 2) <= context:
            break
    if start:
        terminal.complain(f"The model's context is full, so it forgets the oldest {start // 2} turn(s).", "Note")
    return answer, history[start:]


@contextmanager
def _ctrl_c_raising() -> Iterator[None]:
    """Elsewhere it ends the command."""
    earlier = signal.signal(
        signal.SIGINT, signal.default_int_handler if sys.stdin.isatty() else signal.getsignal(signal.SIGINT)
    )
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
