"""Python stacks of this process and of others, and what a stack says that a rank is doing."""

import faulthandler
import itertools
import os
import re
import signal
import sys
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from trainkit.foundations.torch_internals import COMPILER_FILES

SETTING_UP = "setting up"
TRAINING_STEP = "the training step"

_OURS = f"{Path(__file__).parent.parent}/"
_TORCH = f"{Path(torch.__file__).parent}/"
_PHASES = {
    f"{_OURS}engine/sanity_check.py": "the sanity check",
    f"{_OURS}engine/evaluator.py": "evaluation",
    f"{_OURS}engine/eval_accumulator.py": "computing metrics",
    f"{_OURS}engine/events.py": "a hook",
    f"{_OURS}engine/checkpointer.py": "checkpointing",
    f"{_OURS}data/loaders/": "loading data",
    "<frozen importlib": "importing",
    **dict.fromkeys(COMPILER_FILES, "compiling"),
}
"""By the start of a file's path. `phase` marks single functions."""
_MARKED: dict[tuple[str, str], str] = {}
_SLOW_PHASES = {SETTING_UP, "computing metrics", "checkpointing", "importing", "compiling"}
"""These cannot tick, however honest their work."""
_COLLECTIVE_FILES = (f"{_TORCH}distributed/", f"{_TORCH}nn/parallel/")
_DEVICE_READING_FILES = (f"{_OURS}engine/results.py", f"{_OURS}engine/waits.py", f"{_TORCH}cuda/")
_DUMP_SIGNAL = signal.SIGVTALRM  # one that nothing else uses
_DUMP_SECONDS = 0.5
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


_Function = TypeVar("_Function", bound=Callable[..., Any])


def phase(name: str) -> Callable[[_Function], _Function]:
    """Marks a function. A phase is read from the stack, so it is known even of a process that can no longer run."""

    def mark(function: _Function) -> _Function:
        _MARKED[function.__code__.co_filename, function.__code__.co_name] = name
        return function

    return mark


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def phase(self) -> str | None:
        of_the_file = next((name for start, name in _PHASES.items() if self.file.startswith(start)), None)
        return _MARKED.get((self.file, self.function), of_the_file)


@dataclass(frozen=True)
class Stack:
    frames: tuple[Frame, ...] = ()
    """The innermost comes last."""

    @staticmethod
    def of_thread(ident: int) -> "Stack":
        # Private by name only: the language reference documents it, and there is no other way.
        innermost = sys._current_frames().get(ident)
        walked = traceback.walk_stack(innermost) if innermost else ()
        frames = [Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in walked]
        return Stack(tuple(reversed(frames)))

    @property
    def phases(self) -> list[str]:
        """From the outermost in."""
        return list(dict.fromkeys(name for frame in self.frames if (name := frame.phase)))

    @property
    def is_in_a_slow_phase(self) -> bool:
        return not _SLOW_PHASES.isdisjoint(self.phases)

    @property
    def waits_for_ranks(self) -> bool:
        """In a collective; in the backward pass, which ends in one; or behind a GPU, whose host runs ahead of NCCL."""
        file = self.frames[-1].file if self.frames else ""
        is_in_backward = file.startswith(f"{_TORCH}autograd/") and TRAINING_STEP in self.phases
        return is_in_backward or file.startswith((*_COLLECTIVE_FILES, *_DEVICE_READING_FILES))

    @property
    def is_in_users_collective(self) -> bool:
        callers = [frame.file for frame in self.frames if not frame.file.startswith(_COLLECTIVE_FILES)]
        return self.waits_for_ranks and bool(callers) and not callers[-1].startswith((_OURS, _TORCH))

    @property
    def waits_for_a_queue(self) -> bool:
        return any(frame.file.endswith("queues.py") and frame.function == "get" for frame in self.frames)

    def format(self) -> str:
        """Like a traceback, from trainkit's last call on. The frames before that one only tell the phase."""
        beyond = itertools.takewhile(lambda frame: not frame.file.startswith(_OURS), reversed(self.frames))
        shown = self.frames[-len(list(beyond)) - 1 :]
        return "".join(traceback.format_list([(*frame, None) for frame in shown])).rstrip()


@dataclass(frozen=True)
class Handle:
    """Reaches a process on the same machine, also one that can no longer run Python. It needs Linux's /proc."""

    pid: int
    descriptor: int
    token: str

    def stack(self) -> Stack | None:
        """None if the process is stopped, gone or on another machine."""
        if (before := self._dumps()) is None:
            return None
        self._send(_DUMP_SIGNAL)
        time.sleep(_DUMP_SECONDS)
        found = _DUMPED_FRAME.findall((self._dumps() or "")[len(before) :])
        return Stack(tuple(Frame(file, int(line), name) for file, line, name in reversed(found))) if found else None

    def is_here(self) -> bool:
        return self._dumps() is not None

    def end(self) -> None:
        """Not with SIGKILL, which a launcher would take for a lack of memory."""
        if self.is_here():
            self._send(signal.SIGALRM)
            self._send(signal.SIGCONT)

    def _send(self, number: int) -> None:
        with suppress(OSError):
            os.kill(self.pid, number)

    def _dumps(self) -> str | None:
        """The token proves that this is the process, and not one with its number on another node."""
        path = Path(f"/proc/{self.pid}/fd/{self.descriptor}")
        with suppress(OSError):
            if path.is_file():
                with path.open(errors="replace") as file:
                    return file.read() if file.read(len(self.token)) == self.token else None
        return None


class Dumps:
    """Makes this process, and those forked from it, write their stack when a `Handle` asks."""

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex
        self._file = tempfile.TemporaryFile("w")  # noqa: SIM115 (until `close`)
        print(self._token, file=self._file, flush=True)
        faulthandler.register(_DUMP_SIGNAL, self._file, all_threads=False)

    def handle(self, pid: int) -> Handle:
        return Handle(pid, self._file.fileno(), self._token)

    def close(self) -> None:
        faulthandler.unregister(_DUMP_SIGNAL)
        self._file.close()
