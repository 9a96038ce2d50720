"""This process: its place among the ranks, the signals it answers, and its tie to its parent."""

import os
import resource
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if is_launched() else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if is_launched() else 0


def world_size() -> int:
    return int(os.environ["WORLD_SIZE"]) if is_launched() else 1


def is_launched() -> bool:
    """Whether torchrun, or a launcher with the same variables, started this process."""
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def answered_signals() -> tuple[signal.Signals, ...]:
    """The stop signals, without SIGHUP under `nohup`."""
    return tuple(number for number in STOP_SIGNALS if number != signal.SIGHUP or not _ignores_hangup())


def keep_ignoring_hangup() -> None:
    """torch's launcher handles SIGHUP even under `nohup`. Blocked before any thread starts, it never arrives."""
    if _ignores_hangup():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])


def _ignores_hangup() -> bool:
    return signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


@contextmanager
def handling_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Send the stop signals to `handle`. Off the main thread Python allows none, and none is set."""

    def handler(number: int, _frame: FrameType | None) -> None:
        handle(number)

    numbers = answered_signals() if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)


class StopRequest:
    """Remembers the first stop signal, for the loop to act on. A second Ctrl-C leaves at once."""

    def __init__(self) -> None:
        self.exit_status = 0
        self._saw_ctrl_c = False

    def __call__(self, number: int) -> None:
        if number == signal.SIGINT:
            if self._saw_ctrl_c:
                if os.isatty(1):
                    with suppress(OSError):
                        os.write(1, b"\x1b[?25h\n")  # the progress bar hides the cursor
                os._exit(128 + number)
            self._saw_ctrl_c = True
        self.exit_status = self.exit_status or 128 + number


@contextmanager
def signals_held() -> Iterator[None]:
    """Defer the stop signals. A child started here begins with them blocked, so none catches it unready."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def ignore_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def exit_with_parent(parent: int | None = None) -> None:
    """Leave when the parent is gone, so that killing a run leaves nothing behind."""
    parent = parent or os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def map_in_threads(work: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """For work that releases the GIL, as Pillow's does. Results come in order, and only a few are held."""
    threads = threads or cores()
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
