"""A trial inside a submitit job: it saves before the job is requeued, and a cancelled job stays cancelled."""

import signal
from collections.abc import Callable
from typing import Any, cast

from trainkit.config.job import Job
from trainkit.foundations import slurm
from trainkit.foundations.errors import Interrupted, TrainingError
from trainkit.foundations.slurm import JobState
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows.exits import is_stop_status
from trainkit.workflows.sweep import trials

_WARNING = signal.SIGUSR2
"""SLURM sends it before the time limit, and submitit's handler for it requeues the job."""


def is_submitit_job() -> bool:
    return callable(signal.getsignal(_WARNING))


def run_trial(folder: SweepFolder, name: str, job: Job) -> int:
    """Returns the trial's exit status, unless the job is to be started again."""
    runner = trials.pool_for([job])
    requeue = cast(Callable[..., Any], signal.signal(_WARNING, lambda *_: runner.stop(signal.SIGTERM)))
    try:
        status = trials.run(folder, [(name, job)], [job], counted=False, runner=runner)
    finally:
        signal.signal(_WARNING, requeue)
    if RunFolder(folder.path / name).summary().get("status") in DONE:
        return 0
    # A trial that was told to stop but could not save continues from its last checkpoint.
    if not runner.stopped_by and not is_stop_status(status):
        return status
    state = slurm.job_state()
    if state is JobState.ENDED:
        # An error becomes the job's result, so the command that submitted it goes on to the other trials.
        raise TrainingError(f"The job of the trial {name} was cancelled, or ran out of time.")
    if state is not JobState.REQUEUED:
        requeue(_WARNING, None)
    raise Interrupted(status)  # leaves no result, as the next start of the job will give it
