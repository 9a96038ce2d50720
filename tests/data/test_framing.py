"""Pretrained models get the inputs that their own libraries would give them."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from timm.data import create_transform, resolve_data_config
from torchvision import models

import trainkit
from tests import toys
from tests.support import assert_same_run, cli, load, make_photos, train
from trainkit import Interrupted
from trainkit.assembly.blueprint import Blueprint
from trainkit.data.files.folder import Folder
from trainkit.data.info import DataInfo
from trainkit.data.inputs.images import Images
from trainkit.data.split import Request
from trainkit.models import from_timm, from_torchvision

LEVELS_APART = 2.01  # Pillow and torch round differently


def noise(height, width):
    """Any shift or other scale changes it by many levels."""
    return Image.fromarray(np.random.default_rng(0).integers(60, 200, (height, width, 3), np.uint8))


def preprocessing_for(expected_input, **options):
    source = Folder(root=".", expected_input=expected_input, resolution=None, **options)
    source._channels = 3
    return source.preprocessing()


def assert_prepares_as(transform, preprocessing, name=""):
    images = Images(preprocessing)
    for image in noise(61, 90), noise(107, 50):
        ours = images.prepare(list(images.read([image]))).batch[0]
        theirs = transform(image)
        assert ours.shape == theirs.shape, name
        levels = (ours - theirs).abs() * 255 * torch.tensor(preprocessing.std).view(3, 1, 1)
        assert levels.max() <= LEVELS_APART, name


def timms_transform(name, is_training=False, **changes):
    config = resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    return create_transform(**config | changes, is_training=is_training)


def test_every_timm_config_is_framed_as_timm_does():
    kinds = {}
    for name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        kinds[tuple(config.input_size), config.crop_pct, config.crop_mode, config.interpolation] = name
    for name in kinds.values():
        preprocessing = preprocessing_for(from_timm.expected_input(name))
        assert_prepares_as(timms_transform(name), preprocessing, name)
        assert preprocessing_for(None, saved_info=DataInfo(preprocessing=preprocessing)) == preprocessing


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(40, 64), (65, 33)])
def test_another_size_keeps_the_mode(mode, size):
    name = "resnet18.a1_in1k"
    preprocessing = preprocessing_for(from_timm.expected_input(name) | {"crop_mode": mode}, image_size=size)
    assert_prepares_as(timms_transform(name, input_size=(3, *size), crop_mode=mode), preprocessing)


def test_torchvisions_sizes_are_kept():
    for name in models.list_models(models):
        for weights in models.get_model_weights(name):
            preprocessing = preprocessing_for(from_torchvision.expected_input(name, weights.name))
            preset = weights.transforms()
            assert preprocessing.resize == max(preset.resize_size[0], preset.crop_size[0])


def test_training_crops_have_the_inputs_shape():
    name = "vit_base_patch16_sapiens2.fb"
    options = {"root": str(make_photos("photos")), "expected_input": from_timm.expected_input(name)}
    request = Request(np.arange(1), np.arange(1, dtype=np.uint64))
    crop = Folder(**options).load().train.read(request)[0][0]
    assert crop.shape == timms_transform(name, is_training=True)(noise(50, 50)).shape == (3, 1024, 768)
    assert Folder(**options, train_size=30).load().train.read(request)[0].shape == (1, 3, 40, 30)


@pytest.fixture
def finetuning(monkeypatch):
    """Overrides for a small model whose weights are stated to be for squashed 36×52 images."""
    name = "test_resnet.r160_in1k"
    config = timm.get_pretrained_cfg(name)
    for key, value in {"input_size": (3, 36, 52), "crop_mode": "squash", "crop_pct": 0.95}.items():
        monkeypatch.setattr(config, key, value)
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda _: config)
    torch.save(timm.create_model(name).state_dict(), "published.pt")
    model = ["model=timm", f"model.name={name}", "model.weights=published.pt"]
    return [*model, "data=folder", f"data.root={make_photos('photos')}", "data.batch_size=8", "trainer.epochs=2"]


def test_eval_predict_and_export_follow_the_weights(finetuning):
    run = train(*finetuning, "data.resolution=null")
    stored = DataInfo.from_dict(load(run)["data"])
    assert_prepares_as(timms_transform("any"), stored.preprocessing)
    assert_prepares_as(
        timms_transform("any"), Blueprint(load(run)["config"]).data(saved_info=stored).info.preprocessing
    )
    assert_prepares_as(timms_transform("any"), trainkit.load(run).input.preprocessing)
    assert cli("eval", run) == cli("predict", run, "photos", "--output", "labels.csv") == 0
    assert cli("export", run, "--output", "model.safetensors") == 0
    with safe_open("model.safetensors", "pt") as exported:
        stated = json.loads(exported.metadata()["preprocessing"])
    assert (stated["size"], stated["resize"], stated["crop_mode"]) == ([36, 52], [37, 54], "squash")


def test_a_run_keeps_its_framing_when_the_published_one_changes(finetuning, monkeypatch):
    common = [*finetuning, "+hooks.mishap={_target_:tests.toys.Mishap,step:2}"]
    with monkeypatch.context() as earlier:
        expected = from_timm.expected_input("test_resnet.r160_in1k")
        square = {key: expected[key] for key in ("crop_fraction", "interpolation", "mean", "std")} | {"image_size": 52}
        earlier.setattr(from_timm.timm_model, "expected_input", lambda **_: square)
        train(*common, "run.dir=unbroken")
        toys.arm()
        with pytest.raises(Interrupted):
            train(*common, "run.dir=broken")

    assert_same_run(train(*common, "run.dir=broken"), "unbroken")
    assert load("broken")["data"]["preprocessing"] == load("unbroken")["data"]["preprocessing"]
    assert load("broken")["data"]["preprocessing"]["resize"] == 55
