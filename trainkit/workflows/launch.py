"""`trainer.processes=N`: starts the ranks, passes signals on to them, and tells how they ended."""

import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from trainkit.foundations import files, import_path, process, slurm, srun_failure, streams, terminal
from trainkit.foundations.errors import Interrupted, PeerFailed, TrainingError, UsageError, listing
from trainkit.foundations.lazy import importing_quickly
from trainkit.foundations.out_of_memory import IF_KILLED
from trainkit.workflows.exits import exit_status_of, is_stop_status

T = TypeVar("T")
_SECONDS_TO_SAVE = 30
_SECONDS_TO_FOLLOW = 10
"""For the other ranks, once one has left."""
_SECONDS_TO_LEAVE = 1
"""After a second Ctrl-C, for rank 0 to put the terminal right."""
_TICK_SECONDS = 0.05
_RANK_SCRIPT = f"""
if __name__ == "__main__":
    from {__name__} import run_rank

    run_rank(*sys.argv[1:])
"""


def on_ranks(count: int, work: Callable[[], T]) -> T:
    """Run the picklable `work` in `count` new processes, and return rank 0's result."""
    with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch, _store() as port:
        order = Path(scratch) / "work.pickle"
        script = Path(scratch) / "rank.py"  # with -m or -c, Python would search the working directory first
        with files.writing(order):
            order.write_bytes(pickle.dumps((sys.argv, work)))
            script.write_text(import_path.as_script() + _RANK_SCRIPT)
        command = [sys.executable, "-u", str(script), str(order), str(os.getpid())]
        _Ranks().run(command, [_environment(rank, count, port) for rank in range(count)])
        return pickle.loads(order.with_name("result.pickle").read_bytes())


@contextmanager
def _store() -> Iterator[int]:
    """Yield the port where the ranks meet. As under torchrun, the store is here, so it outlives any of them."""
    with importing_quickly():
        from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    yield store.port


def _environment(rank: int, count: int, port: int) -> dict[str, str]:
    defaults = {
        "OMP_NUM_THREADS": str(max(1, process.cores() // count)),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    place = {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "GROUP_RANK": "0",
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",  # or rank 0 would start a store of its own
    }
    # If this process is a task of srun, its ranks are not.
    inherited = {name: value for name, value in os.environ.items() if name != "SLURM_STEP_NUM_TASKS"}
    return defaults | inherited | place


class _Ranks:
    """torch's launcher is not used, as after a signal it does not tell whether the ranks left or were killed."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        self._signals: list[int] = []
        self._deadline = math.inf

    def run(self, command: Sequence[str], environments: Sequence[Mapping[str, str]]) -> None:
        """Raises unless every rank exits 0. No process is left either way."""
        with process.handling_signals(self._signals.append):
            try:
                for environment in environments:
                    # In its own session, a rank gets Ctrl-C only from here. Twice means "leave without saving".
                    self._children.append(subprocess.Popen(command, env=environment, start_new_session=True))
                statuses = self._wait()
            finally:
                self._kill()
        if self._must_leave_at_once():
            raise Interrupted(128 + signal.SIGINT)
        if any(status != 0 for status in statuses):
            raise _ending(statuses, was_told_to_stop=bool(self._signals))

    def _wait(self) -> list[int | None]:
        """Each rank's exit status, or None for one that is still there when its time is up."""
        forwarded = 0
        has_one_left = False
        while True:
            statuses = [child.poll() for child in self._children]
            if None not in statuses or time.monotonic() > self._deadline:
                return statuses
            for number in self._signals[forwarded:]:
                forwarded += 1
                self._send(number)
                self._deadline = min(self._deadline, time.monotonic() + _SECONDS_TO_SAVE)
            if any(statuses) and not has_one_left:
                has_one_left = True
                self._send(signal.SIGTERM)
                self._deadline = time.monotonic() + _SECONDS_TO_FOLLOW
            if self._must_leave_at_once():
                self._deadline = min(self._deadline, time.monotonic() + _SECONDS_TO_LEAVE)
            time.sleep(_TICK_SECONDS)

    def _must_leave_at_once(self) -> bool:
        return self._signals.count(signal.SIGINT) > 1

    def _send(self, number: int) -> None:
        for child in self._children:
            child.send_signal(number)

    def _kill(self) -> None:
        """The ranks and whatever they started. Only SIGKILL reaches a process that is stopped."""
        for child in self._children:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        for child in self._children:
            with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver may never go
                child.wait(_SECONDS_TO_FOLLOW)


def _ending(statuses: Sequence[int | None], was_told_to_stop: bool) -> BaseException:
    """A negative status is a signal that the rank did not handle."""
    if -signal.SIGALRM in statuses:  # how the watchdog ends a frozen rank, once it has named it
        return PeerFailed("A rank has hung; the report is shown above.", 1)
    for rank, status in enumerate(statuses):
        if status is not None and status < 0 and -status not in process.STOP_SIGNALS:
            unsaved = " Nothing new was saved." if was_told_to_stop else ""
            name = signal.Signals(-status).name
            return TrainingError(f"Rank {rank} was killed by {name}. {IF_KILLED}{unsaved}")
    exits = [128 - status if status < 0 else status for status in statuses if status]
    failures = [status for status in exits if not is_stop_status(status)]
    stuck = [rank for rank, status in enumerate(statuses) if status is None]
    if UsageError.exit_status in failures:
        return PeerFailed("A rank ended with status 2; its error is shown above.", UsageError.exit_status)
    if stuck and (was_told_to_stop or not failures):
        return TrainingError(
            f"The run did not stop in time, so rank {listing(stuck)} had to be killed. Nothing new was saved."
        )
    if failures and was_told_to_stop:
        return TrainingError("The run was told to stop, but a rank failed. Nothing new was saved.")
    if failures:
        return PeerFailed(f"A rank ended with status {min(failures)}; its error is shown above.", 1)
    # The first rank to leave gets the others a SIGTERM, whose status is the largest.
    return Interrupted(min(exits))


def run_rank(order: str, launcher: str) -> NoReturn:
    sys.exit(exit_status_of(lambda: _do_work(Path(order), int(launcher))))


def _do_work(order: Path, launcher: int) -> None:
    process.exit_with_parent(launcher, even_if_stopped=True)
    prepare_process()
    sys.argv, work = pickle.loads(order.read_bytes())  # so that the run records the user's command
    result: Any = work()
    if process.rank() == 0:
        with files.atomic_path(order.with_name("result.pickle")) as temporary:
            temporary.write_bytes(pickle.dumps(result))


def prepare_process() -> None:
    """For a process that trainkit owns, before it imports torch."""
    streams.forgive_standard_streams()
    terminal.show_python_logging()
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        # torch gets each large tensor from the kernel afresh. In small pages, that took a quarter of a BERT's step.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if process.is_launched() and "TORCHELASTIC_RUN_ID" in os.environ:
        process.exit_with_parent()
    if process.is_srun_rank() and (task := slurm.task()):
        srun_failure.exit_when_told()
        # Where SLURM does not bind tasks to cores, each would start a thread for every core of the node.
        os.environ.setdefault("OMP_NUM_THREADS", str(min(task.cores(), process.cores())))
