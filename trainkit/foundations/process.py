"""This process: its place among the ranks, the signals it answers, and its tie to its parent."""

import ctypes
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
from pathlib import Path
from types import FrameType
from typing import TypeVar

from trainkit.foundations import slurm

T = TypeVar("T")
R = TypeVar("R")
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if is_launched() else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if is_launched() else 0


def world_size() -> int:
    return int(os.environ["WORLD_SIZE"]) if is_launched() else 1


def is_on_one_node() -> bool:
    return world_size() in (1, int(os.environ.get("LOCAL_WORLD_SIZE", 0)))


def is_launched() -> bool:
    """Whether this process is a rank: of srun, of torchrun, or of a launcher with torchrun's variables."""
    _adopt_srun_task()
    return _has_rank_variables()


def is_srun_rank() -> bool:
    """Whether the ranks are srun's own tasks, with no other launcher in between."""
    task = slurm.task() if is_launched() and "TORCHELASTIC_RUN_ID" not in os.environ else None
    return task is not None and (task.rank, task.world_size) == (rank(), world_size())


def launcher_name() -> str:
    """For messages."""
    return "srun" if is_srun_rank() else "torchrun"


def decline_srun_rank() -> None:
    """Work alone, whatever srun's other tasks do. It must come before any question about ranks."""
    if slurm.task() and not _has_rank_variables():
        os.environ["WORLD_SIZE"] = "1"


def _has_rank_variables() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def _adopt_srun_task() -> None:
    """Give a task of srun the variables that torchrun would have. `srun_port` adds the port, which takes all ranks."""
    was_launched = _has_rank_variables()
    if os.environ.get("WORLD_SIZE") == "1" or (was_launched and "LOCAL_WORLD_SIZE" in os.environ):
        return
    task = slurm.task()
    if task is None:
        return
    variables = task.rank_variables()
    if was_launched:  # a script may have made ranks of the tasks itself, and left out the local ones
        if all(os.environ[name] == variables[name] for name in ("RANK", "WORLD_SIZE")):
            os.environ.update({name: value for name, value in variables.items() if name not in os.environ})
        return
    os.environ.update(variables)
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = task.first_address()
    if len(task.nodes) == 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def answered_signals() -> tuple[signal.Signals, ...]:
    """The stop signals, without SIGHUP under `nohup`."""
    return tuple(number for number in STOP_SIGNALS if number != signal.SIGHUP or not _ignores_hangup())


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


def exit_with_parent(parent: int | None = None, even_if_stopped: bool = False) -> None:
    """Leave when the parent is gone, so that killing a run leaves nothing behind.

    `even_if_stopped` has Linux kill this process, which it does as soon as the thread that started it ends.
    """
    parent = parent or os.getppid()
    if even_if_stopped and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def machine_memory() -> int:
    """In bytes, or the container's limit if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in "memory.max", "memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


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
