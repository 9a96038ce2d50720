"""Real processes, real signals."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import pytest

from tests import toys
from tests.support import (
    ROOT,
    TRAINKIT,
    Process,
    assert_same,
    assert_same_run,
    cli,
    free_port,
    load,
    summary,
    torchrun,
    train,
)
from trainkit import TrainingError, UsageError

COMMON = [
    "trainer.steps=12",
    "checkpoint.every=2steps",
    "data.crop_padding=1",
    "+hooks.mishap._target_=tests.toys.Mishap",
]


def waiting(*command):
    """A run that holds still in its third step."""
    toys.arm()
    return Process(*command, "+hooks.mishap.kind=wait").until(
        lambda: Path("waiting").exists() and Path("waiting").read_text()
    )


def release():
    time.sleep(0.5)
    Path("waiting").unlink()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_to_the_whole_group_saves_the_run(number):
    process = waiting(*TRAINKIT, "train", *COMMON, "run.dir=run", "data.workers=2")
    os.killpg(process.pid, number)
    release()
    process.ends_with(128 + number)
    assert "trainkit resume run" in process.stdout and not process.stderr
    assert (summary("run")["status"], load("run", "checkpoints/last.pt")["step"]) == ("interrupted", 3)
    assert_same_run(train(*COMMON, "run.dir=run"), train(*COMMON))


def test_a_live_run_is_not_disturbed_and_a_second_ctrl_c_leaves_at_once():
    process = waiting(*TRAINKIT, "train", *COMMON, "run.dir=run", "data.workers=1")
    with pytest.raises(UsageError, match="in use by a live run"):
        train(*COMMON, "run.dir=run")
    for _ in range(2):
        os.killpg(process.pid, signal.SIGINT)
        time.sleep(0.3)
    process.ends_with(130, timeout=5)


@pytest.mark.parametrize("target", ["launcher", "one rank"])
def test_trainer_processes_keeps_the_exit_status_and_resumes_on_one(target):
    process = waiting(*TRAINKIT, "train", *COMMON, "model=mlp", "trainer.processes=2", "+hooks.mishap.rank=1")
    os.kill(process.pid if target == "launcher" else int(Path("waiting").read_text()), signal.SIGUSR1)
    release()
    process.ends_with(128 + signal.SIGUSR1)
    assert process.stdout.count("Monitor") == process.stdout.count("trainkit resume") == 1 and not process.stderr
    assert [path.name for path in Path("runs").iterdir()] == ["digits-mlp"]
    cli("resume", "runs/digits-mlp", "trainer.processes=1", "--trust")
    assert_same(load("runs/digits-mlp")["model"], load(train(*COMMON, "model=mlp"))["model"], 1e-5)


def test_an_exception_on_one_rank_ends_all_and_is_shown():
    toys.arm()
    mishap = ["+hooks.mishap.kind=crash", "+hooks.mishap.rank=1"]
    process = Process(*TRAINKIT, "train", *COMMON, *mishap, "trainer.processes=2", "run.dir=run").ends_with(1)
    assert process.stderr.count("Traceback") == 1 and "Crash: the mishap" in process.stderr
    assert summary("run")["status"] == "failed" and "the mishap" in Path("run/train.log").read_text()


def test_a_mistake_on_several_ranks_is_shown_once():
    process = Process(*TRAINKIT, "train", "optimizer.lr=abc", "trainer.processes=2").ends_with(2)
    assert len(process.output.splitlines()) == 1 and not Path("runs").exists()


def nodes(*arguments, folders=(".", ".")):
    meeting = [
        "--nnodes=2",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{free_port()}",
        "--local-addr=127.0.0.1",
    ]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", *meeting]
    return [Process(*launcher, *arguments, cwd=folder) for folder in folders]


def test_torchrun_recovers_from_a_killed_rank_on_one_node_and_on_two():
    restarting = [
        "--max-restarts=3",
        "-m",
        "trainkit",
        "train",
        *COMMON,
        "+hooks.mishap.kind=kill",
        "+hooks.mishap.step=7",
    ]
    toys.arm()
    process = Process(*torchrun(2), *restarting, "run.name=one").ends_with(0)
    assert "Resuming from step" in process.stdout
    toys.arm()
    agents = [agent.ends_with(0) for agent in nodes(*restarting, "run.name=two", "+hooks.mishap.rank=1")]
    assert any("Resuming from step" in agent.stdout for agent in agents)
    assert sorted(path.name for path in Path("runs").iterdir()) == ["one", "two"]
    assert_same_run("runs/one", "runs/two")


def test_nodes_without_shared_storage_fail_clearly():
    script = "import trainkit, trainkit.runs.claim as claim; from tests import toys\n"
    script += "claim._SHARED_STORAGE_PATIENCE_SECONDS = 1\n"
    script += "trainkit.Trainer(toys.net(), trainkit.Data(toys.points()), steps=1, run_dir='run').fit()"
    for name in "a", "b":
        Path(name).mkdir()
        Path(name, "script.py").write_text(script)
    agents = [agent.ends_with(1) for agent in nodes("script.py", folders="ab")]
    assert any("storage that all nodes share" in agent.stderr for agent in agents)


def test_a_full_disk_leaves_the_previous_checkpoint_whole():
    toys.arm()
    with pytest.raises(SystemExit):
        train(*COMMON, "run.dir=run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("run/checkpoints/last.pt").stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(TrainingError, match=r"Could not save .*step-0+4\.pt"):
            train(*COMMON, "run.dir=run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load("run", "checkpoints/last.pt")["step"] == 3 and not list(Path("run").rglob("*.partial"))
    assert_same_run(train(*COMMON, "run.dir=run"), train(*COMMON))


def test_a_short_chaos_run():
    process = Process(sys.executable, ROOT / "scripts/chaos.py", "--kills=4", "--seed=1").ends_with(0)
    assert "4 kills; weights, EMA, optimizer state and logged metrics equal" in process.stdout
