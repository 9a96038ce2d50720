from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support import assert_same, make_scans
from trainkit.data.files.masks import Masks
from trainkit.data.info import DataInfo
from trainkit.data.padding import padded_scores, stated_multiple


class UNet(nn.Module):
    """Its skip connection fits only sides that are multiples of 8."""

    pad_multiple = 8

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 8, stride=8)
        self.up = nn.ConvTranspose2d(4, 3, 8, stride=8)

    def forward(self, images):
        return images + self.up(self.down(images))


class Padded(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return padded_scores(self.model, images)


@pytest.mark.parametrize("size", [(75, 100), (32, 64), (1, 33)])
def test_each_score_stays_on_its_pixel(size):
    def strict_identity(images):
        assert images.shape[-2] % 32 == images.shape[-1] % 32 == 0
        return images

    images = torch.randn(2, 3, *size, requires_grad=True)
    scores = padded_scores(strict_identity, images, 32)
    assert_same(scores, images)
    scores.sum().backward()
    assert (images.grad == 1).all()


def test_coarse_scores_are_enlarged_before_they_are_cropped():
    ramp = torch.arange(41.0).expand(1, 1, 41, 41)
    output = padded_scores(lambda x: {"out": F.avg_pool2d(x, 2), "aux": F.avg_pool2d(x, 4), "step": 3}, ramp, 32)
    for name in "out", "aux":
        assert_same(output[name][..., 4:36, 4:36], ramp[..., 4:36, 4:36], 1e-5)
    assert output["step"] == 3


def test_a_model_can_state_its_multiple():
    assert padded_scores(UNet(), torch.randn(1, 3, 13, 21)).shape == (1, 3, 13, 21)
    assert stated_multiple(torch.compile(UNet(), backend="eager")) == 8
    assert stated_multiple(nn.Conv2d(3, 3, 1)) == 1
    like_smp = SimpleNamespace(check_input_shape=print, encoder=SimpleNamespace(output_stride=16))
    assert stated_multiple(like_smp) == 16
    like_smp.requires_divisible_input_shape = False
    assert stated_multiple(like_smp) == 1


def test_an_exported_model_pads_too():
    runtime = pytest.importorskip("onnxruntime")
    model = Padded(UNet()).eval()
    sides = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    torch.onnx.export(model, (torch.randn(1, 3, 32, 32),), "model.onnx", dynamic_shapes=(sides,), dynamo=True)
    images = torch.randn(1, 3, 19, 45)
    (scores,) = runtime.InferenceSession("model.onnx").run(None, {"images": images.numpy()})
    assert_same(torch.from_numpy(scores), model(images), 1e-5)


def test_the_multiple_is_stored_with_the_weights():
    stored = Masks(root=str(make_scans("scans")), pad_multiple=32).load().info.to_dict()
    known = DataInfo.from_dict(stored)
    assert known.preprocessing.pad_multiple == 32
    assert Masks(root="scans", saved_info=known).load().info.preprocessing.pad_multiple == 32
