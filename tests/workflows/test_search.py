"""`search=optuna`."""

import json
import os
from pathlib import Path

import optuna
import pytest
import yaml

from tests import toys
from tests.support import TRAINKIT, Process, assert_same_run, cli, command, summary
from trainkit import UsageError

SEARCH = ["train", "-m", "search=optuna", "model=mlp", "trainer.steps=6", "~hooks.tensorboard"]
RATES = ["optimizer.lr=tag(log,interval(0.0001,0.1))", "+hydra.sweeper.sampler.n_startup_trials=2"]


def trials(sweep):
    return sorted(path.parent for path in Path(sweep).glob("*/summary.json"))


def test_a_killed_search_goes_on_as_if_unbroken(own_runs, monkeypatch):
    waits = ["+hooks.mishap._target_=tests.toys.Mishap", "+hooks.mishap.kind=wait", "+hooks.mishap.only_in='001'"]
    common = [*SEARCH, *RATES, *waits, "hydra.sweeper.n_trials=4"]
    command(*common, "run.dir=whole", "hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=rates")
    toys.arm()
    Process(*TRAINKIT, *common, "run.dir=broken").until(Path("waiting").exists).kill()
    with monkeypatch.context() as stranger, pytest.raises(UsageError, match="--trust"):
        stranger.setenv("XDG_STATE_HOME", os.devnull)
        cli("resume", "broken")
    Path("elsewhere").mkdir()
    command("resume", "../broken", cwd="elsewhere")
    assert [trial.name for trial in trials("broken")] == [trial.name for trial in trials("whole")]
    assert len({summary(trial)["config"]["optimizer"]["lr"] for trial in trials("broken")}) == 4
    assert_same_run(trials("broken")[-1], trials("whole")[-1])
    best = max(summary(trial)["best"]["value"] for trial in trials("whole"))
    assert yaml.safe_load(Path("broken/optimization_results.yaml").read_text())["best_value"] == best
    assert optuna.load_study(study_name="rates", storage="sqlite:///study.db").best_value == best
    command("resume", "broken", "hydra.sweeper.n_trials=5")
    assert len(trials("broken")) == 5


def test_trials_run_at_once_and_no_point_is_repeated():
    output = command(*SEARCH, "optimizer=sgd,adamw", "seed=range(2)", "sweep.jobs=2", "run.dir=sweep").stdout
    points = json.loads(Path("sweep/search.json").read_text())["points"]
    assert sorted(tuple(point.values()) for _, point in points) == [("adamw", 0), ("adamw", 1), ("sgd", 0), ("sgd", 1)]
    assert output.index("started 001") < output.index(": finished") and "All 4 points" in output


def test_an_edited_search_runs_neither_added_code_nor_added_settings(own_runs):
    search = [*SEARCH, *RATES, "hydra.sweeper.n_trials=1", "run.dir=sweep"]
    command(*search)
    Path("sweep/999_added/code/1").mkdir(parents=True)
    Path("sweep/999_added/code/1/sklearn.py").write_text("open('imported', 'w')")
    assert "--trust" in command("resume", "sweep", "hydra.sweeper.n_trials=2", status=2).stderr

    stored = json.loads(Path("sweep/search.json").read_text())
    stored["points"].append(["999_added", {"optimizer.lr": 0.01, "imports": "[added]"}])
    Path("sweep/search.json").write_text(json.dumps(stored))
    Path("added.py").write_text("open('imported', 'w')")
    command(*search)
    assert not Path("imported").exists()


def test_a_launcher_runs_the_trials():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    command(
        *SEARCH, *RATES, "hydra/launcher=submitit_local", "hydra.sweeper.n_trials=2", "sweep.jobs=2", "run.dir=sweep"
    )
    assert [summary(trial)["status"] for trial in trials("sweep")] == ["finished"] * 2
