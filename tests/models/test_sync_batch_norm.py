import copy
import pickle
import sys

import pytest
import timm
import torch
from timm.layers import BatchNormAct2d, SplitBatchNorm2d, freeze_batch_norm_2d
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from tests.support import assert_same
from trainkit import UsageError
from trainkit.models.sync_batch_norm import synchronize_batch_norms


def with_random_statistics(model):
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith(("running_mean", "running_var")):
            tensor.uniform_(0.1, 0.5)
    return model.eval()


@pytest.mark.parametrize("name", ["efficientnet_b0", "mobilenetv3_small_050", "regnety_002", "resnet10t"])
def test_a_timm_model_computes_what_it_did(name):
    plain = with_random_statistics(timm.create_model(name))
    synced = synchronize_batch_norms(copy.deepcopy(plain))
    images = torch.randn(2, 3, 32, 32)
    for model in synced, copy.deepcopy(synced), pickle.loads(pickle.dumps(synced)):
        assert_same(model(images), plain(images))
        assert list(model.state_dict()) == list(plain.state_dict())
        norms = [isinstance(layer, nn.BatchNorm2d) for layer in plain.modules()]
        assert [isinstance(layer, nn.SyncBatchNorm) for layer in model.modules()] == norms


def test_torchs_converter_drops_the_activation():
    layer = BatchNormAct2d(3).eval()
    images = torch.randn(2, 3, 4, 4)
    assert nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))(images).min() < 0
    assert synchronize_batch_norms(layer)(images).min() == 0
    assert type(layer).forward is timm.layers.SyncBatchNormAct.forward


def test_frozen_shared_and_hooked_layers_stay_so(monkeypatch):
    class AlwaysFrozen(nn.BatchNorm2d):
        def train(self, mode=True):
            return super().train(False)

    shared = nn.BatchNorm2d(3, affine=False, track_running_stats=False)
    shared.register_forward_hook(lambda _layer, _inputs, output: output + 1)
    fixed = nn.BatchNorm2d(3).requires_grad_(False).eval()
    others = [FrozenBatchNorm2d(3), freeze_batch_norm_2d(BatchNormAct2d(3)), nn.InstanceNorm2d(3), nn.SyncBatchNorm(3)]
    model = nn.Sequential(AlwaysFrozen(3), fixed, *others, shared, shared)
    plain = copy.deepcopy(model)
    parameters = list(model.parameters())
    monkeypatch.setitem(sys.modules, "timm.layers", None)  # importing it would fail
    synchronize_batch_norms(model)
    assert all(type(layer).forward is nn.SyncBatchNorm.forward for layer in (model[0], fixed, shared))
    assert [type(layer) for layer in model[2:6]] == [type(layer) for layer in plain[2:6]]
    assert [layer.training for layer in model] == [layer.training for layer in plain]
    assert all(one is other for one, other in zip(model.parameters(), parameters, strict=True))
    assert not fixed.weight.requires_grad and not model.train()[0].training
    images = torch.randn(4, 3, 5, 5)
    assert_same(model.eval()(images), plain.eval()(images))


@pytest.mark.parametrize(("kind", "shape"), [(nn.BatchNorm1d, (4, 3)), (nn.BatchNorm3d, (4, 3, 2, 2, 2))])
def test_other_dimensions(kind, shape):
    plain = with_random_statistics(kind(3, eps=0.1))
    synced = synchronize_batch_norms(copy.deepcopy(plain))
    inputs = torch.randn(shape)
    assert isinstance(synced, nn.SyncBatchNorm)
    assert_same(synced(inputs), plain(inputs))


@pytest.mark.parametrize("layer", [SplitBatchNorm2d(3), nn.LazyBatchNorm2d()])
def test_a_layer_that_cannot_be_converted_is_named(layer):
    model = nn.ModuleDict({"first": nn.BatchNorm2d(3), "odd": layer})
    with pytest.raises(UsageError, match=rf"trainer.sync_bn: odd \({type(layer).__name__}\)"):
        synchronize_batch_norms(model)
    assert type(model["first"]) is nn.BatchNorm2d
