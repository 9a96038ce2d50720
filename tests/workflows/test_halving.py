import csv
import json
import os
import re
import signal
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import pytest

from tests import toys
from tests.support import TRAINKIT, Process, assert_same_run, cli, command, events, rows, summary, torchrun, train
from trainkit.config.application import Application
from trainkit.config.job import Job
from trainkit.foundations import files
from trainkit.foundations.errors import UsageError
from trainkit.runs.folder import RunFolder
from trainkit.runs.pause import pause_step
from trainkit.runs.ranking import Ranking
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows import train as training
from trainkit.workflows.sweep import halving

SWEEP = ["train", "-m", "model=mlp", "run.dir=sweep"]
MISHAP = "+hooks.mishap._target_=tests.toys.Mishap"


def trials():
    return sorted(path.parent for path in Path("sweep").glob("*/summary.json"))


def places():
    return [(summary(trial)["status"], summary(trial)["step"]) for trial in trials()]


def pause(share, *overrides):
    return training.train(Application(None, "config").job(list(overrides)), share)


# A pause, in one run.


@pytest.mark.parametrize("every", ["7steps", "null"])
def test_a_pause_leaves_no_trace(every):
    config = ["model=mlp", "model.batch_norm=true", "model.dropout=0.2", "trainer.epochs=2", f"eval.every={every}"]
    config += ["+hooks=[ema,precise_bn,early_stop]", "hooks.early_stop.patience=3", "schedule=plateau"]
    config += ["schedule.patience=1", "eval.save=[prediction]", "log.every=4steps"]
    for share in Fraction(1, 27), Fraction(1, 9), Fraction(1, 9), Fraction(7, 46), Fraction(1, 2):
        paused = pause(share, *config, "run.dir=paused")
        assert (summary(paused)["status"], summary(paused)["step"]) == ("paused", pause_step(46, share))
        assert 0 < summary(paused)["pause"]["metrics"]["val/accuracy"] < 1
    train(*config, "run.dir=paused")
    alone = train(*config)
    assert_same_run(paused, alone)
    assert events(paused) == events(alone) and "pause" not in summary(paused)
    assert len(list(paused.glob("evaluations/*"))) == len(list(alone.glob("evaluations/*")))


def test_the_score_at_a_pause_is_what_an_evaluation_there_gives():
    config = ["model=mlp", "model.batch_norm=true", "trainer.steps=15", "+hooks=[precise_bn]"]
    config += ["+hooks.tally._target_=tests.toys.Tally", "monitor.metric=tally", "monitor.mode=max"]
    scored = summary(pause(Fraction(1, 3), *config))["pause"]["metrics"]
    (logged,) = (row for row in rows(train(*config, "eval.every=5steps")) if row["step"] == 5)
    for name in "val/accuracy", "val/loss", "train/loss", "train/epoch_loss", "tally":
        assert scored[name] == logged[name]


# The decisions, on trials whose results are given.


class Scripted:
    """A sweep in which `result(setting, seed, step)` is each trial's value, or a status to end with there."""

    def __init__(self, result, factor=3, mode="max"):
        self.folder = SweepFolder(Path("sweep").absolute())
        self.result, self.factor, self.mode = result, factor, mode
        self.jobs = {}

    def add(self, settings, seeds=(0,)):
        for setting in settings:
            for seed in seeds:
                config = {"model": {"number": setting}, "seed": seed, "sweep": {"halving": self.factor}}
                name = f"{len(self.jobs):03}"
                self.folder.record(name, config, {}, None)
                self.jobs[name] = Job(config)
        return self

    def run(self):
        """Returns how many trials each stretch had."""
        ended = ("finished", "early_stopped")
        pending = {name: job for name, job in self.jobs.items() if self._run(name).summary().get("status") not in ended}
        sizes = []
        for stretch in halving.stretches(self.folder, pending):
            sizes.append(len(stretch.trials))
            for name, job in stretch.trials.items():
                self._advance(name, job.config, stretch.pause_at)
        return sizes

    def having(self, status):
        found = [summary(trial) for trial in trials()]
        return [one["config"]["model"]["number"] for one in found if one["status"] == status]

    def _run(self, name):
        return RunFolder(self.folder.path / name)

    def _advance(self, name, config, share):
        step = pause_step(432, share or 1)
        result = self.result(config["model"]["number"], config["seed"], step)
        state = {"format": 2, "step": step, "total_steps": 432, "config": config, "metrics": {}}
        state["monitor"] = {"metric": "score", "mode": self.mode}
        if isinstance(result, str):
            state |= {"status": result, "step": step - 1, "metrics": {"score": 1.5}}
        elif share:
            state |= {"status": "paused", "pause": {"share": float(share), "metrics": {"score": result}}}
        else:
            state |= {"status": "finished", "metrics": {"score": result}}
        files.write_json(self._run(name).summary_file, state)


@pytest.mark.parametrize(
    ("settings", "factor", "sizes"),
    [
        (27, 3, [27, 9, 3, 1]),
        (10, 3, [10, 4, 2]),
        (2, 3, [2, 1]),
        (1, 3, [1]),
        (8, 2, [8, 4, 2, 1]),
        (17, 4, [17, 5, 2]),
    ],
)
def test_each_round_keeps_its_share_of_the_settings(settings, factor, sizes):
    sweep = Scripted(lambda setting, seed, step: setting, factor).add(range(settings))
    assert sweep.run() == sizes
    assert sweep.having("finished") == list(range(settings - sizes[-1], settings))
    assert sweep.run() == [] and len(sweep.having("dropped")) == settings - sizes[-1]
    if settings == 27:
        assert sum(step for _, step in places()) == 27 * 432 / 9


def test_seeds_are_judged_by_their_mean_and_ties_by_order():
    values = {0: (0, 9), 1: (4, 4), 2: (3, 5)}
    sweep = Scripted(lambda setting, seed, step: values[setting][seed], mode="min").add(range(3), seeds=(0, 1))
    assert sweep.run() == [6, 2] and sweep.having("finished") == [1, 1]


@pytest.mark.parametrize("mishap", [float("nan"), "failed"])
def test_a_seed_that_went_wrong_puts_its_setting_last(mishap):
    sweep = Scripted(lambda setting, seed, step: mishap if (setting, seed) == (2, 1) else setting)
    sweep.add(range(3), seeds=(0, 1)).run()
    assert sweep.having("finished") == [1, 1]


def test_a_trial_that_stopped_early_competes_with_its_result():
    sweep = Scripted(lambda setting, seed, step: "early_stopped" if setting == 0 else setting / 2).add(range(4))
    assert sweep.run() == [4, 1]
    assert (sweep.having("early_stopped"), sweep.having("dropped"), sweep.having("finished")) == ([0], [1, 2], [3])


def test_the_runner_up_finishes_if_the_leader_fails_late():
    sweep = Scripted(lambda setting, seed, step: "failed" if (setting, step) == (8, 432) else setting).add(range(9))
    sweep.run()
    assert (sweep.having("failed"), sweep.having("finished")) == ([8], [7])
    before = places()
    assert sweep.run() == [1] and places() == before  # only the failure is tried again


def test_nothing_is_decided_while_a_trial_has_yet_to_reach_the_pause():
    sweep = Scripted(lambda setting, seed, step: "interrupted" if setting == 2 else setting).add(range(3))
    assert sweep.run() == [3] and sweep.having("paused") == [0, 1]
    sweep.result = lambda setting, seed, step: setting
    assert sweep.run() == [1, 1] and sweep.having("finished") == [2]


def test_added_settings_and_seeds_meet_the_earlier_scores():
    sweep = Scripted(lambda setting, seed, step: 100 if (setting, seed) == (0, 1) else setting).add(range(9))
    sweep.run()
    assert sweep.add([-1]).run() == [1, 1, 1]  # it loses, and a tenth setting opens a place in each round
    assert sweep.having("finished") == [7, 8]
    sweep.add([0], seeds=[1]).run()
    assert sweep.having("finished") == [0, 7, 8, 0]


def test_trials_that_ran_without_halving_take_no_place():
    sweep = Scripted(lambda setting, seed, step: -setting, factor=None).add(range(2))
    sweep.run()
    sweep.factor = 3
    assert sweep.add([2, 3, 4]).run() == [3, 1] and sweep.having("finished") == [0, 1, 2]


def test_dropped_trials_rank_below_finished_ones_and_by_how_far_they_got():
    Scripted(lambda setting, seed, step: setting - step).add(range(9)).run()
    assert [run.settings["model.number"] for run in Ranking([Path("sweep")]).runs] == list(range(8, -1, -1))


def test_scores_from_another_monitor_are_refused():
    sweep = Scripted(lambda setting, seed, step: setting).add(range(3))
    sweep.run()
    sweep.mode = "min"
    with pytest.raises(UsageError, match=r"score \(max\), score \(min\)"):
        sweep.add([3]).run()


def test_a_damaged_scorebook_is_named_and_the_sweep_goes_on(capsys):
    sweep = Scripted(lambda setting, seed, step: setting).add(range(3))
    sweep.run()
    Path("sweep/halving.json").write_text('{"factor": 3, "scores": [{"000": "x"}]}')
    sweep.run()
    assert "halving.json is damaged" in "".join(capsys.readouterr()) and sweep.having("dropped") == [0]


# The commands.


def test_a_killed_sweep_decides_alike_and_its_dropped_trials_can_be_finished():
    config = ["trainer.epochs=2", "trainer.threads=1", "model.dropout=0.1", "monitor.metric=val/loss"]
    grid = [*SWEEP, *config, "sweep.halving=2", "optimizer.lr=0.001,0.1,0.01,0.03"]
    grid += [MISHAP, "+hooks.mishap.kind=wait", "+hooks.mishap.step=12", "+hooks.mishap.event=before_eval"]
    grid += ["+hooks.mishap.only_in=001"]
    toys.arm()
    process = Process(*TRAINKIT, *grid).until(Path("waiting").exists)  # saved at its pause, and not yet scored
    for member in [process, *process.family()]:
        with suppress(ProcessLookupError):
            os.kill(member.pid, signal.SIGKILL)
    process.ends_with(-signal.SIGKILL)
    assert places()[0] == ("paused", 12) and places()[1][0] == "running"

    output = command("resume", "sweep", "--trust", "sweep.jobs=2").stdout
    decided = [("dropped", 12), ("finished", 46), ("dropped", 12), ("dropped", 23)]
    assert places() == decided
    assert "took 93 of the grid's 184 steps" in output and "did not finish" not in output
    assert re.search(r"(?s)001_\S+ .* finished.*003_\S+ .* dropped at 23/46.*Best: sweep/001", output)
    board = list(csv.DictReader(Path("sweep/leaderboard.csv").read_text().splitlines()))
    assert [(row["status"], int(row["step"])) for row in board] == sorted(decided, key=lambda place: -place[1])
    assert "003_lr-0.03 (dropped)" in Path("sweep/report.html").read_text()
    scores = json.loads(Path("sweep/halving.json").read_text())["scores"]
    assert scores[1]["001_lr-0.1"] == next(row["val/loss"] for row in rows(trials()[1]) if row["step"] == 23)

    cli("resume", trials()[0], "--trust")
    output = command(*grid).stdout
    assert "started" not in output and "2 already done, 2 dropped" in output
    with pytest.raises(UsageError, match=r"scored at the pauses of sweep\.halving=2"):
        cli("resume", "sweep", "--trust", "sweep.halving=3")

    command("resume", "sweep", "--trust", "sweep.halving=null")
    for trial, rate in zip(trials(), (0.001, 0.1, 0.01, 0.03), strict=True):
        assert_same_run(trial, train("model=mlp", *config, f"optimizer.lr={rate}"))


def test_trials_of_other_lengths_pause_at_the_same_share_and_a_failure_stops_no_other():
    grid = ["data.batch_size=32,128", "optimizer.lr=1e30,0.05", "eval.every=null", "monitor.metric=train/epoch_loss"]
    command(*SWEEP, "trainer.epochs=1", "sweep.halving=4", *grid, status=1)
    assert [status for status, _ in places()] == ["failed", "finished", "failed", "dropped"]
    assert places()[3] == ("dropped", 3) and summary(trials()[3])["total_steps"] == 12
    assert "Resuming from step 12" in (trials()[1] / "train.log").read_text()


def test_ranks_pause_together():
    grid = [*SWEEP, "trainer.steps=9", "model.batch_norm=true", "+hooks=[precise_bn]", "optimizer.lr=0.0001,0.1"]
    Path("both.py").write_text(
        "from trainkit.cli.main import dispatch\n"
        f"dispatch({[*grid, 'sweep.halving=3']})\n"
        f"dispatch({[*grid, 'run.dir=whole']})\n"
    )
    Process(*torchrun(2), "both.py").ends_with(0)
    assert places() == [("dropped", 3), ("finished", 9)]
    assert_same_run(trials()[1], Path("whole", trials()[1].name))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["-m", "sweep.halving=1"], "sweep.halving must be a whole number, at least 2"),
        (["-m", "sweep.halving=2.5"], "sweep.halving must be a whole number, at least 2"),
        (["-m", "sweep.halving=true"], "sweep.halving must be a whole number, at least 2"),
        (["-m", "sweep.halving=2,3"], "cannot be swept"),
        (["sweep.halving=3"], "this is a single run"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(overrides, message):
    with pytest.raises(UsageError, match=message):
        cli("train", *overrides, "run.dir=sweep")
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    ("plugin", "module"),
    [("search=optuna", "optuna"), ("hydra/launcher=submitit_local", "hydra_plugins.hydra_submitit_launcher")],
)
def test_plugins_are_refused(plugin, module):
    pytest.importorskip(module)
    with pytest.raises(UsageError, match="not with a sweeper or launcher plugin"):
        cli(*SWEEP, plugin, "sweep.halving=3", "optimizer.lr=0.1,0.01")
