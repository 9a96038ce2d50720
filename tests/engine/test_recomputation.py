"""`trainer.activation_checkpointing`, and the blocks that it and FSDP go by."""

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import trainkit
from tests import toys
from tests.engine.sharding.parts import Net
from tests.support import QUIET, assert_same_run
from trainkit import Data, Interrupted, Trainer, UsageError
from trainkit.engine.blocks import blocks_of
from trainkit.hooks import EMA


class Penalised(trainkit.Task):
    """It goes backward through each block twice."""

    def train_step(self, model, batch):
        inputs = batch[0].requires_grad_()
        loss = F.cross_entropy(model(inputs), batch[1])
        return loss + 1e-3 * torch.autograd.grad(loss, inputs, create_graph=True)[0].square().sum()

    def eval_step(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])


def fit(folder, model=None, **settings):
    """The last micro-batch of each step has one sample."""
    data = Data(toys.Noisy(21), toys.points(9, 1), batch_size=7)
    hooks = QUIET | {"ema": EMA(0.9), "mishap": toys.Mishap()}
    model = model or Net(noisy=True)
    Trainer(model, data, hooks=hooks, run_dir=folder, steps=5, micro_batch_size=3, **settings).fit()
    return folder


@pytest.mark.parametrize(
    "case", [dict, lambda: {"precision": "bf16"}, lambda: {"task": Penalised()}, lambda: {"task": toys.Pairs()}]
)
def test_it_changes_no_bit_with_dropout_and_batch_norm(case):
    assert_same_run(fit("recomputed", activation_checkpointing=True, **case()), fit("plain", **case()))


class Growing(nn.Module):
    """As in DenseNet, each block gets a list that grows afterwards."""

    class Block(nn.Sequential):
        def forward(self, features):
            return super().forward(sum(features))

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(self.Block(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))

    def forward(self, inputs):
        features = [inputs]
        for block in self.blocks:
            features.append(block(features))
        return features[-1][:, :3]


def leaky():
    blocks = [nn.Sequential(nn.LeakyReLU(0.2, inplace=True), nn.Linear(4, 4), nn.LayerNorm(4)) for _ in range(2)]
    return nn.Sequential(nn.Linear(4, 4), *blocks, nn.Linear(4, 3))


@pytest.mark.parametrize("make", [leaky, Growing])
def test_inputs_that_change_are_as_they_were_in_the_second_run(make):
    for folder, recomputes in ("plain", False), ("recomputed", True):
        torch.manual_seed(0)
        fit(folder, make(), activation_checkpointing=recomputes)
    assert_same_run("recomputed", "plain")


def test_an_input_that_is_changed_afterwards_is_refused():
    class Adding(Growing):
        def forward(self, inputs):
            inputs = inputs.clone()
            for block in self.blocks:
                inputs += block([inputs])
            return inputs[:, :3]

    with pytest.raises(UsageError, match="changed it in place"):
        fit("run", Adding(), activation_checkpointing=True)


def test_it_may_be_turned_on_at_a_resume():
    toys.arm()
    with pytest.raises(Interrupted):
        fit("broken")
    assert_same_run(fit("broken", activation_checkpointing=True), fit("unbroken"))


def test_a_block_keeps_nothing_from_within_for_the_backward_pass():
    def widths_kept(folder, **settings):
        widths = set()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: widths.update(t.shape) or t, lambda t: t):
            fit(folder, **settings)
        return widths

    assert 11 in widths_kept("plain")  # that of a block's hidden layer
    assert 11 not in widths_kept("recomputed", activation_checkpointing=True)


def test_a_model_without_blocks_is_refused():
    with pytest.raises(UsageError, match=r"Name their class in trainer\.blocks"):
        fit("run", torch.nn.Linear(4, 3), activation_checkpointing=True)


@pytest.mark.parametrize(
    ("build", "classes", "expected"),
    [
        (torchvision.models.resnet50, None, ["Bottleneck"] * 16),
        (torchvision.models.vit_b_16, None, ["EncoderBlock"] * 12),
        (lambda: timm.create_model("vit_tiny_patch16_224"), None, ["Block"] * 12),
        (lambda: timm.create_model("vit_tiny_patch16_224"), ["Attention", "Mlp"], ["Attention", "Mlp"] * 12),
        (toys.net, None, ["Linear"] * 2),
        (Net, [], []),
    ],
)
def test_blocks_are_found_or_named(build, classes, expected):
    with torch.device("meta"):
        model = build()
    assert [type(block).__name__ for block in blocks_of(model, classes)] == expected
