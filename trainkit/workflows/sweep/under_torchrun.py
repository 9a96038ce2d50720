"""A sweep whose ranks an outer torchrun or srun started: they run each trial together, in turn.

They share one process group, so after a failure they cannot be sure to be at the same place. The
sweep then ends, rather than risk pairing two trials.
"""

import gc
from collections.abc import Callable
from contextlib import ExitStack

from trainkit.config.job import Job
from trainkit.foundations import process, terminal
from trainkit.foundations.errors import UsageError
from trainkit.runs.monitor import Monitor
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import continuation, ranks
from trainkit.workflows.sweep import halving
from trainkit.workflows.sweep.trials import Trials
from trainkit.workflows.train import assemble, train


def run(
    open_sweep: Callable[[ExitStack], tuple[SweepFolder, Trials]], conclude: Callable[[SweepFolder, int], int]
) -> int:
    group = ranks.join()
    with ExitStack() as stack:
        folder, pending = group.on_main(lambda: open_sweep(stack))
        monitors = []
        for job in pending.values():
            if job.config.get("sweep", {}).get("jobs") not in ("auto", 1):
                raise UsageError(
                    f"Under {process.launcher_name()}, trials run one at a time. "
                    "For sweep.jobs, start one process and use trainer.processes."
                )
            monitors.append(_checked_monitor(job))
        if halving.factor_of(pending.values()):
            halving.require_one_monitor(monitors)
        stretches = halving.stretches(folder, pending)
        while stretch := group.on_main(lambda: next(stretches, None)):
            for number, (name, job) in enumerate(stretch.trials.items(), start=1):
                gc.collect()
                terminal.say(f"\n[{number}/{len(stretch.trials)}] {name}", "bold")
                train(job, stretch.pause_at)
        status = group.on_main(lambda: conclude(folder, 0))
        group.on_main(stack.close)  # which waits for the mirror
        return status


def _checked_monitor(job: Job) -> Monitor:
    trainer = assemble(continuation.Plan(job))
    with trainer.session.dry_run():
        return trainer.monitor


def remembered(make: Callable[[], str]) -> str:
    """So that ranks that torchrun restarts find the sweep's folder again."""
    if not process.is_launched():
        return make()
    from trainkit.foundations import group

    path = group.join().recall("sweep_dir") or make()
    group.join().remember("sweep_dir", path)
    return path
