"""A full disk or a vanished folder gives one short message, with advice that fits the command."""

import resource
import shutil
from pathlib import Path

import pytest

from tests import toys
from tests.support import QUIET, TRAINKIT, Process, cli, train
from trainkit import Data, Trainer, TrainingError

SMALL = ["model=mlp", "trainer.steps=6", "~hooks.tensorboard"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(*SMALL, f"run.dir={tmp_path_factory.mktemp('run')}")


@pytest.mark.parametrize(
    ("name", "output"), [("export", "a.safetensors"), ("export", "a.pt2"), ("report", "a.html"), ("compare", "a.html")]
)
def test_a_full_disk_after_training(run, name, output, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(TrainingError, match=rf"^Could not save \S*{output}: .* Make room, and try again\.$"):
            cli(name, run, "--output", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().iterdir()) and "Wrote" not in capsys.readouterr().out


@pytest.mark.parametrize("event", ["before_train", "after_step", "after_eval"])
def test_a_vanished_run_is_not_made_again(event):
    trainer = Trainer(toys.net(), Data(toys.points(), toys.points()), steps=2, run_dir="run", hooks=QUIET)
    trainer.on(event, lambda _: shutil.rmtree("run", ignore_errors=True))
    with pytest.raises(TrainingError, match=r"run was moved or deleted while in use, so nothing more can be saved\.$"):
        trainer.fit()
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("plugin", "arguments"),
    [
        ("hydra_plugins.hydra_submitit_launcher", ["hydra/launcher=submitit_local", "seed=0"]),
        ("optuna", ["search=optuna", "seed=0,1", "hydra.sweeper.n_trials=3"]),
    ],
)
def test_a_plugins_trial_does_not_make_a_vanished_sweep_again(plugin, arguments):
    pytest.importorskip(plugin)
    toys.arm()
    waits = ["+hooks.mishap._target_=tests.toys.Mishap", "+hooks.mishap.kind=wait"]
    sweep = Process(*TRAINKIT, "train", "-m", *SMALL, *waits, *arguments, "run.dir=sweep")
    sweep.until(Path("waiting").exists)
    Path("sweep").rename("moved")
    Path("waiting").unlink()
    assert "sweep was moved or deleted" in sweep.ends_with(1).stderr
    assert not Path("sweep").exists() and "Traceback" not in sweep.stderr


def test_a_vanished_sweep_ends():
    toys.arm()
    waits = ["+hooks.mishap._target_=tests.toys.Mishap", "+hooks.mishap.kind=wait"]
    sweep = Process(*TRAINKIT, "train", "-m", *SMALL, *waits, "seed=0,1", "run.dir=sweep").until(Path("waiting").exists)
    Path("sweep").rename("moved")
    Path("waiting").unlink()
    (message,) = sweep.ends_with(1).stderr.splitlines()
    assert "sweep was moved or deleted" in message
    assert not Path("sweep").exists() and "001_seed-1" not in sweep.stdout
