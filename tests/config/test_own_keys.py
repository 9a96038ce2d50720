"""Top-level keys of the user's own."""

import csv
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from tests.support import cli, command, rows, summary, train
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.config.multirun import Multirun
from trainkit.config.overrides import normalise

TINY = ["model=mlp", "trainer.steps=2", "schedule=constant", "~hooks.tensorboard"]
RATE = ["+knobs.rate=0.05", "optimizer.lr=${knobs.rate}"]


@pytest.fixture(autouse=True)
def resolvers():
    OmegaConf.register_new_resolver("half", lambda value: value / 2)
    OmegaConf.register_new_resolver("lookup", lambda key, *, _root_: OmegaConf.select(_root_, key))
    yield
    OmegaConf.clear_resolver("half")
    OmegaConf.clear_resolver("lookup")


@pytest.mark.parametrize(
    "overrides",
    [
        "+rate=0.05 optimizer.lr=${rate}",
        "+rate=0.05 optimizer.lr=${..rate}",
        "+a.b=0.05 +a.c=${.b} optimizer.lr=${a.c}",
        "+a.b.rate=0.05 +alias=${a.b} optimizer.lr=${alias.rate}",
        "+rate=0.05 optimizer.lr=${oc.select:rate,1}",
        "+rate=0.1 optimizer.lr=${half:${rate}}",
        "+knobs.rate=0.05 optimizer.lr=${lookup:knobs.rate}",
        "+rate=0.05 +rates=[${rate},1] optimizer.lr=${rates[0]}",
        "+rates={low:0.05,high:1} +pace=low optimizer.lr=${rates.${pace}}",
        "+n=3 log.every=${n}steps optimizer.lr=0.05",
        "+off=null trainer.clip_norm=${off} optimizer.lr=0.05",
        "+groups={head:{lr:1,match:x}} optimizer.groups=${groups} optimizer.lr=0.05",
        "+level=3 +hydra.job.env_set.LEVEL=${level} optimizer.lr=0.05",
    ],
)
def test_any_way_of_reading_counts(overrides):
    assert Application().job(normalise(overrides.split(), multirun=False)).config["optimizer"]["lr"] == 0.05


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+rate=1", r"(?s)Unknown key rate\..*\$\{rate\}"),
        ("+knobs={}", "Unknown key knobs"),
        ("+a=1 +b=${a}", "Unknown key a"),
        ("+knobs.rate=1 +knobs.rtae=2 optimizer.lr=${knobs.rate}", r"uses knobs\.rtae\. Did you mean knobs\.rate\?"),
        ("+knobs.rate=1 +knbos.rate=2 optimizer.lr=${knobs.rate}", r"Did you mean knobs\?"),
        ("+rtae=1 optimizer.lr=${oc.select:rate,1}", "Unknown key rtae"),
        ("-m +rate=1,2", "Unknown key rate"),
    ],
)
def test_an_unused_one_is_a_typo(overrides, message):
    with pytest.raises(UsageError, match=message):
        cli("train", *overrides.split())
    assert not list(Path().iterdir())


def test_a_use_in_a_file_may_be_overridden():
    Path("mine.yaml").write_text("defaults: [base, _self_]\nrate: 0.05\noptimizer: {lr: '${rate}'}")
    app = Application(".", "mine")
    assert app.job(["rate=0.2"]).config["optimizer"]["lr"] == 0.2
    assert app.job(["optimizer.lr=0.3"]).config["optimizer"]["lr"] == 0.3
    with pytest.raises(UsageError, match="rate"):
        app.job(["rate=0.2", "optimizer.lr=0.3"])
    Path("mine.yaml").write_text("defaults: [base, _self_]\nrate: 0.05")
    with pytest.raises(UsageError, match="Unknown key rate"):
        app.job([])


def test_a_stored_run_follows_them():
    run = train(*TINY, *RATE)
    cli("resume", run, "knobs.rate=0.01", "trainer.steps=3")
    assert rows(run)[-1]["lr"] == pytest.approx(0.01)
    assert cli("eval", run) == 0
    assert cli("train", "--config-dir", run, "run.dir=again") == 0
    assert summary("again")["config"]["knobs"] == {"rate": 0.01}
    with pytest.raises(UsageError, match=r"Did you mean knobs\.rate\?"):
        cli("resume", run, "+knobs.rtae=1", "trainer.steps=4")
    cli("resume", run, "optimizer.lr=0.2", "trainer.steps=4")
    with pytest.raises(UsageError, match=r"No key of this run follows knobs\.rate"):
        cli("resume", run, "knobs.rate=0.3", "trainer.steps=5")


def test_a_stored_resolver_asks_for_its_value():
    run = train(*TINY, *RATE, "optimizer.weight_decay=${lookup:knobs.rate}")
    with pytest.raises(UsageError, match=r"add optimizer\.weight_decay="):
        cli("resume", run, "knobs.rate=0.01", "trainer.steps=3")
    cli("resume", run, "knobs.rate=0.01", "optimizer.weight_decay=0.01", "trainer.steps=3")
    assert summary(run)["config"]["optimizer"]["lr"] == 0.01


@pytest.mark.parametrize("name", ["hydra", "defaults"])
def test_a_stored_config_cannot_steer_hydra(name):
    run = train(*TINY)
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump({**config, name: []}))
    with pytest.raises(UsageError, match=f"unknown key {name}"):
        cli("resume", run)


@pytest.mark.parametrize("search", [[], ["search=optuna"]])
def test_one_trial_that_uses_it_is_enough(search):
    if search:
        pytest.importorskip("optuna")
    jobs = Multirun(Application(), [*search, "+rate=0.05", "optimizer.lr=${rate},0.1"]).grid()
    assert jobs[0].config["rate"] == 0.05


def test_a_search_ranks_them():
    pytest.importorskip("optuna")
    search = ["search=optuna", "hydra.sweeper.n_trials=2", "+knobs.rate=interval(0.01,0.1)"]
    command("train", "-m", *TINY, *search, RATE[1], "run.dir=sweep")
    board = list(csv.DictReader(Path("sweep/leaderboard.csv").read_text().splitlines()))
    assert len({row["knobs.rate"] for row in board}) == 2
    assert all(row["knobs.rate"] == row["optimizer.lr"] for row in board)
