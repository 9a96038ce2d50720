"""Ends a step of srun once a rank has failed. srun would wait for the other tasks, however stuck they are.

They are asked to exit, and not killed. srun reports the largest status of its tasks, so a killed one
would hide the failure behind 128+N, which says that the run was saved.
"""

import os
import signal
import threading
import time

from trainkit.foundations import slurm

_SIGNAL = signal.SIGURG  # it reaches every process of the step, and any other ignores it
KEEP_STORE_SECONDS = 1
"""Rank 0 holds the store, and stays this long for the others to leave it."""
_has_failed_here = threading.Event()


def exit_when_told() -> None:
    """Call it before any thread starts. A thread does the waiting, as no handler runs during a wait inside torch."""

    def wait() -> None:
        signal.sigwait([_SIGNAL])
        if task and task.rank == 0:  # torch complains at length in a rank that outlives the store
            time.sleep(KEEP_STORE_SECONDS)
        if not _has_failed_here.is_set():
            os._exit(1)

    task = slurm.task()
    signal.pthread_sigmask(signal.SIG_BLOCK, [_SIGNAL])
    # With every signal blocked, this thread is never the one that a stop signal is given to.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=wait, name="step-watch", daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def end_other_tasks() -> None:
    """For a rank that has shown its error and is about to exit. It does nothing outside srun."""
    task = slurm.task()
    if task is None:
        return
    _has_failed_here.set()
    # Where the task is a script that runs trainkit, the others may be at its next command by now.
    is_the_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    if is_the_task:
        slurm.signal_step(task.step, _SIGNAL)
    slurm.signal_step(task.step, signal.SIGCONT)  # a stopped process acts on nothing until then
    if is_the_task and task.rank == 0:
        time.sleep(KEEP_STORE_SECONDS)
