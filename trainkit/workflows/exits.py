"""How a process ends: a short message or a traceback, and the exit status."""

import signal
import sys
import time
import traceback
from collections.abc import Callable

from trainkit.foundations import process, terminal
from trainkit.foundations.errors import Interrupted, PeerFailed, TrainkitError

_LET_RANK_0_SPEAK_SECONDS = 2


def exit_status_of(work: Callable[[], int | None]) -> int:
    """Run the body of a process. Stop signals end it at once, except while the trainer takes them over."""
    for number in process.answered_signals():
        signal.signal(number, lambda received, _frame: _interrupt(received))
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


def _interrupt(number: int) -> None:
    raise Interrupted(128 + number)


def _report(error: BaseException) -> int:
    group = sys.modules.get("trainkit.foundations.group")
    joined = group.joined() if group else None
    if joined and not isinstance(error, PeerFailed):
        error = joined.first_failure(error)
    if isinstance(error, PeerFailed):
        return error.exit_status
    if not isinstance(error, TrainkitError):
        where = f"Rank {process.rank()} failed:\n" if joined else ""
        print(where + "".join(traceback.format_exception(error)), end="", file=sys.stderr, flush=True)
        return 1
    if joined or process.local_rank() == 0:
        terminal.complain(str(error))
    else:  # every rank found the same mistake, and torchrun stops the others when the first leaves
        time.sleep(_LET_RANK_0_SPEAK_SECONDS)
    return error.exit_status
