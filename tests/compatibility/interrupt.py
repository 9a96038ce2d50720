"""Stops a command at a chosen step, as a scheduler's SIGTERM would, without a trace in its config.

As a program, it stops a sweep: python -m tests.compatibility.interrupt STEP train -m ...
"""

import os
import signal
import sys
import time
from unittest import mock

import trainkit.cli.main
from trainkit.hooks import Best

SECOND_TRIAL = "001"


def at_step(step, in_sweep=False):
    """A context manager. It rides on `Best`, which every run has: a hook of its own would be stored."""
    original = Best.after_step
    started_by = os.getpid()

    def after_step(hook, trainer):
        original(hook, trainer)
        if trainer.step != step or (in_sweep and not trainer.run_dir.name.startswith(SECOND_TRIAL)):
            return
        os.kill(started_by, signal.SIGTERM)
        if in_sweep:
            time.sleep(2)  # for the sweep to pass the signal on to this trial

    return mock.patch.object(Best, "after_step", after_step)


if __name__ == "__main__":
    with at_step(int(sys.argv.pop(1)), in_sweep=True):
        sys.argv[0] = "trainkit"
        trainkit.cli.main.run()
