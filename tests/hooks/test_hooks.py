import copy
import itertools
import json
import math
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

from tests import toys
from tests.support import QUIET, assert_same, assert_same_run, events, load, rows, summary, train
from trainkit import Data, Hook, Trainer, UsageError
from trainkit.hooks import EMA, Best, EarlyStop, PreciseBN, TensorBoard
from trainkit.optim import OptimizerRecipe, Schedule


class Scripted(Hook):
    """Gives the monitor one of these values at each step."""

    logs = ("score",)

    def __init__(self, *values):
        self.values = values

    def before_eval(self, trainer):
        trainer.log({"score": self.values[trainer.step - 1]})


def fit(hooks, model=None, val=True, **settings):
    data = Data(toys.Noisy(), toys.points(20) if val else None, batch_size=16)
    trainer = Trainer(model or toys.net(noisy=True), data, hooks=QUIET | hooks, **{"steps": 12} | settings)
    trainer.fit()
    return trainer


def scripted(values, mode="max", hooks=None, **settings):
    common = {"steps": len(values), "eval_every": "1steps", "monitor_metric": "score", "monitor_mode": mode}
    return fit({"script": Scripted(*values)} | (hooks or {}), checkpoint_every=None, **common | settings)


@pytest.mark.parametrize(("every", "warmup"), [(1, True), (3, False)])
def test_ema_follows_its_formula(every, warmup):
    class Copies(Hook):
        states = []

        def after_step(self, trainer):
            self.states.append(copy.deepcopy(trainer.model.state_dict()))

    trainer = fit({"ema": EMA(0.5, warmup, f"{every}steps"), "copies": Copies()})
    expected = toys.net(noisy=True).state_dict()
    for updates, live in enumerate(Copies.states[every - 1 :: every]):
        decay = min(0.5, (1 + updates) / (10 + updates)) if warmup else 0.5
        expected = {k: decay * expected[k] + (1 - decay) * v if v.is_floating_point() else v for k, v in live.items()}
    assert_same(load(trainer.run_dir, "weights/final_ema.pt")["model"], expected, 1e-6)
    assert summary(trainer.run_dir)["best_ema"]["value"] == max(
        row.get("val_ema/accuracy", 0) for row in rows(trainer.run_dir)
    )


@pytest.mark.parametrize("stops_early", [False, True])
def test_precise_bn_gives_exact_statistics_in_the_final_weights(stops_early):
    hooks = {"ema": EMA(), "bn": PreciseBN(50, every=None), "stop": EarlyStop(1, 99) if stops_early else None}
    trainer = Trainer(toys.net(noisy=True), Data(toys.points(), batch_size=16), hooks=QUIET | hooks, epochs=3)
    trainer.fit()
    assert trainer.step == (8 if stops_early else 12)
    for name in "final", "final_ema":
        state = load(trainer.run_dir, f"weights/{name}.pt")["model"]
        features = nn.functional.linear(toys.points().tensors[0], state["0.weight"], state["0.bias"])
        assert_same([state["1.running_mean"], state["1.running_var"]], [features.mean(0), features.var(0)], 1e-5)


def test_precise_bn_disturbs_neither_order_nor_randomness():
    assert_same(list(fit({"bn": PreciseBN(30)}).model.parameters()), list(fit({}).model.parameters()))


def test_frozen_statistics_stay_frozen():
    frozen = OptimizerRecipe(groups={"first": {"match": r"^[01]\.", "freeze": True}})
    model = fit({"bn": PreciseBN()}, optimizer=frozen).model
    assert_same(model[:2].state_dict(), toys.net(noisy=True)[:2].state_dict())
    assert not model[4].weight.equal(toys.net(noisy=True)[4].weight)


def test_built_in_hooks_work_in_any_order():
    make = {"ema": EMA, "bn": lambda: PreciseBN(20), "best": Best, "stop": lambda: EarlyStop(2, 0.05)}
    orders = list(itertools.permutations(make))
    runs = [
        fit({name: make[name]() for name in order}, eval_every="2steps", monitor_metric="val_ema/loss").run_dir
        for order in orders
    ]
    assert len(runs) == 24
    for run in runs[1:]:
        assert_same_run(run, runs[0])


@pytest.mark.parametrize(
    ("values", "mode", "best"),
    [([math.nan, 0, -1, 0], "max", 2), ([3, 0, math.nan, 1], "min", 2), ([1, 2, 5, 4], "max", 3)],
)
def test_best_takes_zero_and_never_nan(values, mode, best):
    run = scripted(values, mode).run_dir
    assert summary(run)["best"]["step"] == load(run, "weights/best.pt")["step"] == best


def test_best_by_the_users_comparison():
    nearer_to_three = Best(lambda new, best: abs(new["score"] - 3) < abs(best["score"] - 3))
    assert summary(scripted([1, 3, 9], hooks={"best": nearer_to_three}).run_dir)["best"]["value"] == 3


def test_without_validation_best_follows_the_training_loss(capsys):
    run = fit({}, val=False).run_dir
    assert "mean training loss" in capsys.readouterr().out
    assert summary(run)["best"]["value"] == min(row.get("train/epoch_loss", 9) for row in rows(run))


def test_early_stop_counts_evaluations_without_enough_improvement():
    run = scripted([1, 1.05, 2, 2.05, 2.08, 9, 9], hooks={"stop": EarlyStop(patience=2, min_delta=0.1)}).run_dir
    assert (summary(run)["status"], load(run)["step"]) == ("early_stopped", 5)


def test_plateau_matches_torch():
    values = [5, 4, 4, 4, 4, 3, 3, 3, 3, 3]
    run = scripted(values, "min", schedule=Schedule("plateau", patience=1, gamma=0.5)).run_dir
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    for row, value in zip(rows(run), values, strict=True):
        assert row["lr"] == pytest.approx(optimizer.param_groups[0]["lr"])
        scheduler.step(value)


@pytest.mark.parametrize("kind", ["latest", "mean", "median", "run_mean"])
def test_tensorboard_shows_the_chosen_summary(kind):
    losses = torch.tensor([row["train/loss"] for row in rows(fit({}, steps=3, log_every="1steps").run_dir)])
    run = fit({"tensorboard": TensorBoard(kind)}, steps=3).run_dir
    expected = {"latest": losses[2], "mean": losses[1:].mean(), "median": losses[1:].mean(), "run_mean": losses.mean()}
    assert [value for step, tag, value in events(run) if (step, tag) == (3, "train/loss")] == [
        pytest.approx(expected[kind].item())
    ]


def test_tensorboard_gets_config_hyperparameters_and_pictures():
    tags = {tag for _, tag, _ in events(train("trainer.steps=2"))}
    assert {"config/text_summary", "_hparams_/session_start_info", "val/predictions", "val/accuracy", "lr"} <= tags


def test_verbosity(capsys):
    train("trainer.steps=2", "hooks.console.verbosity=quiet")
    assert "epoch 1/1" not in capsys.readouterr().out
    train("trainer.steps=2", "hooks.console.verbosity=verbose")
    output = capsys.readouterr().out
    assert all(name in output for name in ("train/grad_norm", "time/data", "memory/peak_mb", "lr/default"))


def test_the_profiler_prints_the_top_operators(capsys):
    run = train("trainer.steps=12", "+hooks=[profiler]")
    assert "aten::convolution_backward" in capsys.readouterr().out
    assert json.loads(Path(run, "profile.json").read_text())["traceEvents"]


def test_an_ema_is_neither_scored_nor_saved_before_its_first_update():
    late = fit({"ema": EMA(every="7steps")}, eval_every="4steps").run_dir
    assert [row["step"] for row in rows(late) if "val_ema/loss" in row] == [8, 12]
    never = fit({"ema": EMA(every="99steps")}).run_dir
    assert sorted(path.name for path in (never / "weights").iterdir()) == ["best.pt", "final.pt"]
    assert "first update" in summary(never)["warnings"][0]


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_ema_takes_weight_norm_and_buffers_that_grow():
    class Caching(nn.Sequential):
        def forward(self, inputs):
            self.cache = torch.cat([self.cache, torch.ones(int(self.training))])
            return super().forward(inputs)

    model = Caching(nn.utils.weight_norm(nn.Linear(4, 3)))
    model.register_buffer("cache", torch.zeros(1), persistent=False)
    run = fit({"ema": EMA(0.0, warmup=False)}, model).run_dir
    assert_same(load(run, "weights/final_ema.pt")["model"], load(run)["model"], 1e-6)


def test_ema_says_why_it_cannot_copy_a_model():
    model = toys.net()
    model.lock = threading.Lock()
    with pytest.raises(UsageError, match=r"EMA needs a copy.*lock"):
        fit({"ema": EMA()}, model)


@pytest.mark.parametrize(
    "overrides",
    [["+hooks.best.compare=mine.f"], ["data=custom", "data.train._target_=tests.toys.points", "++data.collate=mine.f"]],
)
def test_text_in_the_place_of_a_function_is_refused(overrides):
    with pytest.raises(UsageError, match=r"must be a function, written as \{_target_: import.path\}"):
        train(*overrides)
