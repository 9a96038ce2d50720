"""Everything trainkit says: on the terminal of rank 0, and in the run's `train.log`.

Strings are never read as markup, and control characters in them are shown, not obeyed.
"""

import io
import logging
import math
import os
import re
import shlex
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from trainkit.foundations import env_vars, process, pulse, streams, workdir

T = TypeVar("T")
_SECONDS_BETWEEN_PROGRESS_LINES = 15
_PIPED_WIDTH = 240
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _State:
    console: Console | None = None
    stream: IO[str] | None = None
    log: Path | None = None
    is_muted = False
    warnings: "Warnings | None" = None
    unlogged: deque[str] = deque(maxlen=200)  # said before the run folder existed


def console() -> Console:
    stream = getattr(sys.stdout, "rich_proxied_file", sys.stdout)
    if _State.console is None or _State.stream is not stream:
        width = None if stream.isatty() else _PIPED_WIDTH
        _State.stream = stream
        _State.console = Console(
            file=streams.forgiving(stream), width=width, markup=False, highlight=False, emoji=False
        )
    return _State.console


@contextmanager
def stdout_reserved(reserved: bool = True) -> Iterator[None]:
    """Send all output, the user's prints too, to standard error, leaving standard output for results."""
    stdout = sys.stdout
    sys.stdout = sys.stderr if reserved else stdout
    try:
        yield
    finally:
        sys.stdout = stdout


@contextmanager
def muted() -> Iterator[None]:
    """For work that is done a second time, and has said everything already."""
    _State.is_muted = True
    try:
        yield
    finally:
        _State.is_muted = False


def text(value: object, style: str = "") -> Text:
    return Text(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], env_vars.masked(str(value))), style=style)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), left: int = 1) -> Table:
    """A borderless table. Columns after the first `left` are right-aligned if there is a header."""
    grid = Table(box=None, show_header=bool(header), pad_edge=False, header_style="bold")
    for position, title in enumerate(header):
        grid.add_column(text(title), justify="left" if position < left else "right", overflow="fold")
    if not header:
        grid.add_column(style="bold cyan", no_wrap=True)
        grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def say(message: RenderableType = "", style: str = "") -> None:
    if process.rank() != 0 or _State.is_muted:
        return
    shown = text(message, style) if isinstance(message, str) else message
    plain = shown.plain if isinstance(shown, Text) else _plain(shown)
    if console().is_terminal:
        # Lines of text are left for the terminal to wrap, so that a command can be copied whole.
        console().print(shown, soft_wrap=isinstance(shown, Text))
    else:
        print(plain, file=console().file, flush=True)
    record(plain)


def warn(message: str) -> None:
    """Within `collecting_warnings`, the same warning is given only once."""
    if _State.warnings is None:
        _show_warning(message)
    else:
        _State.warnings.add(message)


class Warnings:
    """A run's warnings. They are held back until `show`, so that they stand together."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._is_holding = True

    def add(self, message: str) -> None:
        message = env_vars.masked(message)  # the summary keeps them
        if message not in self.messages:
            self.messages.append(message)
            if not self._is_holding:
                _show_warning(message)

    def show(self) -> None:
        """Show those that were held back, and from now on each as it comes."""
        if self._is_holding:
            self._is_holding = False
            for message in self.messages:
                _show_warning(message)


@contextmanager
def collecting_warnings() -> Iterator[Warnings]:
    """Within an outer one, it yields that one's list."""
    if _State.warnings is not None:
        yield _State.warnings
        return
    warnings = _State.warnings = Warnings()
    try:
        yield warnings
    finally:
        _State.warnings = None
        warnings.show()  # a warning may explain the error that follows


def _show_warning(message: str) -> None:
    say(f"Warning: {message}", "yellow")


def complain(message: str, label: str = "Error") -> None:
    """Print an error, whatever the rank."""
    errors = Console(file=streams.forgiving(sys.stderr), soft_wrap=True)
    errors.print(Text(f"{label}: ", style="bold red").append(text(message, "not bold default")))


def record(message: str) -> None:
    """Write to the log alone."""
    message = env_vars.masked(message)
    if _State.log is None:
        _State.unlogged.append(message)
        return
    with suppress(OSError), _State.log.open("a", encoding="utf-8", errors="replace") as log:
        log.write(message + "\n")


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    outer, _State.log = _State.log, path
    while _State.unlogged:
        record(_State.unlogged.popleft())
    try:
        yield
    finally:
        _State.log = outer


def start_afresh() -> None:
    """For a forked process, whose output goes elsewhere and whose log is its own."""
    _State.console = _State.log = _State.warnings = None
    _State.unlogged.clear()


def show_python_logging() -> None:
    """Pass on warnings from any logger, and information from the user's own."""

    class Handler(logging.Handler):
        def emit(self, entry: logging.LogRecord) -> None:
            from_library = "-packages" in entry.pathname or entry.pathname.startswith(sys.base_prefix + "/lib")
            if entry.levelno >= logging.WARNING or not from_library:
                say(self.format(entry))

    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[Handler()])


def with_progress(
    items: Iterable[T], total: int | None, label: str, size: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Yield `items`, under a progress bar if there is a terminal. Logs get a line now and then."""
    with _bar(label, total) as show:
        done, due = 0, time.monotonic() + _SECONDS_BETWEEN_PROGRESS_LINES
        for item in items:
            pulse.tick()
            yield item
            done += size(item)
            if show:
                show(done)
            if time.monotonic() > due:
                due = time.monotonic() + _SECONDS_BETWEEN_PROGRESS_LINES
                (record if show else say)(f"{label}: {done:,}" + (f" of {total:,}" if total else ""))


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[Callable[[int], None] | None]:
    if process.rank() != 0 or not console().is_terminal:
        yield None
        return
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console(), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)


def command() -> str:
    """How the user starts trainkit, for the commands that it suggests."""
    return os.environ.get("TRAINKIT_COMMAND", "trainkit")


def tensorboard_command(folder: Path) -> str:
    """Under `scripts/run`, the environment's programs are not on the PATH."""
    program = (
        "tensorboard" if shutil.which("tensorboard") else short_path(Path(sys.executable).with_name("tensorboard"))
    )
    return shlex.join([program, "--logdir", short_path(folder)])


def short_path(path: Path) -> str:
    with suppress(FileNotFoundError, ValueError):  # the working directory is gone, or does not hold it
        path = path.absolute()
        path = path.relative_to(workdir.users())
    return str(path)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes} min {whole:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def number(value: object) -> str:
    if isinstance(value, float) and not math.isnan(value):
        return f"{value:.4f}" if 1e-2 <= abs(value) < 1e3 or value == 0 else f"{value:.4g}"
    return "–" if value is None or isinstance(value, float) else str(value)


def size(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"


def _plain(renderable: RenderableType) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=_PIPED_WIDTH, force_terminal=False, markup=False, emoji=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
