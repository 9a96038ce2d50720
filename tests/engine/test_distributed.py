import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests import toys
from tests.support import Process, assert_same, assert_same_run, summary, torchrun

ranks = pytest.mark.parametrize("ranks", [1, 2, 3])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def seen(folder):
    """By number of ranks, scenario and rank."""
    for count in 1, 2, 3:
        launcher = torchrun(count) if count > 1 else [sys.executable]
        Process(*launcher, "-m", "tests.engine.ranks", f"{count}.pt", cwd=folder).ends_with(0)
    return {count: torch.load(folder / f"{count}.pt") for count in (1, 2, 3)}


@ranks
def test_the_mlp_is_the_same_however_the_batch_is_divided(seen, ranks):
    for weights in seen[ranks]["digits"][0].values():
        assert_same(weights, seen[1]["digits"][0]["null"], 1e-5)


@ranks
@pytest.mark.parametrize(
    "scenario",
    [
        "uneven",
        "whole_batch",
        "sampled",
        "own_steps",
        "learnable_loss",
        "two_updates",
        "shared_updates",
        "reentrant_checkpoint",
        "sometimes_counted",
        "unfreezing",
    ],
)
def test_every_rank_ends_with_the_weights_and_metrics_of_one_process(seen, ranks, scenario):
    alone = seen[1][scenario][0]
    for result in seen[ranks][scenario]:
        assert_same([result["model"], result["task"]], [alone["model"], alone["task"]], 1e-5)
        for name, value in alone["metrics"].items():
            if name.startswith(("train", "val")):
                assert result["metrics"][name] == pytest.approx(value, abs=1e-5), name


@ranks
def test_a_rank_evaluates_only_its_share_at_once_unless_that_would_change_the_scores(seen, ranks):
    results = seen[ranks]["evaluation_batches"][0]
    assert [size for size, _ in results.values()] == [12 // ranks, 12, 12]
    for name, (_, scores) in seen[1]["evaluation_batches"][0].items():
        assert results[name][1] == pytest.approx(scores, abs=1e-6)


@ranks
def test_a_hook_may_set_modes_on_one_rank(seen, ranks):
    assert seen[ranks]["modes_that_differ"] == [3] * ranks


def test_a_learnable_loss_learns(seen):
    assert seen[2]["learnable_loss"][1]["task"]["losses.ce.temperature"] != 1


@ranks
@pytest.mark.parametrize("count", [101, 2])
def test_each_validation_sample_counts_once(seen, ranks, count):
    inputs, targets = toys.points(count, 1).tensors
    logits = toys.net()(inputs).detach()
    for result in seen[ranks]["evaluation"]:
        assert (result[count]["val/count"], result[count]["val/ordered"]) == (count, 1)
        assert result[count]["val/accuracy"] == (logits.argmax(1) == targets).sum().item() / count
        assert result[count]["val/loss"] == pytest.approx(F.cross_entropy(logits, targets).item())
        assert result[count] == pytest.approx(seen[1]["evaluation"][0][count], rel=1e-12, nan_ok=True)


@ranks
@pytest.mark.parametrize("micro", [None, 1])
def test_parts_are_weighted_by_their_valid_targets(seen, ranks, micro):
    inputs, targets = seen[1]["valid_targets"][0]["data"]
    torch.manual_seed(0)
    model = nn.Conv2d(2, 3, 1)
    F.cross_entropy(model(inputs), targets, label_smoothing=0.1).backward()
    for result in seen[ranks]["valid_targets"]:
        assert_same(result["supervised", micro], [p.grad for p in model.parameters()], 1e-6)
        assert_same(result["segmentation", micro], seen[1]["valid_targets"][0]["segmentation", None], 1e-6)


@ranks
def test_precise_bn_pools_the_ranks(seen, ranks):
    inputs = toys.points(50).tensors[0]
    for result in seen[ranks]["precise_bn"]:
        assert_same(
            [result["model"]["0.running_mean"], result["model"]["0.running_var"]], [inputs.mean(0), inputs.var(0)], 1e-6
        )


@ranks
def test_a_stop_on_one_rank_stops_all(seen, folder, ranks):
    assert seen[ranks]["stop_on_last_rank"] == [(3, "enough")] * ranks
    assert summary(folder / f"{ranks}/stop")["status"] == "early_stopped"
    assert (folder / f"{ranks}/stop/weights/final.pt").exists()


@ranks
def test_a_stream_is_sharded_without_loss(seen, ranks):
    assert sorted(value for values, _ in seen[ranks]["stream"] for value in values) == sorted([*range(37), *range(5)])
    assert seen[ranks]["stream"][0][1]["metrics"]["val/loss"] == pytest.approx(
        seen[1]["stream"][0][1]["metrics"]["val/loss"], abs=1e-4
    )


@ranks
def test_all_ranks_skip_a_non_finite_step(seen, ranks):
    for skipped, result in seen[ranks]["skipping"]:
        assert skipped == 2
        assert_same(result["model"], seen[1]["skipping"][0][1]["model"], 1e-5)


@ranks
def test_resume_is_exact(seen, folder, ranks):
    assert seen[ranks]["resuming"] == [[12, 143, 12]] * ranks
    assert_same_run(folder / f"{ranks}/broken", folder / f"{ranks}/unbroken")
