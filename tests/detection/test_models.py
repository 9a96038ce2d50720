"""Each family of detectors: its loss over a divided batch, its boxes against the library's own, and its weights."""

import pytest
import torch
import transformers
from torchvision import models

import trainkit
from tests.detection.making import TINY_DATA, export, published
from tests.support import assert_same, cli, load, train
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import MicroBatch
from trainkit.engine.loss_weights import LossWeights, weighted
from trainkit.foundations.group import Group
from trainkit.models.detection.aligned_loss import aligned_loss
from trainkit.models.detection.anchor_free import AnchorFree
from trainkit.models.detection.from_torchvision import torchvision_detector
from trainkit.models.hf.detector import hf_detector
from trainkit.outputs.boxes import kept_boxes
from trainkit.tasks.detection.task import Detection


def some_batch(side=64):
    """Three objects, none, and one with a crowd."""
    torch.manual_seed(0)
    boxes = torch.tensor([[4.0, 4, 30, 40], [20, 30, 60, 60], [40, 2, 45, 8]]).repeat(3, 1, 1) * side / 64
    labels = torch.tensor([[0, 1, 2], [-1, -1, -1], [2, 0, -1]])
    ignored = torch.tensor([[False] * 3, [False] * 3, [False, True, False]])
    return torch.randn(3, 3, side, side), {
        "boxes": boxes * (labels >= 0)[..., None],
        "labels": labels,
        "ignored": ignored,
    }


BUILDERS = {
    "anchor_free": lambda: AnchorFree(3, name="test_resnet", pretrained=False, width=8),
    "fcos": lambda: torchvision_detector(3, pretrained=False),
    "detr": lambda: hf_detector("abc", name=published("detr")),
    "conditional_detr": lambda: hf_detector("abc", name=published("conditional_detr")),
}


@pytest.mark.parametrize("family", BUILDERS)
def test_a_divided_batch_gives_the_gradient_of_the_whole(family):
    model = BUILDERS[family]()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    task = Detection("abc", Preprocessing(3, (0.5,) * 3, (0.5,) * 3))
    images, targets = some_batch(32 if family == "fcos" else 64)

    def gradient(*spans):
        model.zero_grad()
        parts = [MicroBatch((images[s], {k: v[s] for k, v in targets.items()}), range(3)[s]) for s in spans]
        for part, weights in zip(parts, LossWeights(model, task, images.device).of(parts, 3, Group()), strict=True):
            sum(weighted(task.train_step(model, part.batch)["loss"], weights).values()).backward()
        return torch.cat([one.grad.flatten() for one in model.parameters() if one.grad is not None])

    whole, divided = gradient(slice(3)), gradient(slice(1), slice(1, 2), slice(2, 3))
    assert (whole - divided).norm() < 1e-3 * whole.norm()


def test_a_crowd_is_neither_object_nor_background_and_a_tiny_object_still_counts():
    centres = torch.tensor([[4.0, 4], [12, 4], [20, 4]])
    logits = torch.zeros(1, 3, 2, requires_grad=True)
    targets = {
        "boxes": torch.tensor([[[0.0, 0, 8, 8], [21, 5, 23, 7]]]),
        "labels": torch.tensor([[1, 0]]),
        "ignored": torch.tensor([[True, False]]),
    }
    boxes = torch.tensor([[[0.0, 0, 8, 8], [8, 0, 16, 8], [21, 5, 23, 7]]])
    losses = aligned_loss(logits, boxes, centres, 8, targets)
    losses["class_loss"].backward()
    assert logits.grad.sign().tolist() == [[[1, 0], [1, 1], [-1, 1]]]
    assert losses["box_loss"].item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_it_takes_any_kind_of_timm_backbone(name):
    import timm

    torch.save(timm.create_model(name).state_dict(), "backbone.pt")
    model = AnchorFree(3, input_shape=(3, 64, 64), name=name, weights="backbone.pt", width=8)
    sum(model(*some_batch())["loss"].values()).backward()
    trains = [parameter.requires_grad for parameter in model.backbone.parameters()]
    assert trains == sorted(trains) and trains[-1] and trains[0] == (name == "test_vit")
    assert model.eval()(some_batch()[0])["boxes"].shape == (3, 8 * 8 * 3, 4)


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("fcos_resnet50_fpn", 64),
        ("retinanet_resnet50_fpn_v2", 64),
        ("ssdlite320_mobilenet_v3_large", 320),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", 64),
    ],
)
def test_torchvisions_detectors_give_their_own_best_box(name, side):
    model = torchvision_detector(3, name=name, pretrained=False)
    images, targets = some_batch(side)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # or an untrained model's outputs would all be alike
    with torch.no_grad():
        assert all(loss.isfinite() for loss in model(images, targets)["loss"].values())
        found = kept_boxes(model.eval()(images[:1]), max_boxes=1, min_confidence=0, nms_iou=0.5)
        network = model.network
        network.score_thresh = 0
        network.transform = models.detection.transform.GeneralizedRCNNTransform(side, side, [0] * 3, [1] * 3)
        (expected,) = network(images[:1])
    assert_same(found["boxes"][0, 0].clamp(0, side), expected["boxes"][0], 1e-3)
    assert_same(found["scores"][0, 0], expected["scores"][0], 1e-5)
    assert found["labels"][0, 0] == expected["labels"][0] - model.background_rows


def test_a_torchvision_detector_from_a_file_of_coco_weights_to_predictions():
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    state = models.get_model(name, weights_backbone=None).state_dict()
    # As the published file has them.
    torch.save({key.replace("inner_blocks.0.0.", "inner_blocks.0."): value for key, value in state.items()}, "coco.pt")
    model = ["model=torchvision_detector", f"model.name={name}", "model.weights=coco.pt"]
    model += ["+model.options.box_batch_size_per_image=8", "+model.options.rpn_post_nms_top_n_test=8"]
    data = [f"data.root={export('set', 'cvat voc')}", *TINY_DATA]
    run = train(
        "experiment=detect", *data, *model, "optimizer=sgd", "optimizer.lr=0", "trainer.epochs=null", "trainer.steps=1"
    )
    trained = load(run)["model"]
    assert_same(trained["network.backbone.fpn.inner_blocks.0.0.weight"], state["backbone.fpn.inner_blocks.0.0.weight"])
    assert len(trained["network.roi_heads.box_predictor.cls_score.weight"]) == 4
    assert trainkit.load(run)("set/JPEGImages/v01.png").boxes
    with pytest.raises(UsageError, match="exports only as safetensors"):
        cli("export", run, "--output", "model.pt2")


def test_dfine_gets_its_own_settings_unless_they_are_typed():
    config = Application().job(["experiment=detect", "model=dfine", "data.root=.", "optimizer.weight_decay=0.5"]).config
    assert config["model"]["name"] == "ustc-community/dfine-small-coco"
    assert (config["optimizer"]["lr"], config["optimizer"]["weight_decay"]) == (2.5e-4, 0.5)
    assert config["optimizer"]["groups"] == {"backbone": {"match": "backbone", "lr_scale": 0.5}}
    assert (config["trainer"]["clip_norm"], config["data"]["image_size"]) == (0.1, 640)
    assert config["hooks"].keys() == {"console", "tensorboard", "best", "ema"}
    assert Application().job(["experiment=detect", "data.root=."]).config["optimizer"]["lr"] == 3e-3


def test_dfine_keeps_the_rows_of_classes_with_the_same_name_in_every_head():
    source = transformers.DFineForObjectDetection.from_pretrained(published("d_fine"))
    for parameter in source.parameters():
        torch.nn.init.normal_(parameter)
    source.save_pretrained("d_fine")
    before, after = source.state_dict(), hf_detector(["blue", "green", "red"], name="d_fine").network.state_dict()
    heads = [name for name in before if before[name].shape != after[name].shape]
    assert all(any(kind in name for name in heads) for kind in ("class_embed.1", "enc_score_head", "denoising_class"))
    for name in heads:
        assert_same(after[name][[0, 2]], before[name][[2, 1]])
        assert not any(torch.equal(after[name][1], row) for row in before[name])


@pytest.mark.parametrize("kind", ["detr", "rt_detr", "d_fine"])
def test_a_hugging_face_detector_trains_and_predicts_without_its_source(kind, tmp_path):
    model = ["model=dfine" if kind == "d_fine" else "model=hf_detector", f"model.name={published(kind)}"]
    data = [f"data.root={export('set', 'cvat voc')}", *TINY_DATA, "data.train_size=null"]
    run = train("experiment=detect", *data, *model, "trainer.epochs=null", "trainer.steps=2")
    (tmp_path / kind).rename("moved")
    loaded = trainkit.load(run)
    assert loaded("set/JPEGImages/v01.png").boxes
    with pytest.raises(trainkit.UsageError, match="does not write detectors"):
        cli("export", run, "--format", "hf", "--output", "model")

    images = some_batch()[0]
    with torch.no_grad():
        found = kept_boxes(loaded.model(images), max_boxes=1, min_confidence=0, nms_iou=0.5)
        processor = transformers.DetrImageProcessor() if kind == "detr" else transformers.RTDetrImageProcessor()
        expected = processor.post_process_object_detection(loaded.model.network(images), 0, [(64, 64)] * 3)
    for row, own in enumerate(expected):
        best = own["scores"].argmax()
        assert_same([found[key][row, 0] for key in own], [own[key][best] for key in own], 1e-3)
