"""`optimizer.weight_decay=auto`. test_probe kills such a run, and continues it on two ranks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from tests.support import load, rows, train, write_image
from trainkit import Data
from trainkit.assembly import probe_decay
from trainkit.data.info import DataInfo
from trainkit.optim import OptimizerRecipe
from trainkit.optim.schedule import Schedule

ADAMW = probe_decay.Training(OptimizerRecipe("adamw", lr=0.01, weight_decay=10.0), Schedule("cosine"), 60)
NUMBERS = DataInfo(target_names=["size"], target_means=[0.0], target_stds=[1.0])


def data_with(info, groups=None):
    data = Data(None, batch_size=256, info=info)
    data.groups_in = lambda split: groups
    return data


def test_numbers_are_held_back_as_far_as_they_are_noise():
    torch.manual_seed(0)
    features = torch.randn(150, 20)

    def strength_for(values):
        with_gaps = values.where(torch.arange(150)[:, None] % 5 > 0, torch.nan)
        return probe_decay.best_strength(features, with_gaps, 1, data_with(NUMBERS), ADAMW)

    assert strength_for(features[:, :1]) <= 0.3
    assert strength_for(torch.randn(150, 1)) >= 10


@pytest.mark.parametrize(
    "encoded", [torch.Tensor.long, lambda flags: torch.stack([flags, ~flags], 1)], ids=["one", "many"]
)
def test_classes_leave_the_usual_strength_only_for_fewer_mistakes(encoded):
    torch.manual_seed(0)
    is_rare, noise = torch.arange(200) % 5 == 0, torch.randn(200, 8)

    def strength_for(distance):
        features = 0.02 * (noise + distance * (is_rare[:, None].float() - 0.2))
        return probe_decay.best_strength(features, encoded(is_rare), 2, data_with(DataInfo()), ADAMW)

    assert strength_for(1000) == 1
    assert strength_for(10) < 1  # such small features need larger weights to outweigh the bias


def test_copies_in_other_folds_do_not_reward_learning_by_heart():
    torch.manual_seed(0)
    features, targets = torch.randn(30, 60).repeat(4, 1), torch.randn(30, 1).repeat(4, 1)
    apart, together = (
        probe_decay.best_strength(features, targets, 1, data_with(NUMBERS, groups), ADAMW)
        for groups in (None, np.arange(120) % 30)
    )
    assert apart <= 1 and together >= 10


def test_under_sgd_each_strength_gives_scikit_learns_ridge():
    torch.manual_seed(0)
    features, targets = torch.randn(40, 5), torch.randn(40, 1)
    training = probe_decay.Training(OptimizerRecipe("sgd", lr=0.002, weight_decay=2.0), Schedule(), 400)
    heads = probe_decay._trained(
        probe_decay._Heads(5, 1), features, targets, np.arange(40), data_with(NUMBERS), training
    )
    for strength, found in zip(probe_decay.STRENGTHS, heads(features).detach()[..., 0].T, strict=True):
        expected = Ridge(alpha=40 * strength**2).fit(features.double(), targets[:, 0]).predict(features.double())
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_probe_for_numbers_that_images_do_not_show_predicts_the_mean_unless_a_decay_is_typed():
    generator = np.random.default_rng(0)
    for number in range(60):
        write_image(f"photos/{number}.png", generator.integers(0, 256, (8, 8, 3)))
    Path("photos/labels.csv").write_text("path,size\n" + "\n".join(f"{n}.png,{generator.normal()}" for n in range(60)))
    common = ["experiment=probe", "data=regression", "task=regression", "data.root=photos", "data.image_size=8"]
    common += ["model=mlp", "trainer.steps=60", "optimizer.lr=0.02", "data.val_fraction=0.4"]
    automatic, typed = train(*common), train(*common, "optimizer.weight_decay=10")
    assert rows(typed)[-1]["train/loss"] < 0.9  # it has learned some of the noise
    assert rows(automatic)[-1]["train/loss"] == pytest.approx(1, abs=0.01)  # as the mean has, in standard deviations
    (scale,), (unchanged,) = (
        [value for name, value in load(run)["model"].items() if name.endswith("feature_scale")]
        for run in (automatic, typed)
    )
    torch.testing.assert_close(scale, max(probe_decay.STRENGTHS) * unchanged)
