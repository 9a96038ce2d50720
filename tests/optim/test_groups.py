import copy

import pytest
import torch
from torch import nn

from tests import toys
from tests.support import assert_same
from trainkit import UsageError
from trainkit.foundations import precision
from trainkit.optim import OptimizerRecipe
from trainkit.tasks import Supervised


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(3))
        self.embed, self.norm, self.body, self.out = (
            nn.Embedding(5, 3),
            nn.LayerNorm(3),
            nn.Linear(3, 3),
            nn.Linear(3, 5),
        )
        self.out.weight = self.embed.weight


def settings_by_name(recipe, batch_size=64):
    model, task = Net(), Supervised({"ce": toys.TemperedLoss()})
    names = {parameter: name for module in (model, task) for name, parameter in module.named_parameters()}
    groups = recipe.build(model, task, batch_size)[0].param_groups
    found = [(names[p], (group["lr"], group["weight_decay"])) for group in groups for p in group["params"]]
    assert len(found) == len(dict(found))
    return dict(found)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw", "rmsprop", "muon", torch.optim.Adagrad])
def test_each_parameter_is_in_one_group_and_only_norms_and_biases_lack_decay(name):
    found = settings_by_name(OptimizerRecipe(name, weight_decay=0.1))
    assert {name for name, (_, decay) in found.items() if decay} == {
        "scale",
        "embed.weight",
        "body.weight",
        "losses.ce.temperature",
    }
    assert {name for name, (_, decay) in found.items() if not decay} == {
        "norm.weight",
        "norm.bias",
        "body.bias",
        "out.bias",
    }


def test_rules_apply_in_order_and_reach_tied_weights_by_any_name():
    groups = {
        "tied": {"match": "out.weight", "weight_decay": 0.7},
        "norm": {"freeze": True},
        "backbone": {"lr_scale": 0.1},
    }
    found = settings_by_name(OptimizerRecipe("sgd", lr=1, weight_decay=0.5, groups=groups))
    assert found == {
        "embed.weight": (1, 0.7),
        "out.bias": (1, 0),
        "losses.ce.temperature": (1, 0.5),
        "scale": (0.1, 0.5),
        "body.weight": (0.1, 0.5),
        "body.bias": (0.1, 0),
    }


@pytest.mark.parametrize(("rule", "rate"), [("linear", 4), ("sqrt", 2)])
def test_the_rate_scales_with_the_global_batch(rule, rate):
    assert settings_by_name(OptimizerRecipe(lr=1, scale_lr=rule, base_batch_size=16))["scale"][0] == rate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"haed": {"lr_scale": 2}}}, "matches no parameter"),
        ({"groups": {"body": {"lr_scael": 2}}}, "Did you mean optimizer.groups.body.lr_scale"),
        ({"groups": {"x": {"match": "("}}}, "not a regular expression"),
        ({"groups": {"x": {"match": ".", "freeze": True}}}, "nothing to train"),
        ({"scale_lr": "linear"}, "go together"),
    ],
)
def test_wrong_groups_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        settings_by_name(OptimizerRecipe(**options))


def test_muon_is_torchs_muon_and_adamw():
    model = nn.Sequential(nn.Conv2d(2, 4, 2), nn.Flatten(), nn.Linear(4, 3)).to(memory_format=torch.channels_last)
    optimizer, _ = OptimizerRecipe("muon", weight_decay=0, precision="bf16").build(model, nn.Module(), 1)
    matrix, *others = (copy.deepcopy(parameter).detach() for parameter in model.parameters())
    matrix = matrix.flatten(1).clone()
    references = torch.optim.Muon([matrix], 0.02, 0, 0.9), torch.optim.AdamW(others, 3e-3, (0.9, 0.99), weight_decay=0)
    for _ in range(3):
        for parameter, twin in zip(model.parameters(), [matrix, *others], strict=True):
            parameter.grad = torch.randn_like(parameter)
            twin.grad = parameter.grad.reshape(twin.shape).clone()
        for one in optimizer, *references:
            one.step()
    assert_same([p.detach().flatten() for p in model.parameters()], [t.flatten() for t in (matrix, *others)], 1e-6)


@pytest.mark.parametrize("shape", [(16, 300), (300, 16), (24, 24), (1, 9)])
@pytest.mark.parametrize("rank", [1, 300])
def test_muon_in_fp32_applies_its_polynomial_to_the_singular_values(shape, rank):
    model = nn.Sequential(nn.Linear(shape[1], shape[0], bias=False), nn.Linear(1, 1))
    optimizer, _ = OptimizerRecipe("muon", lr=1, weight_decay=0, precision="fp32").build(model, nn.Module(), 1)
    nn.init.zeros_(model[0].weight)
    generator = torch.Generator().manual_seed(0)
    gradient = torch.randn(shape[0], rank, generator=generator) @ torch.randn(rank, shape[1], generator=generator)
    model[0].weight.grad = gradient
    optimizer.step()

    left, values, right = torch.linalg.svd(gradient.double() / gradient.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = -(max(1, shape[0] / shape[1]) ** 0.5) * (left * values) @ right
    assert_same(model[0].weight.detach(), expected.float(), 2e-3)


def test_a_cap_on_the_cpus_instructions_rules_bf16_out(monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: True)
    for cap, expected in ("AVX2", False), ("AVX512_CORE", False), ("avx512_core_bf16", True), ("", True):
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
        assert precision.has_bf16_instructions(torch.device("cpu")) is expected


def test_fused_sgd_takes_a_parameter_that_is_used_only_sometimes():
    model = toys.net()
    optimizer, _ = OptimizerRecipe("sgd", lr=1, nesterov=False, weight_decay=0).build(model, nn.Module(), 1)
    for layers in [model[0]], [model[0], model[2]]:
        for layer in layers:
            layer.weight.grad = torch.ones_like(layer.weight)
        optimizer.step()
    assert_same(model[2].weight, toys.net()[2].weight - 1)
