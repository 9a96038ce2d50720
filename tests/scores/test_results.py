"""The scores that a run ends with."""

import json
from pathlib import Path

import pytest
import torch

from tests import toys
from tests.support import QUIET, cli, command, load, make_photos, make_scans, rows, summary, train
from tests.text.making import chats, make_decoder, write_jsonl
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.tasks import Supervised

HERE = "tests.scores.test_results"
SPLITS = {"train": 10.0, "val": 1.0, "test": 2.0}
DRIFTING = [
    *("data=custom", "model=custom", f"model._target_={HERE}.Line", "task=supervised", "data.batch_size=8"),
    *(f"+data.{name}.{key}" for name, at in SPLITS.items() for key in (f"_target_={HERE}.around", f"target={at}")),
    *("optimizer.lr=0.003", "schedule=constant", "trainer.steps=12", "eval.every=2steps", "checkpoint.every=2steps"),
]


def around(target):
    return torch.utils.data.TensorDataset(torch.ones(16, 1), target + torch.linspace(-1, 1, 16)[:, None])


class Line(torch.nn.Linear):
    """On its way to the training targets, it passes those of the other splits."""

    def __init__(self):
        super().__init__(1, 1)
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)


def loss_of(run, weights, split):
    model = Line()
    model.load_state_dict(load(run, f"weights/{weights}.pt")["model"])
    inputs, targets = around(SPLITS[split]).tensors
    return pytest.approx(torch.nn.functional.mse_loss(model(inputs), targets).item(), rel=1e-5)


@pytest.mark.parametrize("options", [[], ["+hooks=ema"], ["~hooks.best"]])
def test_the_scores_are_those_of_the_weights_that_predict_uses(options, capsys):
    run = train(*DRIFTING, *options)
    found, printed = summary(run), capsys.readouterr().out
    weights = found["result"]["weights"]
    assert (weights == "final") == (found["result"]["step"] == 12) == (options == ["~hooks.best"])
    assert found["metrics"]["test/loss"] == found["result"]["metrics"]["test/loss"] == loss_of(run, weights, "test")
    assert found["result"]["metrics"]["val/loss"] == loss_of(run, weights, "val")
    assert found["metrics"]["val/loss"] == loss_of(run, "final", "val")
    assert "+hooks=ema" not in options or found["metrics"]["test_ema/loss"] == loss_of(run, "best_ema", "test")
    for name, (low, high) in found["intervals"].items():
        assert low < found["result"]["metrics"][name] < high and f"{low:.4f} to {high:.4f}" in printed
    assert found["intervals"].keys() == {"val/loss", "test/loss"}
    cli("eval", run, "--trust", "--split", "test")
    assert f"weights/{weights}.pt" in (printed := capsys.readouterr().out)
    assert f"{found['intervals']['test/loss'][0]:.4f} to" in printed


def test_they_survive_a_stop_and_leave_the_run_as_it_was():
    mishap = "+hooks.mishap._target_=tests.toys.Mishap"
    toys.arm()
    with pytest.raises(Interrupted):
        train(*DRIFTING, mishap, "run.dir=broken")
    extended = train(*DRIFTING, mishap, "trainer.steps=8", "run.dir=extended")
    runs = [train(*DRIFTING, mishap, *place) for place in ([], ["run.dir=broken"], [f"run.dir={extended}"])]
    ends = [{key: summary(run)[key] for key in ("result", "intervals", "best")} for run in runs]
    assert ends[0] == ends[1] and all(ends[0][key] == ends[2][key] for key in ("result", "intervals"))
    assert len({load(run)["model"]["bias"].item() for run in runs}) == 1


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_ranks_end_with_the_same(parallel):
    make_photos("photos/train", count=12)
    make_photos("photos/test", count=5, seed=1)
    common = [
        "data=folder",
        "data.root=photos",
        "data.image_size=16",
        "model=mlp",
        "model.dropout=0",
        "trainer.epochs=6",
    ]
    common += ["data.batch_size=8", "trainer.micro_batch_size=3", "optimizer.lr=0.05"]
    command("train", *common, "trainer.processes=2", f"trainer.parallel={parallel}", "run.dir=two")
    one, two = summary(train(*common)), summary("two")
    assert one["result"]["step"] == two["result"]["step"] < one["step"]
    assert two["result"]["metrics"] == pytest.approx(one["result"]["metrics"], abs=1e-3)
    assert two["intervals"]["test/accuracy"] == pytest.approx(one["intervals"]["test/accuracy"])
    assert two["baselines"]["test/accuracy"] == {"name": "the majority class", "value": pytest.approx(1 / 3)}


def rmse(prediction, target):
    return (prediction - target).square().mean().sqrt()


def test_a_function_gets_the_whole_split():
    targets = torch.tensor([100.0] * 4 + [0.0] * 28)[:, None]
    points = torch.utils.data.TensorDataset(torch.ones(32, 1), targets)
    for batch_size in 3, 32:
        task = Supervised({"mse": {"loss": "mse"}}, metrics=[rmse])
        trainer = Trainer(Line(), Data(points, points), task=task, steps=1, eval_batch_size=batch_size, hooks=QUIET)
        assert trainer.evaluate()["val/rmse"] == pytest.approx(targets.square().mean().sqrt().item())


def test_a_function_of_batches_that_differ_in_shape_must_be_a_mean():
    from trainkit.metrics.adapters import SampleMean

    points = [(torch.ones(length, 1), torch.full((length, 1), 2.0)) for length in (2, 3)]

    def evaluate(metric):
        task = Supervised({"mse": {"loss": "mse"}}, metrics=[metric])
        return Trainer(Line(), Data(points, points, batch_size=1), task=task, steps=1, hooks=QUIET).evaluate()

    with pytest.raises(UsageError, match="sample_mean"):
        evaluate(rmse)
    assert evaluate(SampleMean(rmse))["val/rmse"] == 2


def test_a_metric_keeps_its_interval_under_another_name():
    run = train(
        "model=mlp",
        "trainer.steps=2",
        "~task.metrics",
        "+task.metrics={hits:accuracy}",
        "monitor.metric=val/hits",
        "monitor.mode=max",
    )
    assert summary(run)["intervals"]["val/hits"] == summary(run)["intervals"]["val/accuracy"]


def test_no_loss_is_named_like_a_score():
    make_scans("scans")
    small = ["model.pretrained=false", "data.image_size=32", "trainer.steps=4", "trainer.precision=fp32"]
    run = train("experiment=segment", "data.root=scans", *small)
    assert {"train/dice_loss", "val/dice_loss"} <= rows(run)[-1].keys() and not {"train/dice", "val/dice"} & rows(run)[
        -1
    ].keys()
    assert sum("val/miou" in row for row in rows(run)) == 4  # however short the run
    assert "val/miou" in summary(run)["intervals"].keys() & summary(run)["baselines"].keys()


def test_a_language_models_baseline_is_its_score_before_training():
    make_decoder("base")
    write_jsonl("chats.jsonl", [{"messages": chat} for chat in chats()])
    common = ["experiment=sft", "model.name=base", "data.root=chats.jsonl", "task.samples=0", "trainer.precision=fp32"]
    trained, idle = (summary(train(*common, f"optimizer.lr={rate}")) for rate in (0.01, 0))
    assert trained["baselines"]["val/loss"]["value"] == pytest.approx(idle["metrics"]["val/loss"])
    low, high = trained["intervals"]["val/loss"]
    assert low < trained["best"]["value"] < high and trained["best"]["value"] < idle["metrics"]["val/loss"]


def test_the_report_opens_with_the_score_and_what_to_do():
    make_photos("photos", count=12)
    run = train("data=folder", "data.root=photos", "data.image_size=16", "model=mlp", "trainer.epochs=1")
    page = (run / "report.html").read_text()
    low, high = summary(run)["intervals"]["val/accuracy"]
    parts = [
        f"{low:.4f} to {high:.4f}",
        "majority class",
        "too few validation",
        'id="per-class"',
        'id="mistakes"',
        'id="curves"',
    ]
    assert sorted(parts, key=page.index) == parts and page.count("<li>") <= 3
    assert "<svg" not in page.partition('id="curves"')[2].partition("</section>")[0]  # there was one step
    assert json.loads(Path(run, "evaluations/val.json").read_text())["step"] == 1
