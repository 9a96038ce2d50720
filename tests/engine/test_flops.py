"""The logged FLOP/s against formulas."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests import toys
from tests.engine.sharding.parts import Net
from tests.support import QUIET, assert_same_run
from trainkit import Data, Trainer
from trainkit.engine import devices, flops, sanity_check


def counted(work):
    with flops.FlopCounter() as counter:
        work().sum().backward()
    return counter.total


@pytest.mark.parametrize(
    ("layer", "forward"),
    [
        (nn.Linear(5, 7), 2 * 8 * 5 * 5 * 7),
        (nn.Conv2d(8, 8, 3, groups=8), 2 * 8 * 3 * 3 * 9),
        (nn.ConvTranspose2d(8, 4, 2, stride=2), 2 * 8 * 4 * 5 * 5 * 4),
    ],
    ids=["dense", "depthwise", "transposed"],
)
def test_each_gradient_costs_as_much_as_the_forward_pass(layer, forward):
    assert counted(lambda: layer(torch.randn(2, 8, 5, 5))) == 2 * 2 * forward
    assert counted(lambda: layer(torch.randn(2, 8, 5, 5, requires_grad=True))) == 2 * 3 * forward


def test_attention_on_a_cpu_is_counted():
    query = torch.randn(2, 3, 5, 8, requires_grad=True)
    assert counted(lambda: F.scaled_dot_product_attention(query, query, query)) == 7 * 2 * (2 * 3 * 5 * 5 * 8)


@pytest.mark.parametrize("settings", [{}, {"micro_batch_size": 3, "activation_checkpointing": True}], ids=str)
def test_a_run_logs_its_flops_and_mfu_and_counting_changes_nothing(settings, monkeypatch):
    def fit(run):
        data = Data(toys.Noisy(), batch_size=10)
        return Trainer(Net(noisy=True), data, hooks=QUIET, run_dir=run, steps=4, device="cpu", **settings).fit()

    assert "time/flops_per_second" not in fit("uncounted")
    monkeypatch.setattr(sanity_check, "_STEPS_WORTH_COUNTING", 4)
    assert "time/mfu" not in fit("unknown")
    monkeypatch.setattr(devices, "describe", lambda _: "cuda (NVIDIA A100-SXM4-80GB)")
    metrics = fit("counted")
    first, others = 4 * 7, 2 * (7 * 11 + 11 * 7) + 2 * 7 * 2 + 2 * 3
    expected = (4 * first + 6 * others) * metrics["time/samples_per_second"]
    assert metrics["time/flops_per_second"] == pytest.approx(expected)
    assert metrics["time/mfu"] == pytest.approx(expected / 156e12, abs=0, rel=1e-6)
    assert_same_run("counted", "uncounted")


@pytest.mark.parametrize(
    ("name", "precision", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", "bf16", 989),
        ("NVIDIA H100 PCIe", "bf16", 756),
        ("Tesla T4", "fp16", 65),
        ("NVIDIA A100-SXM4-40GB", "fp32", 19.5),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bf16", None),
        ("NVIDIA RTX A1000", "bf16", None),
        ("NVIDIA L40", "bf16", None),
    ],
)
def test_a_peak_is_given_only_for_the_device_that_has_it(name, precision, teraflops):
    assert flops.peak_of(name, precision, tf32=False) == (teraflops and teraflops * 1e12)
