import csv
import json
import os
import re
import shlex
import signal
import statistics
import sys
import time
from pathlib import Path

import pytest

from tests import toys
from tests.support import TRAINKIT, Process, assert_same_run, cli, command, load, summary, torchrun, train

SWEEP = ["train", "-m", "trainer.steps=8", "run.dir=sweep"]
MISHAP = "+hooks.mishap._target_=tests.toys.Mishap"


def trials():
    return sorted(path.parent for path in Path("sweep").glob("*/summary.json"))


def statuses():
    return [summary(trial)["status"] for trial in trials()]


def test_failures_are_isolated_and_retried():
    toys.arm()
    process = command(*SWEEP, MISHAP, "+hooks.mishap.kind=raise,exit,kill,none", status=1)
    assert statuses() == ["failed", "failed", "failed", "finished"]
    assert re.search(r"(?s)FAILED.*the mishap.*FAILED.*status 3.*FAILED.*SIGKILL.*started 003", process.stdout)
    assert "1 already done" in command("resume", "sweep", "--trust", "sweep.jobs=2").stdout
    assert statuses() == ["finished"] * 4
    assert_same_run(trials()[0], trials()[3])


def test_fail_fast_and_validation_up_front():
    process = command(*SWEEP, "optimizer.lr=0.1,abc", status=2)
    assert "optimizer.lr must be a number" in process.stderr and not Path("sweep").exists()
    command(*SWEEP, "optimizer.lr=1e30,0.1", "sweep.fail_fast=true", status=1)
    assert statuses() == ["failed"]


def test_a_killed_sweep_resumes_grows_and_ends_with_a_leaderboard(capsys):
    grid = [*SWEEP, "checkpoint.every=2steps", MISHAP, "+hooks.mishap.kind=wait", "+hooks.mishap.step=5"]
    grid += ["+hooks.mishap.only_in=002", "seed=0,1"]
    toys.arm()
    process = Process(*TRAINKIT, *grid, "optimizer.lr=0.01,0.1").until(Path("waiting").exists)
    os.kill(process.pid, signal.SIGKILL)
    process.ends_with(-signal.SIGKILL)
    assert statuses()[:3] == ["finished", "finished", "running"]

    process = command(*grid, "optimizer.lr=0.05,0.01,0.1")
    assert process.stdout.count("started ") == 4 and "Resuming from step" in (trials()[2] / "train.log").read_text()
    assert_same_run(trials()[2], train("trainer.steps=8", "seed=1", "optimizer.lr=0.01"))

    board = list(csv.DictReader(Path("sweep/leaderboard.csv").read_text().splitlines()))
    assert list(board[0])[:6] == ["dir", "seed", "optimizer.lr", "val/accuracy", "status", "seconds"]
    scores = [float(row["val/accuracy"]) for row in board]
    assert sorted(scores) == sorted(summary(trial)["best"]["value"] for trial in trials())
    assert (means := [float(row["mean"]) for row in board]) == sorted(means, reverse=True)
    alike = [float(row["val/accuracy"]) for row in board if row["optimizer.lr"] == board[0]["optimizer.lr"]]
    assert float(board[0]["deviation"]) == pytest.approx(statistics.stdev(alike))
    cli(*shlex.split(re.search("To repeat it: trainkit (.*)", process.stdout)[1]), "run.dir=again")
    assert_same_run("again", board[0]["dir"])
    assert Path("sweep/report.html").read_text().count("<svg") == 2  # the loss, and the score against the rate

    process = Process(
        sys.executable, "-X", "importtime", "-m", "trainkit", "compare", "sweep", "again", "--json"
    ).ends_with(0)
    listed = json.loads(process.stdout)
    assert sorted(run["metrics"]["val/accuracy"] for run in listed) == sorted([scores[0], *scores])
    assert listed[0]["metrics"]["val/accuracy"] in alike and " torch\n" not in process.stderr


def test_ctrl_c_stops_the_whole_sweep():
    toys.arm()
    process = Process(*TRAINKIT, *SWEEP, MISHAP, "+hooks.mishap.kind=wait", "seed=0,1,2").until(Path("waiting").exists)
    os.killpg(process.pid, signal.SIGINT)
    time.sleep(0.5)
    Path("waiting").unlink()
    process.ends_with(130)
    assert statuses() == ["interrupted"] and "trainkit resume sweep --trust" in process.stdout


def test_two_trials_on_two_ranks_give_two_folders_with_either_launcher():
    Process(*torchrun(2), "-m", "trainkit", *SWEEP, "seed=0,1").ends_with(0)
    assert statuses() == ["finished"] * 2
    Path("sweep").rename("outer")
    command(*SWEEP, "seed=0,1", "trainer.processes=2")
    assert [load(trial)["config"]["seed"] for trial in trials()] == [0, 1]
    for trial in trials():
        assert_same_run(trial, "outer" / trial.relative_to("sweep"))


def test_a_preempted_submitit_job_continues():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    toys.arm()
    process = command(*SWEEP, "hydra/launcher=submitit_local", MISHAP, "+hooks.mishap.step=3,99")
    assert statuses() == ["finished"] * 2 and "Best:" in process.stdout
    assert any("Resuming from step 3" in (trial / "train.log").read_text() for trial in trials())
    assert_same_run(*trials())
