import base64
import os
import shlex
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests import toys
from tests.hooks.trackers.services import logged
from tests.support import QUIET, TRAINKIT, Process, assert_same_run, cli, command, summary, train
from trainkit import Data, Trainer, UsageError
from trainkit.hooks import MLflow

pytestmark = pytest.mark.timeout(240)

SMALL = ["model=mlp", "trainer.steps=12", "log.every=1steps", "eval.every=4steps", "checkpoint.every=4steps"]
PAUSE = "+hooks.pause._target_=tests.hooks.trackers.parts.Pause"
RUN = Path("run")


def tracked(gate, *more):
    return [*SMALL, "+hooks=mlflow", f"hooks.mlflow.tracking_uri={gate.uri}", "hooks.mlflow.wait=2min", *more]


def paused_at(step, *arguments):
    sign = Path(f"pause-{step}")
    sign.touch()
    return Process(*TRAINKIT, *arguments).until(sign.read_text)


def suggested(output, start):
    """The arguments of the last such command that trainkit printed."""
    return shlex.split([line for line in output.splitlines() if line.startswith(f"  trainkit {start}")][-1])[1:]


def test_kills_and_changed_settings_leave_one_run_that_equals_the_log(server, gate, experiment):
    def only_run():
        (run,) = server.runs(experiment)
        return run

    # Before the first checkpoint, when the server has made the run but has not said so.
    gate.hangs_after = "runs/create"
    first = paused_at(2, "train", *tracked(gate, PAUSE, "run.dir=run", "data.workers=1"))
    first.until(lambda: gate.state == "hung").kill()
    Path("pause-2").unlink()
    gate.state = "open"
    assert only_run()["metrics"] == {}

    # Two steps past a checkpoint. Only the training process dies, as when memory runs out.
    second = paused_at(6, "resume", RUN, "--trust")
    second.until(lambda: server.artifacts(only_run(), "pictures"))
    assert only_run()["status"] == "RUNNING"
    os.kill(second.pid, signal.SIGKILL)
    second.ends_with(-signal.SIGKILL)
    Path("pause-6").unlink()
    assert only_run()["status"] == "KILLED"
    assert server.history(only_run()) == logged(RUN, through=4)

    rewound = logged(RUN)["train/loss"][5]
    RUN.rename("moved")
    cli("resume", "moved", "--trust", "optimizer.lr=0.01", "hooks.mlflow.weights=true", "~hooks.pause")
    run = only_run()
    assert rewound not in logged("moved")["train/loss"]
    assert server.history(run) == logged("moved")
    assert run["status"] == "FINISHED"
    assert (run["params"]["optimizer.lr"], run["tags"]["changed.optimizer.lr"]) == ("0.1", "0.01")
    assert server.artifacts(run, "pictures") == [f"pictures/val-predictions-{step:08}.png" for step in (4, 8, 12)]
    assert server.artifacts(run, "weights") == ["weights/best.pt"]
    assert "config.yaml" in server.artifacts(run)


def test_a_hung_tracker_holds_up_neither_a_stop_nor_the_end_on_two_ranks(server, gate, experiment):
    gate.state = "hung"
    started = paused_at(5, "train", *tracked(gate, PAUSE, "run.dir=run", "trainer.processes=2", "trainer.steps=400"))
    started.until(lambda: gate.requests)
    os.kill(started.pid, signal.SIGTERM)
    time.sleep(0.5)  # for the launcher to pass it on
    Path("pause-5").unlink()
    started.ends_with(128 + signal.SIGTERM, timeout=20)
    assert "MLflow is behind" in started.output

    shorter = ["trainer.steps=12", "hooks.mlflow.wait=1s", "trainer.processes=1", "~hooks.pause"]
    cli(*suggested(started.output, "resume")[:3], *shorter)
    assert summary(RUN)["status"] == "finished"
    assert server.runs(experiment) == []

    gate.state = "open"
    advice = (RUN / "train.log").read_text().partition("To catch it up:")[2]
    cli(*suggested(advice, "resume"))
    (run,) = server.runs(experiment)
    assert (run["status"], server.history(run)) == ("FINISHED", logged(RUN))

    gate.requests.clear()
    cli("resume", RUN, "--trust")
    assert gate.requests == []


def test_an_outage_is_caught_up_during_the_run_and_no_password_is_kept(server, gate, experiment, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", gate.uri.replace("//", "//ann:hunter2@"))
    gate.state = "down"
    gate.refuses = "artifacts"
    started = paused_at(9, "train", *SMALL, "+hooks=[mlflow,ema]", PAUSE, "run.dir=run", "~hooks.tensorboard")
    started.until(lambda: gate.requests)
    gate.state = "open"
    started.until(lambda: any(gate.refuses in path for path, _, _ in gate.requests))
    (run,) = server.runs(experiment)
    assert server.history(run) == logged(RUN, through=8)  # though the files cannot be stored

    gate.refuses = None
    Path("pause-9").unlink()
    started.ends_with(0)
    (run,) = server.runs(experiment)
    assert server.history(run) == logged(RUN)
    assert len(server.artifacts(run, "pictures")) == 3
    assert "Training goes on" in started.output and "is behind" not in started.output
    assert_same_run(RUN, train(*SMALL, "+hooks=ema"))

    assert gate.requests[-1][1]["Authorization"] == f"Basic {base64.b64encode(b'ann:hunter2').decode()}"
    kept = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in [*kept, *(body for _, _, body in gate.requests)])


def test_a_copy_and_a_rewritten_past_get_runs_of_their_own(server, gate, experiment):
    train(*tracked(gate, "run.dir=run", "trainer.steps=4"))
    shutil.copytree(RUN, "copy")
    cli("resume", "copy", "--trust", "trainer.steps=8")
    original, copy = server.runs(experiment)
    assert (server.history(original), server.history(copy)) == (logged(RUN), logged("copy"))

    # The tracker has steps 5 to 8, which are now taken again at another rate.
    for name in "last.pt", "step-00000008.pt":
        Path("copy/checkpoints", name).write_text("damaged")
    cli("resume", "copy", "--trust", "trainer.steps=9", "optimizer.lr=0.01")
    _, abandoned, newest = server.runs(experiment)
    assert abandoned == copy
    assert server.history(newest) == logged("copy")


def test_a_failed_run_says_so_and_continues_as_the_same_run(server, gate, experiment):
    Path("armed").touch()
    mishap = "+hooks.mishap={_target_:tests.toys.Mishap,kind:crash,step:6}"
    odd = "+hooks.odd._target_=tests.hooks.trackers.parts.OddValues"
    with pytest.raises(toys.Crash):
        train(*tracked(gate, "run.dir=run", mishap, odd))
    (run,) = server.runs(experiment)
    assert run["status"] == "FAILED"
    assert "the mishap" in run["tags"]["trainkit.progress"]
    assert "metrics.jsonl" in server.artifacts(run)
    odd_values = {"iou/cat _big_": 1, "iou/cat _big__2": 2, "iou_2": 3, "_/up": 4, "undefined": "NaN"}
    assert odd_values.items() <= run["metrics"].items()
    assert "pictures/grey_-00000004.png" in server.artifacts(run, "pictures")

    cli("resume", RUN, "--trust")
    (run,) = server.runs(experiment)
    assert run["status"] == "FINISHED"
    assert server.history(run)["train/loss"] == logged(RUN)["train/loss"]


def test_a_row_that_a_resume_extends_arrives_once(server, gate, experiment):
    def fit(interrupts):
        data = Data(toys.Noisy(), toys.points(20), toys.points(200), batch_size=16)
        hooks = QUIET | {"mlflow": MLflow(gate.uri, wait="2min")}
        trainer = Trainer(toys.net(), data, hooks=hooks, steps=3, run_dir=RUN)
        if interrupts:
            trainer.on("before_finish", lambda _: stop_once_connected())
        trainer.fit()

    def stop_once_connected():
        while not any(run["params"] or "trainkit.progress" in run["tags"] for run in server.runs(experiment)):
            time.sleep(0.1)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        fit(interrupts=True)
    (run,) = server.runs(experiment)
    assert run["status"] == "KILLED"
    assert "val/loss" in run["metrics"] and "test/loss" not in run["metrics"]
    fit(interrupts=False)
    (run,) = server.runs(experiment)
    assert "test/loss" in run["metrics"]
    assert server.history(run) == logged(RUN)


def test_a_sweeps_trials_are_nested_and_caught_up_together(server, gate, experiment):
    gate.state = "hung"
    command("train", "-m", *tracked(gate, "hooks.mlflow.wait=0.1s", "seed=0,1", "sweep.jobs=2", "run.dir=sweep"))
    gate.state = "open"
    command("resume", "sweep", "--trust")
    runs = {run["run_name"]: run for run in server.runs(experiment)}
    parent = runs.pop("sweep")
    assert sorted(runs) == ["000_seed-0", "001_seed-1"]
    for name, run in runs.items():
        assert run["tags"]["mlflow.parentRunId"] == parent["run_id"]
        assert server.history(run) == logged(f"sweep/{name}")


def test_only_a_trusted_run_contacts_the_tracker(server, gate, experiment, capsys):
    gate.state = "hung"
    hook = f"+hooks.innocent={{_target_:mlflow,tracking_uri:'{gate.uri}',wait:0.01s}}"
    train(*SMALL, "run.dir=run", hook)
    output = capsys.readouterr().out
    gate.requests.clear()

    assert cli(*suggested(output, "eval")) == 0
    assert "--trust" not in suggested(output, "eval") + suggested(output, "predict")
    cli("check", *tracked(gate))
    cli("find-lr", *tracked(gate))
    for overrides in [], ["trainer.steps=13"]:
        with pytest.raises(UsageError, match=r"(?s)hooks.innocent \(http://127.*--trust.*'~hooks.innocent'"):
            cli("resume", RUN, *overrides)
    cli("resume", RUN, "trainer.steps=13", "~hooks.innocent")
    assert summary(RUN)["step"] == 13
    assert gate.requests == []


def test_a_run_that_has_ended_can_be_sent_to_the_default_database():
    run = train(*SMALL)
    cli("resume", run, "+hooks=mlflow")
    with closing(sqlite3.connect("runs/mlflow.db")) as database:
        points = database.execute("select step, value from metrics where key = 'val/loss' order by step").fetchall()
    assert points == logged(run)["val/loss"]
