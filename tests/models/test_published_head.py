"""A class gets the published row of its name, and never another's."""

import pytest
import timm
import torch
import transformers
from torchvision import models

import trainkit
from tests.support import assert_same, cli, make_photos, train
from tests.text.making import write_csv
from trainkit.models.detection.from_torchvision import torchvision_detector
from trainkit.models.from_timm import timm_model
from trainkit.models.from_torchvision import torchvision_model
from trainkit.models.hf.detector import hf_detector

GOLDFISH, ZEBRA = 1, 340


def is_among(row, published):
    return any(torch.equal(row, other) for other in published)


@pytest.mark.parametrize(
    ("build", "reference", "name"),
    [(timm_model, timm.create_model, "test_resnet"), (torchvision_model, models.get_model, "shufflenet_v2_x0_5")],
)
def test_imagenet_classifiers(build, reference, name):
    published = reference(name)
    torch.save(published.state_dict(), "weights.pt")
    for others in 1, 998:
        classes = ["Zebra", "n01443537", *(f"mine {number}" for number in range(others))]
        head = build(len(classes), name=name, weights="weights.pt", classes=classes).fc
        assert_same(head.weight[:2], published.fc.weight[[ZEBRA, GOLDFISH]])
        assert_same(head.bias[:2], published.fc.bias[[ZEBRA, GOLDFISH]])
        assert not is_among(head.weight[2], published.fc.weight)


@pytest.mark.parametrize(
    ("name", "layers", "background"),
    [
        ("ssdlite320_mobilenet_v3_large", {"head.classification_head.module_list.0.1.weight": (6, 1)}, 1),
        (
            "fasterrcnn_mobilenet_v3_large_320_fpn",
            {"roi_heads.box_predictor.cls_score.weight": (1, 1), "roi_heads.box_predictor.bbox_pred.weight": (1, 4)},
            1,
        ),
    ],
)
def test_torchvision_detectors(name, layers, background):
    published = models.get_model(name, weights_backbone=None).state_dict()
    torch.save(published, "coco.pt")
    own = torchvision_detector(3, name=name, weights="coco.pt", classes=["dog", "mine", "person"]).network.state_dict()
    for layer, (anchors, numbers) in layers.items():
        before, after = (state[layer].unflatten(0, (anchors, -1, numbers)) for state in (published, own))
        assert_same(after[:, [0, background, background + 2]], before[:, [0, 18, 1]])
        assert not is_among(after[0, background + 1], before[0])


@pytest.mark.parametrize("classes", [["cat", "dog"], ["chair", "dog"], ["chair", "dog", "table"], ["table", "chair"]])
def test_detr(classes):
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    names = ["table", "chair"]
    published = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, id2label=dict(enumerate(names)), **sizes)
    )
    published.save_pretrained("detr")
    before = published.class_labels_classifier.weight
    after = hf_detector(classes, name="detr").network.class_labels_classifier.weight
    for row, name in zip(after, classes, strict=False):
        assert torch.equal(row, before[names.index(name)]) if name in names else not is_among(row, before)
    assert torch.equal(after[-1], before[-1]) == bool({*names} & {*classes})  # no object


@pytest.mark.parametrize("lora", ["null", 2])
@pytest.mark.parametrize("classes", [["good", "bad"], ["bad", "dull", "good"]])
def test_a_text_classifier_gives_the_published_scores(classes, lora, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=9, id2label={0: "GOOD", 1: "BAD"}, initializer_range=0.5, **sizes)
    published = transformers.BertForSequenceClassification(config).eval()
    published.save_pretrained("bert")
    (tmp_path / "bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\ndull\nvery\n")
    (tmp_path / "bert/tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    write_csv("t.csv", [("very " * count + name, name) for name in classes for count in range(10)])
    model = ["model.name=bert", f"model.lora={lora}", "optimizer.lr=0", "trainer.steps=1"]
    run = train("experiment=text_classify", "data.root=t.csv", *model)
    good, bad = published(torch.tensor([[2, 8, 5, 3]])).logits[0].softmax(0).tolist()
    loaded = trainkit.load(run)
    found = loaded("very good").probabilities
    assert (found["good"] / found["bad"]) ** loaded.output.temperature == pytest.approx(good / bad, rel=1e-4)
    assert cli("export", run, "--format=hf", "-o", "out", *["--adapter"] * (lora == 2)) == 0


def test_a_probe_goes_on_from_the_head_of_init_from():
    probe = ["experiment=probe", "model=cnn", "data.root=photos", "data.image_size=16"]
    make_photos("photos", ("green", "red"))
    old = train(*probe, "trainer.steps=30")
    make_photos("photos", ("blue",), seed=1)
    new = train(*probe, f"init_from={old}", "trainer.steps=1", "optimizer.lr=0")
    images = torch.randn(4, 3, 16, 16)
    before, after = (trainkit.load(run, weights="final" if run == new else None).model(images) for run in (old, new))
    assert before.abs().max() > 0.1
    assert_same(after, torch.cat([torch.zeros(4, 1), before], dim=1), 1e-3)
