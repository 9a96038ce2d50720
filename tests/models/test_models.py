import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from sklearn.datasets import load_sample_images

import trainkit
from tests.support import assert_same, cli, load, make_photos, make_scans, summary, train
from trainkit import UsageError
from trainkit.models import from_timm
from trainkit.models.cnn import CNN
from trainkit.models.fpn import FPN
from trainkit.models.from_timm import timm_model
from trainkit.models.from_torchvision import torchvision_model
from trainkit.models.mlp import MLP


@pytest.mark.parametrize("form", ["plain", "module.", "_orig_mod.", "safetensors", "trainkit"])
def test_init_from_takes_what_fits_and_reports_the_rest(form, capsys):
    state = MLP((1, 8, 8), num_classes=7).state_dict()
    if form == "safetensors":
        save_file(state, "start")
    else:
        torch.save(
            {"format": 1, "model": state}
            if form == "trainkit"
            else {form.replace("plain", "") + k: v for k, v in state.items()},
            "start",
        )
    run = train("model=mlp", "init_from=start", "optimizer.lr=0", "trainer.steps=1")
    assert_same(load(run)["model"]["backbone.1.weight"], state["backbone.1.weight"])
    assert re.search(r"re-initialised: head\.\w+, head\.\w+\n", capsys.readouterr().out)


def test_init_from_with_no_matching_key_is_refused():
    torch.save({"other.weight": torch.ones(2)}, "start")
    with pytest.raises(UsageError, match="no tensor fits the model"):
        train("init_from=start")


def test_local_weights_load_with_a_new_head():
    for build, reference in (
        (timm_model, timm.create_model("resnet18")),
        (torchvision_model, torchvision.models.resnet18()),
    ):
        torch.save(reference.state_dict(), "weights.pt")
        model = build(num_classes=3, in_channels=1, name="resnet18", weights="weights.pt")
        assert_same(model.layer4.state_dict(), reference.layer4.state_dict())
        assert_same(model.conv1.weight, reference.conv1.weight.sum(1, keepdim=True), 1e-6)
        assert model.fc.out_features == 3
    assert_same(FPN(2, weights="weights.pt").backbone.layer4.state_dict(), reference.layer4.state_dict())


def test_offline_the_error_points_to_a_local_file(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", unreachable)
    with pytest.raises(UsageError, match=r"model\.weights=/path"):
        train("experiment=finetune", f"data.root={make_photos('photos')}")
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small_035", "test_efficientnet"])
def test_a_backbone_takes_its_own_weights_quietly_and_refuses_others(name, caplog):
    published = timm.create_model(name).half().state_dict()
    torch.save(published, "own.pt")
    backbone = from_timm.create(name, True, "own.pt", features_only=True)
    assert torch.equal(backbone.conv_stem.weight, published["conv_stem.weight"].float())
    assert not caplog.records
    torch.save(timm.create_model("test_resnet").state_dict(), "other.pt")
    with pytest.raises(UsageError, match="same architecture"):
        from_timm.create(name, True, "other.pt", features_only=True)
    torch.save({"conv_stem.weight": published["conv_stem.weight"]}, "part.pt")
    with pytest.raises(UsageError, match="lacks most"):
        from_timm.create(name, True, "part.pt", features_only=True)


def test_pretrained_weights_bring_their_preprocessing():
    torch.save(timm.create_model("test_vit").state_dict(), "weights.pt")
    run = train(
        "experiment=finetune",
        f"data.root={make_photos('photos', count=3)}",
        "model.name=test_vit",
        "model.weights=weights.pt",
        "trainer.steps=1",
    )
    stored, published = load(run)["data"]["preprocessing"], timm.get_pretrained_cfg("test_vit")
    assert (stored["mean"], stored["size"], stored["interpolation"]) == (
        published.mean,
        published.input_size[1:],
        "bicubic",
    )


def test_a_torchvision_segmenter_trains_with_its_auxiliary_head_and_a_last_batch_of_one():
    model = ["model=torchvision", "model.name=deeplabv3_mobilenet_v3_large", "+model.options.aux_loss=true"]
    run = train(
        "experiment=segment",
        f"data.root={make_scans('scans')}",
        *model,
        "data.batch_size=7",
        "trainer.epochs=1",
        "trainer.precision=fp32",
    )
    assert summary(run)["metrics"]["train/aux"] > 0


def test_a_model_that_wants_version_numbers_loads_again():
    run = train("model=torchvision", "model.name=mnasnet0_5", "trainer.steps=1", "data.val_fraction=0", "+hooks=[ema]")
    assert cli("resume", run, "trainer.steps=2") == 0
    assert trainkit.load(run)(torch.zeros(1, 8, 8)).label.isdigit()


def test_a_model_too_deep_for_the_images_says_so():
    with pytest.raises(UsageError, match=r"(?s)cannot take inputs of 1×8×8.*data\.image_size"):
        train("model=torchvision", "model.name=squeezenet1_1")


def test_alexnet_can_still_be_scripted_and_traced():
    """Its pooling layer is replaced, for the sake of MPS."""
    model = torchvision_model(3, name="alexnet").eval()
    images = torch.randn(1, 3, 70, 100)
    for converted in torch.jit.script(model), torch.fx.symbolic_trace(model):
        assert torch.equal(converted(images), model(images))


def test_the_whitening_layer_decorrelates_the_patches_of_real_photos():
    photos = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    whitening = CNN(photos.shape[1:], 2, whiten=True).backbone[0]
    positive, negative = whitening(photos).chunk(2, dim=1)
    components = (positive - negative).transpose(0, 1).flatten(1)  # gelu(x) - gelu(-x) is x
    others = ~torch.eye(12, dtype=torch.bool)
    assert torch.nn.functional.unfold(photos, 2).transpose(0, 1).flatten(1).corrcoef()[others].mean() > 0.7
    assert components.corrcoef()[others].abs().mean() < 0.1 and components.std(1).min() > 0.3
