"""Standard output and error may go away while a run goes on: a closed terminal or pipe, or a full disk."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast


class _Forgiving:
    """Drops what cannot be written, and tries again with the next write."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self.failure = error
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self.failure = error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def forgiving(stream: IO[str]) -> IO[str]:
    return stream if isinstance(stream, _Forgiving) else cast(IO[str], _Forgiving(stream))


def forgive_standard_streams() -> None:
    """For a process that trainkit owns, so that the user's own prints cannot end a run either."""
    for name in "stdout", "stderr":
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115, PTH123 (None after `>&-`)
        if isinstance(stream, io.TextIOWrapper):  # for a name that the terminal's encoding lacks
            stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, forgiving(stream))


def lost_output() -> OSError | None:
    """Why standard output is incomplete, unless its reader left by choice, as `head` does."""
    sys.stdout.flush()
    failure = getattr(sys.stdout, "failure", None)
    return None if isinstance(failure, BrokenPipeError) else failure


@contextmanager
def native_output_dropped() -> Iterator[None]:
    """What is written to the descriptor of standard output within the block goes nowhere."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        saved = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)
