import copy
import os
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests import toys
from tests.support import QUIET, TRAINKIT, Process, command, free_port, summary, torchrun
from trainkit import Data, Trainer
from trainkit.engine import learner, results
from trainkit.foundations import pulse
from trainkit.foundations.hang_diagnosis import HangDiagnosis
from trainkit.foundations.rank_status import Status
from trainkit.foundations.stacks import Frame, Handle, Stack
from trainkit.foundations.watchdog import Watchdog

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stacks of other processes need /proc")

TROUBLES = "tests.hangs.troubles"
RUN = [
    *["train", "run.dir=run", "data=custom", "model=custom", f"model._target_={TROUBLES}.SlowBackward"],
    *[f"+data.train={{_target_:{TROUBLES}.Samples}}", "data.batch_size=8", "trainer.epochs=2", "trainer.timeout=4s"],
    "~hooks.tensorboard",
]
TWO = [*RUN, "trainer.processes=2"]


def trouble(kind, rank=1):
    return f"+hooks.trouble={{_target_:{TROUBLES}.Trouble,kind:{kind},rank:{rank}}}"


def assert_reported(process, *parts):
    assert process.stderr.count("Error:") == 1, process.output
    for part in parts:
        assert part in process.stderr
        assert part in Path("run/train.log").read_text()
    assert summary("run")["status"] == "failed"


def test_a_frozen_rank_is_named_and_the_run_can_be_resumed():
    process = command(*TWO, trouble("stop_answering"), "checkpoint.every=2steps", status=1)
    assert_reported(process, "Rank 1 has not answered", "at step 5", "cannot be had")
    assert "Resuming from step 4" in command("resume", "run", "--trust", "~hooks.trouble").stdout


@pytest.mark.parametrize("frozen", [0, 1])
def test_a_stop_signal_that_a_frozen_rank_holds_up_is_recorded_before_the_kill(frozen):
    """The other rank is inside a collective, where its signal handler cannot run."""
    quick = "import trainkit.engine.session as session; session._SECONDS_TO_STOP = 1\n"
    Path("rank.py").write_text(quick + "from trainkit.cli.main import run; run()")
    job = Process(*torchrun(2), "rank.py", *RUN, "trainer.timeout=null", trouble("stop_answering", frozen))
    try:
        job.until(lambda: any(member.status() == "stopped" for member in job.family()))
        job.popen.terminate()
        job.until(lambda: summary("run")["status"] != "running", timeout=20)
    finally:
        job.kill()
    assert summary("run")["status"] == "failed" and "told to stop" in summary("run")["reason"]


def test_a_rank_that_is_stuck_shows_its_stack_under_torchrun():
    process = Process(*torchrun(3), "-m", "trainkit", *RUN, trouble("wait_for_a_file", rank=2)).ends_with(1)
    assert "Rank 2 has made no progress" in process.stderr
    assert "at step 5, in a hook" in summary("run")["reason"]
    assert "in wait_for_a_file" in process.stderr
    assert "Rank 0 (and 1) is waiting" in process.stderr


def test_a_rank_that_holds_the_interpreter_lock_shows_its_stack():
    assert_reported(command(*TWO, trouble("hold_the_lock"), status=1), "Rank 1 has not answered", "in hold_the_lock")


def test_the_rank_that_holds_the_store_may_be_the_frozen_one():
    meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    arguments = [*TRAINKIT, *RUN, trouble("stop_answering", rank=0)]
    ranks = [Process(*arguments, env=meeting | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert_reported(ranks[1].ends_with(1), "Rank 0, or its node, has not answered", "at step 5")
    finally:
        ranks[0].ends_with(-signal.SIGALRM, timeout=10)


def test_a_stuck_loader_worker_is_shown_on_one_process():
    process = command(*RUN, "data.workers=2", "data.shuffle=false", "+data.train.stuck_at=20", status=1)
    assert_reported(process, "at step 3, in loading data", "loader workers is in", "in wait_for_a_file")


def test_a_collective_in_the_task_is_named():
    val = f"+data.val={{_target_:{TROUBLES}.Samples,count:3}}"
    process = command(*TWO, val, f"task._target_={TROUBLES}.Collective", status=1)
    assert_reported(process, "Rank 0 has made no progress", "in evaluation", "dist.all_reduce(", "must not call one")


def test_long_work_and_a_suspended_job_are_no_hang():
    """Rank 1 waits while rank 0 builds its data, and again while it evaluates the only batch."""
    test = f"+data.test={{_target_:{TROUBLES}.Samples,count:60,seconds:0.1}}"
    slow = ["+data.train.building=6", "+data.train.seconds=0.02", test, "eval.batch_size=60"]
    process = Process(*TRAINKIT, *TWO, *slow).until(Path("run/metrics.jsonl").exists)
    for number in signal.SIGSTOP, signal.SIGCONT:
        for member in process.family():
            os.kill(member.pid, number)
        time.sleep(5 if number == signal.SIGSTOP else 0)
    process.ends_with(0)
    assert summary("run")["status"] == "finished"


def test_a_rank_that_waits_behind_its_gpu_is_not_blamed():
    def status(rank, file):
        stack = Stack((Frame(learner.__file__, 1, "step"), Frame(file, 1, "any")))
        return Status(rank, "host", Handle(0, 0, ""), 0, 0, 7, stack)

    headline = HangDiagnosis(60, [status(0, results.__file__), status(1, "mine.py")]).headline()
    assert headline.startswith("Rank 1 has made no progress") and "step 8" in headline


def test_each_phase_of_a_run_is_seen_in_the_stack():
    seen = set()

    def note(*_):
        seen.add(" > ".join(Stack.of_thread(threading.get_ident()).phases))

    model = toys.net()
    model.register_forward_pre_hook(note)
    trainer = Trainer(model, Data(toys.points(), toys.points()), hooks=QUIET, steps=1)
    for event in "setup", "before_train", "after_backward":
        trainer.on(event, note)
    trainer.fit()
    in_steps = {"the training step", "the training step > a hook"}
    assert seen >= {"setting up > a hook", "the sanity check > evaluation", "evaluation", *in_steps}
    assert "a hook" not in seen


def test_compiling_is_seen_in_the_stack():
    stacks = []

    def backend(graph, _inputs):
        stacks.append(Stack.of_thread(threading.get_ident()))
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    assert stacks[0].phases == ["compiling"]
    assert stacks[0].is_in_a_slow_phase


def test_the_first_wait_after_long_work_counts_as_progress(monkeypatch):
    stack = SimpleNamespace(waits_for_ranks=False, phases=())
    monkeypatch.setattr(Stack, "of_thread", lambda _: copy.copy(stack))
    monkeypatch.setattr(pulse, "has_ticked", lambda: False)
    monkeypatch.setattr(Watchdog, "_watch", lambda _: None)
    watchdog, advances = Watchdog(), []
    watchdog.start()
    for stack.waits_for_ranks in False, False, True, True:
        watchdog._beat()
        advances.append(watchdog._self.status.advances)
    watchdog.stop()
    assert advances == [0, 0, 1, 1]
