"""How a process ends: a short message or a traceback, and the exit status."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from trainkit.foundations import env_vars, out_of_memory, process, srun_failure, terminal
from trainkit.foundations.errors import TIME_LIMIT_STATUS, Interrupted, PeerFailed, TrainkitError
from trainkit.runs.own_code.locating import is_users_file

_LET_RANK_0_SPEAK_SECONDS = 2
_LET_PEERS_LEAVE_SECONDS = 2


def exit_status_of(work: Callable[[], int | None]) -> int:
    """Run the body of a process. Stop signals end it at once, except while the trainer takes them over."""
    for number in process.answered_signals():
        signal.signal(number, _interrupt)
    try:
        try:
            return work() or 0
        finally:
            process.ignore_signals()  # a launcher signals all ranks once one has left; keep the true status
    except Interrupted as stop:
        return stop.exit_status
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        return _report(error)


def is_stop_status(status: int) -> bool:
    """Whether it says that the run was stopped, and saved if it had begun."""
    return status == TIME_LIMIT_STATUS or status - 128 in process.STOP_SIGNALS


@contextmanager
def signals_ending_at_once() -> Iterator[None]:
    """For a wait inside torch, during which Python runs no handler. A handler that is not ours stays."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in process.STOP_SIGNALS if is_main and signal.getsignal(number) is _interrupt]
    for number in ours:
        signal.signal(number, signal.SIG_DFL)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, _interrupt)


def _interrupt(number: int, _frame: FrameType | None) -> None:
    raise Interrupted(128 + number)


def _report(error: BaseException) -> int:
    error = error if isinstance(error, PeerFailed) else out_of_memory.explained(error)
    group = sys.modules.get("trainkit.foundations.group")
    joined = group.joined() if group else None
    if joined and not isinstance(error, PeerFailed):
        error = joined.first_failure(error)
    if process.is_srun_rank():
        return _report_and_end_step(error, bool(joined))
    if isinstance(error, PeerFailed):
        return error.exit_status
    if isinstance(error, TrainkitError) and not joined and process.local_rank() != 0:
        # Every rank found the same mistake, and the launcher stops the others when the first leaves.
        time.sleep(_LET_RANK_0_SPEAK_SECONDS)
        return error.exit_status
    return _show(error, bool(joined))


def _report_and_end_step(error: BaseException, has_joined: bool) -> int:
    """Unlike other launchers, srun lets the other tasks go on when one has failed."""
    if isinstance(error, PeerFailed):
        if process.rank() == 0:  # it holds the store, which the rank that failed is still using
            time.sleep(2 * _LET_PEERS_LEAVE_SECONDS)
        return error.exit_status
    if not has_joined and process.rank() != 0:
        time.sleep(_LET_RANK_0_SPEAK_SECONDS)  # if it has found the same mistake, it ends this task meanwhile
    status = _show(error, has_joined)
    if has_joined:
        time.sleep(_LET_PEERS_LEAVE_SECONDS)
    srun_failure.end_other_tasks()
    return status


def _show(error: BaseException, has_joined: bool) -> int:
    if not isinstance(error, TrainkitError):
        where = f"Rank {process.rank()} failed:\n" if has_joined else ""
        print(where + env_vars.masked(_from_the_users_frame(error)), end="", file=sys.stderr, flush=True)
        return 1
    terminal.complain(str(error))
    return error.exit_status


def _from_the_users_frame(error: BaseException) -> str:
    """The traceback, without the frames that lead to the user's own code."""
    report = traceback.TracebackException.from_exception(error)
    first = next((number for number, frame in enumerate(report.stack) if is_users_file(frame.filename)), 0)
    if not first or os.environ.get("HYDRA_FULL_ERROR") == "1":
        return "".join(report.format())
    del report.stack[:first]
    return f"({first} frames before your code are left out; HYDRA_FULL_ERROR=1 shows them.)\n{''.join(report.format())}"
