from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.utils.class_weight import compute_class_weight
from torch import nn

from tests import toys
from tests.support import QUIET, assert_same, rows, train
from trainkit import Data, Trainer, UsageError
from trainkit.metrics.whole_set import WholeSet
from trainkit.runs.upgrade import upgrade
from trainkit.tasks import Classification, ModuleTask, Segmentation, Supervised
from trainkit.tasks.mixing import mix


def test_smoothing_and_balanced_weights():
    inputs, target = toys.points().tensors
    task = Classification(list("abc"), target.bincount().tolist(), label_smoothing=0.2, class_weights="balanced")
    weight = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=target.numpy())).float()
    expected = F.cross_entropy(toys.net()(inputs), target, weight, label_smoothing=0.2)
    assert_same(task.train_step(toys.net(), (inputs, target)), expected, 1e-6)


@pytest.mark.parametrize("alphas", [(1.0, 0), (0, 1.0), (0.5, 0.5)])
@pytest.mark.parametrize("seed", range(4))
def test_targets_are_mixed_as_the_pixels_are(alphas, seed):
    images, target = torch.stack([torch.ones(1, 9, 7), torch.zeros(1, 9, 7)]), torch.tensor([1, 0])
    model = nn.Sequential(nn.Flatten(), nn.Linear(63, 2))
    np.random.seed(seed)
    mixed, kept = mix(images, *alphas)
    assert mixed[0].mean().item() == pytest.approx(kept, abs=1e-6) and images[0].min() == 1
    np.random.seed(seed)
    loss = Classification(mixup=alphas[0], cutmix=alphas[1]).train_step(model, (images, target))
    assert_same(loss, F.cross_entropy(model(mixed), torch.tensor([[1 - kept, kept], [kept, 1 - kept]])), 1e-6)


def test_segmentation_losses():
    torch.manual_seed(0)
    scores, aux, masks = torch.randn(2, 3, 4, 4), torch.randn(2, 3, 2, 2), torch.randint(3, (2, 4, 4))
    masks[0, 0], masks[1][masks[1] == 2] = -100, 0
    losses = Segmentation(list("abc")).train_step(lambda _: {"out": scores, "aux": aux}, (scores, masks))["loss"]
    dice = []
    for probabilities, mask in zip(scores.softmax(1), masks, strict=True):
        pairs = [(probabilities[c][mask >= 0], mask[mask >= 0] == c) for c in mask[mask >= 0].unique()]
        dice.append(torch.stack([1 - 2 * (p * truth).sum() / (p.sum() + truth.sum()) for p, truth in pairs]).mean())
    expected = {
        "cross_entropy": F.cross_entropy(scores, masks),
        "dice": torch.stack(dice).mean(),
        "aux": 0.4 * F.cross_entropy(F.interpolate(aux, (4, 4), mode="bilinear"), masks),
    }
    assert_same(losses, expected, 1e-6)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.kind, self.size = nn.Linear(4, 3), nn.Linear(4, 1)

    def forward(self, left, right):
        return {"kind": self.kind(left), "size": self.size(right)}


def nested_samples(count):
    return [
        {"input": {"left": x, "right": -x}, "target": {"kind": y, "size": float(x.sum())}, "meta": {"path": f"{n}.png"}}
        for n, (x, y) in enumerate(toys.points(count))
    ]


def test_nested_batches_weighted_losses_and_collections():
    losses = {
        "kind": {"loss": "cross_entropy", "prediction": "prediction.kind", "target": "target.kind"},
        "size": {"loss": nn.L1Loss(), "weight": 0.5, "prediction": "prediction.size", "target": "target.size"},
    }
    task = Supervised(losses, [WholeSet(lambda paths: float(paths[-1] == "20.png"), ["meta.path"], "in_order")])
    data, model = Data(nested_samples(30), nested_samples(21), batch_size=8), TwoHeads()
    metrics = Trainer(
        model, data, task=task, hooks=QUIET, epochs=1, run_dir="run", eval_save=["meta.path", "prediction"]
    ).fit()

    inputs, kinds = toys.points(21).tensors
    output = model(inputs, -inputs)
    assert metrics["val/size"] == pytest.approx(0.5 * F.l1_loss(output["size"][:, 0], inputs.sum(1)).item())
    assert metrics["val/loss"] == pytest.approx(metrics["val/size"] + F.cross_entropy(output["kind"], kinds).item())
    assert metrics["train/loss"] == pytest.approx(metrics["train/size"] + metrics["train/kind"])
    assert metrics["val/in_order"] == 1
    saved = np.load("run/evaluations/val-step-00000004.npz")
    assert saved["meta.path"].tolist() == [f"{n}.png" for n in range(21)]
    assert_same(torch.from_numpy(saved["prediction.kind"]), output["kind"], 1e-6)


def test_losses_and_metrics_from_the_command_line():
    run = train(
        "model=mlp",
        "task=supervised",
        "trainer.steps=3",
        "+task.losses={a:cross_entropy,b:{loss:{_target_:torch.nn.functional.multi_margin_loss},weight:0.1}}",
        "task.metrics=[accuracy,f1,{_target_:torchmetrics.classification.MulticlassRecall,num_classes:10}]",
        "task.train_metrics=true",
        "monitor.metric=train/accuracy",
    )
    assert {"train/a", "train/b", "train/accuracy", "val/f1", "val/multiclass_recall"} <= set(rows(run)[-1])


def test_a_module_needs_no_validation_loss(capsys):
    data = Data(toys.points(), toys.points(9))
    metrics = Trainer(toys.SelfTraining(), data, task=ModuleTask(), hooks=QUIET, epochs=1).fit()
    assert "val/loss" not in metrics and {"val/accuracy", "train/spread"} <= set(metrics)
    assert "Validation gives no val/loss" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "not NoneType"),
        ({"los": torch.ones(())}, r"keys \['los'\]"),
        (torch.ones(3), r"shape \(3,\)"),
        ({"loss": 0.5}, "not float"),
    ],
)
def test_a_malformed_return_is_explained(returned, message):
    model = toys.SelfTraining()
    model.training_step = lambda batch: returned
    with pytest.raises(UsageError, match=f"SelfTraining.training_step.*{message}"):
        Trainer(model, Data(toys.points()), task=ModuleTask(), hooks=QUIET, epochs=1).fit()


def test_a_regression_loss_never_broadcasts():
    with pytest.raises(UsageError, match=r"shape \(2, 3\), but the target has \(2, 1\)"):
        Supervised({"mse": "mse"}).train_step(toys.net(), (torch.zeros(2, 4), torch.zeros(2, 1)))


@pytest.mark.parametrize(("length", "class_axis"), [(5, None), (6, -1)])
def test_sequence_scores_have_their_classes_last(length, class_axis):
    ids = torch.randint(6, (4, length))
    model = nn.Sequential(nn.Embedding(6, 8), nn.Linear(8, 6))
    output = Supervised({"ce": "cross_entropy"}, class_axis=class_axis).eval_step(model, (ids, ids))
    assert_same(output["loss"]["ce"], F.cross_entropy(model(ids).flatten(0, 1), ids.flatten()), 1e-6)
    assert_same(output["prediction"].argmax(1), model(ids).argmax(-1))


def test_scores_that_fit_either_way_are_not_guessed_in_silence(capsys):
    ids = torch.randint(6, (4, 6))
    with pytest.raises(UsageError, match=r"task\.class_axis=-1"):
        Supervised({"ce": "cross_entropy"}).eval_step(nn.Sequential(nn.Embedding(6, 8), nn.Linear(8, 6)), (ids, ids))
    signals, model = torch.randn(4, 2, 6), nn.Conv1d(2, 6, 1)
    loss = Supervised({"ce": "cross_entropy"}).eval_step(model, (signals, ids))["loss"]["ce"]
    assert_same(loss, F.cross_entropy(model(signals), ids))
    assert "Axis 1 is taken" in capsys.readouterr().out


@pytest.mark.parametrize("class_axis", [None, -1])
@pytest.mark.parametrize("form", ["one-hot", "padded", "smooth"])
def test_soft_targets_of_sequences_have_their_classes_last(form, class_axis, capsys):
    ids = torch.tensor([[0, 1, 1, 5], [2, 3, 4, 0]])
    model = nn.Sequential(nn.Embedding(6, 8), nn.Linear(8, 6))
    target = torch.randn(2, 4, 6).softmax(-1) if form == "smooth" else torch.eye(6)[ids]
    target[1, 3] *= form != "padded"
    output = Supervised({"ce": "cross_entropy"}, class_axis=class_axis).eval_step(model, (ids, target))
    assert_same(output["loss"]["ce"], -(target * model(ids).log_softmax(-1)).sum(-1).mean(), 1e-6)
    assert_same(output["target"], target.transpose(1, 2))
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("scale", "doubt"), [(1, ""), (3, "along neither axis")])
def test_soft_targets_of_images_have_their_classes_second(scale, doubt, capsys):
    images = torch.randn(2, 1, 3, 3)
    model = nn.Conv2d(1, 3, 1)
    target = scale * torch.randn(2, 3, 3, 3).softmax(1)
    loss = Supervised({"ce": "cross_entropy"}).eval_step(model, (images, target))["loss"]["ce"]
    assert_same(loss, F.cross_entropy(model(images), target))
    said = capsys.readouterr().out
    assert doubt in said if doubt else not said


def test_soft_targets_that_fit_either_way_are_refused_after_a_dense_layer():
    with pytest.raises(UsageError, match="along both axes"):
        Supervised({"ce": "cross_entropy"}).eval_step(nn.Linear(3, 3), (torch.randn(1, 3, 3), torch.eye(3)[None]))


def test_a_run_of_the_first_format_keeps_its_classes_second():
    config = upgrade("config", {"task": {"_target_": "supervised"}}, Path(), format=1)
    assert config["task"]["class_axis"] == 1
