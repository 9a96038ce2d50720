import shutil
from pathlib import Path

import pytest

from tests import toys
from tests.support import assert_same_run, cli, load, rows, train
from trainkit import Interrupted, UsageError

COMMON = ["trainer.steps=8", "log.every=1steps", "schedule=constant", "+hooks.mishap._target_=tests.toys.Mishap"]


def interrupted(*overrides):
    toys.arm()
    with pytest.raises(Interrupted):
        train(*COMMON, *overrides)


def test_resume_needs_only_the_folder_even_after_a_move(capsys):
    interrupted("run.dir=run")
    assert "trainkit resume run --trust" in capsys.readouterr().out
    cli("resume", shutil.move("run", "else where"), "--trust")
    assert_same_run("else where", train(*COMMON))
    assert not Path("run").exists()


def test_a_requeued_slurm_job_finds_its_folder(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    interrupted()
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    assert train(*COMMON).name == "digits-cnn-2"
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert train(*COMMON).name == "digits-cnn"


def test_changes_are_applied_and_printed(capsys):
    interrupted("run.dir=run")
    cli("resume", "run", "optimizer.lr=0.02", "optimizer.momentum=0.5", "+hooks=[ema]", "trainer.steps=5", "--trust")
    assert "optimizer.lr: 0.1 → 0.02" in capsys.readouterr().out
    assert [row["lr"] for row in rows("run")] == [0.1] * 3 + [0.02] * 2
    last = load("run", "checkpoints/last.pt")
    assert (last["optimizer"]["groups"]["default"]["momentum"], last["hooks"]["ema"]["updates"]) == (0.5, 2)


def test_another_optimizer_is_accepted_on_request():
    interrupted("run.dir=run")
    with pytest.raises(UsageError, match="--accept optimizer"):
        cli("resume", "run", "optimizer=adamw", "--trust")
    cli("resume", "run", "optimizer=adamw", "--trust", "--accept", "optimizer")
    assert load("run", "checkpoints/last.pt")["optimizer"]["state"]["head.bias"]["step"] == 5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=mlp", r"model\._target_: 'cnn' → 'mlp'"),
        ("model.hidden=3", r"model\.hidden"),
        ("optimizer.lr=1", "would have no effect"),
    ],
)
def test_a_folder_is_never_overwritten(override, message, capsys):
    train("trainer.steps=2", "run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(UsageError, match=message):
        train("trainer.steps=2", "run.dir=run", override)
    train("trainer.steps=2", "run.dir=run")
    assert "nothing to train" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["config.yaml", ".env"])
def test_a_folder_of_other_things_is_refused(name):
    Path(name).write_text("mine: 1")
    with pytest.raises(UsageError, match="is not a run"):
        train("run.dir=.")
