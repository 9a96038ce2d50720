"""How `trainer.processes` ends when a rank does not do as it is told."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.clusters.jobs import RUN
from tests.support import Process

IMPATIENT = "from trainkit.workflows import launch; launch._SECONDS_TO_SAVE = 3\n"
COMMAND_LINE = "from trainkit.cli.main import run; run()"


def launched(*habits):
    """A launcher whose ranks, which import no torch, answer a stop signal in the given ways."""
    script = "import functools, sys; from tests.clusters import ranks; from trainkit.workflows import exits, launch\n"
    script += f"work = functools.partial(ranks.answer_a_stop, {habits})\n"
    script += f"sys.exit(exits.exit_status_of(lambda: launch.on_ranks({len(habits)}, work)))"
    launcher = Process(sys.executable, "-c", script)
    return launcher.until(lambda: len(list(Path().glob("ready-*"))) == len(habits))


@pytest.mark.parametrize("sweep", [[], ["-m"]], ids=["run", "sweep"])
def test_a_stop_that_a_frozen_rank_prevents_is_a_failure(sweep):
    overrides = [*RUN, "trainer.processes=2", "run.dir=run", "+hooks.freeze._target_=tests.clusters.jobs.Freeze"]
    launcher = Process(sys.executable, "-c", IMPATIENT + COMMAND_LINE, "train", *sweep, *overrides)
    launcher.until(Path("frozen").exists, timeout=200)
    launcher.popen.terminate()
    assert "Nothing new was saved" in launcher.ends_with(1).output
    assert not list(Path("run").rglob("*.pt"))


def test_a_rank_that_fails_after_a_stop_signal_decides_the_status():
    launcher = launched("stop", "fail")
    launcher.popen.terminate()
    assert "Nothing new was saved" in launcher.ends_with(1).stderr


def test_a_repeated_signal_does_not_cut_the_saving_short():
    launcher = launched("stop", "stop")
    for _ in range(3):
        launcher.popen.terminate()
        time.sleep(0.1)
    assert not launcher.ends_with(143).stderr and len(list(Path().glob("saved-*"))) == 2


def test_a_second_ctrl_c_does_not_wait_for_a_stopped_rank():
    launcher = launched("stop", "stop")
    for rank in launcher.ranks():
        rank.suspend()
    for _ in range(2):
        os.kill(launcher.pid, signal.SIGINT)
        time.sleep(0.5)
    launcher.ends_with(130, timeout=20)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a stopped process with its parent")
def test_a_killed_launcher_takes_a_stopped_rank_with_it():
    launcher = launched("stop", "stop")
    launcher.ranks()[0].suspend()
    os.kill(launcher.pid, signal.SIGKILL)
    launcher.ends_with(-signal.SIGKILL)


def test_torchs_other_warnings_from_cpp_are_shown():
    overrides = [*RUN, "trainer.processes=2", "+hooks.warn._target_=tests.clusters.jobs.WarnFromCpp"]
    shown = Process(sys.executable, "-m", "trainkit", "train", *overrides).ends_with(0).stderr
    assert "[c10d]" in shown and "find_unused_parameters" not in shown
