from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.support import assert_same_run, cli, make_photos, train
from trainkit import Data, Interrupted, UsageError
from trainkit.data.order import Order

FUNCTION = "+data.sampler._target_=tests.toys.every_other"


def epoch_of(order, epoch):
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    return np.concatenate([order.batch(step).indices for step in steps]).tolist()


@given(st.lists(st.sampled_from([0, 0.001, 0.5, 1, 7, 1e6]), min_size=2, max_size=40).filter(any), st.integers(0, 9))
def test_each_sample_comes_its_expected_number_of_times_rounded(weights, epoch):
    counts = Counter(epoch_of(Order(Data(toys.points(len(weights)), sampler=weights, batch_size=7), 0), epoch))
    for index, weight in enumerate(weights):
        assert abs(counts[index] - len(weights) * weight / sum(weights)) < (1 + 1e-9 if weight else 1e-9)


def test_a_light_sample_comes_in_its_share_of_the_epochs():
    order = Order(Data(toys.points(4), sampler=torch.tensor([0.25, 1, 1, 1.75])), 0)
    assert sum(0 in epoch_of(order, epoch) for epoch in range(1000)) == pytest.approx(250, abs=45)


def test_a_function_sets_the_samples_and_the_length_of_an_epoch():
    order = Order(Data(toys.points(), sampler=toys.every_other, batch_size=10), seed=3)
    assert order.steps_per_epoch == 3
    assert [epoch_of(order, epoch) for epoch in (2, 1)] == [toys.every_other(3, epoch, 50).tolist() for epoch in (2, 1)]


def test_a_run_resumes_exactly_with_workers_and_refuses_another_sampler():
    common = ["model=mlp", "model.dropout=0.2", "data.erase=0.5", "trainer.epochs=2", "~hooks.tensorboard"]
    mishap = "+hooks.mishap={_target_:tests.toys.Mishap,step:15}"
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, FUNCTION, mishap, "run.dir=broken", "data.workers=1")
    np.save("weights.npy", np.ones(1438))
    with pytest.raises(UsageError, match="no longer gives the samples"):
        train(*common, "data.sampler=weights.npy", mishap, "run.dir=broken")
    cli("resume", "broken", "--trust")
    assert_same_run("broken", train(*common, FUNCTION))


@pytest.mark.parametrize("row", ["{},{}", '"./{}";{},0', "{}\t{}e0"])
def test_a_table_gives_files_their_weights_by_name(row):
    root = make_photos("photos")
    names = [path.relative_to(root) for path in root.glob("*/*")]
    separator = next(mark for mark in ";\t," if mark in row)
    lines = [f"Path{separator}Weight", *(row.format(name, int(name.parent.name == "red")) for name in names)]
    Path("weights.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    common = ["data=folder", "data.root=photos", "data.image_size=8", "model=mlp", "data.sampler=weights.csv"]
    run = train(*common, "trainer.epochs=5", "eval.save=[prediction]")
    assert set(np.load(sorted(run.glob("evaluations/*.npz"))[-1])["prediction"].argmax(1)) == {2}
    Path("weights.csv").write_text("\n".join(lines[:3]))
    with pytest.raises(UsageError, match="has no weight for"):
        train(*common)


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        ([1.0] * 49, "49 weights for 50"),
        ([-1.0] + [1.0] * 49, "not negative"),
        ([0] * 50, "above 0"),
        (lambda seed, epoch: range(1, 51), "from 0 to 49"),
        (lambda seed, epoch: range(epoch + 5), "equally long"),
        (lambda: range(5), r"take \(seed, epoch\)"),
        (lambda seed, epoch: [1, 3] * 25, "return floats"),
        ("my.function", "_target_"),
        ({"a": 1}, "list of weights"),
    ],
)
def test_a_mistake_is_named(sampler, message):
    with pytest.raises(UsageError, match=message):
        Order(Data(toys.points(), sampler=sampler), 0)


@pytest.mark.parametrize("weights", [["1,250", "0.5"], ["1.250", "0,5"], ["1,250", "2"], ["", "1"], ["nan", "1"]])
def test_a_weight_that_is_not_plainly_a_number_is_refused(weights):
    Path("weights.csv").write_text(f"path;weight\na.png;{weights[0]}\nb.png;{weights[1]}\n")
    with pytest.raises(UsageError, match=r"column weight.*(thousands separator|from 0 up)"):
        Order(Data(toys.points(2), sampler="weights.csv"), 0)


def own_source(sampler: str = "mine", views: int = 3):
    assert (sampler, views) == ("mine", 5)
    return Data(toys.points())


def test_a_source_with_such_arguments_of_its_own_keeps_them():
    Path("conf/data").mkdir(parents=True)
    Path("conf/data/mine.yaml").write_text(f"_target_: {__name__}.own_source\nviews: 5\n")
    assert cli("train", "-cd", "conf", "data=mine", "model=custom", "model._target_=tests.toys.net") == 0
