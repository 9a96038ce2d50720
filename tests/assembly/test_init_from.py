import shutil
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from tests.support import assert_same, cli, load, make_photos, summary, train
from trainkit import UsageError
from trainkit.assembly.earlier_data import UsedData, compare
from trainkit.assembly.init_from import init_from
from trainkit.data.info import DataInfo
from trainkit.models.fpn import FPN
from trainkit.models.mlp import MLP
from trainkit.models.transfer import transfer


def continued(build, stored_classes, classes):
    """The stored state, the new model's state before, and after."""
    stored = build(DataInfo(stored_classes)).state_dict()
    torch.save({"format": 2, "model": stored, "data": {"classes": stored_classes}}, "start.pt")
    model = build(DataInfo(classes))
    initial = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    init_from(model, "start.pt", DataInfo(classes), build)
    return stored, initial, model.state_dict()


def test_a_run_folder_or_its_export_gives_its_rows_by_name(capsys):
    common = ["data=folder", f"data.root={make_photos('photos')}", "data.image_size=8", "model=mlp", "trainer.steps=1"]
    first = train(*common, "~hooks.tensorboard")
    cli("export", first, "--output", "first.safetensors")
    make_photos("photos", ["amber"], seed=1)
    for start in first, "first.safetensors":
        second = train(*common, f"init_from={start}", "optimizer.lr=0", "~hooks.tensorboard")
        assert_same(load(second)["model"]["head.weight"][1:], load(first, "weights/best.pt")["model"]["head.weight"])
        assert "new classes, which start untrained: amber\n" in capsys.readouterr().out


def test_a_hidden_layer_as_wide_as_the_head_keeps_its_order():
    stored, initial, state = continued(lambda info: MLP((3,), len(info.classes), [3]), list("abc"), list("bcz"))
    assert_same(state["backbone.1.weight"], stored["backbone.1.weight"])
    assert_same(state["head.weight"], torch.cat([stored["head.weight"][1:], initial["head.weight"][2:]]))


def test_every_head_of_a_segmenter_is_carried_over():
    def build(info):
        return FPN(len(info.classes), name="resnet10t", pretrained=False, width=3)

    stored, _, state = continued(build, ["road", "sky", "tree"], ["tree", "road"])
    for name in "head.1.weight", "head.1.bias", "aux_head.weight", "aux_head.bias":
        assert_same(state[name], stored[name][[2, 0]])


def test_a_model_with_a_fixed_size_is_matched_or_refused():
    stored, _, state = continued(lambda _: MLP((3,), 2, [4]), list("ab"), list("ba"))
    assert_same(state["head.bias"], stored["head.bias"].flip(0))
    with pytest.raises(UsageError, match="could be the head"):
        continued(lambda _: MLP((3,), 2, [2]), list("ab"), list("ba"))


@pytest.mark.parametrize("prefix", ["model.", "net.encoder.", "module.model._orig_mod."])
def test_a_shared_prefix_is_dropped(prefix):
    stored = MLP((3,), 2).state_dict()
    model = MLP((3,), 2)
    transfer(model, {prefix + name: tensor for name, tensor in stored.items()} | {"loss.weight": torch.ones(2)}, "file")
    assert_same(model.state_dict(), stored)


def test_two_models_in_one_file_are_refused():
    state = nn.ModuleDict({"student": nn.Linear(2, 2), "teacher": nn.Linear(2, 2)}).state_dict()
    with pytest.raises(UsageError, match=r"student\., teacher\."):
        transfer(nn.Linear(2, 2), state, "file")


def test_weights_without_a_record_of_their_samples_are_judged_by_their_split():
    common = ["data=folder", f"data.root={make_photos('photos')}", "data.image_size=8", "model=mlp", "trainer.steps=1"]
    first = train(*common, "data.split_by=position", "data.split_seed=3")
    weights = torch.load(first / "weights/best.pt")
    del weights["data"]["samples"]
    torch.save(weights, first / "weights/best.pt")
    advice = "data.split_by=position data.split_seed=3"

    def warnings_with(*overrides):
        return " ".join(summary(train(*common, f"init_from={first}", *overrides))["warnings"])

    with pytest.raises(UsageError, match=f"add {advice}"):
        warnings_with()
    assert not warnings_with(*advice.split())
    make_photos("photos", ["red"], count=12)
    assert "has drawn a new split" in warnings_with(*advice.split())
    shutil.copytree("photos", "copy")
    assert "has drawn a new split" in warnings_with("data.root=copy")
    shutil.copytree("photos", "divided/train")
    make_photos("divided/val", seed=1)
    assert not warnings_with("data.root=divided")


@pytest.mark.parametrize(
    ("classes", "changes", "advice"),
    [
        ("abz", {}, None),
        ("abz", {"val_fraction": 0.1}, None),
        ("abz", {"val_fraction": 0}, None),
        ("abz", {"val_fraction": 0.5}, "add data.val_fraction=0.2."),
        ("abz", {"val_fraction": 0.1, "split_seed": 1}, "add data.split_seed=0."),
        ("xyz", {"val_fraction": 0.5}, None),
    ],
)
def test_a_grown_copy_is_known_by_its_classes(classes, changes, advice, capsys):
    section = {"root": "first", "split_by": "content", "split_seed": 0, "val_fraction": 0.2}
    earlier = UsedData(section, DataInfo(list("abc"), fingerprint="1"))
    with pytest.raises(UsageError, match=advice) if advice else nullcontext():
        compare(earlier, UsedData(section | {"root": "second"} | changes, DataInfo(list(classes), fingerprint="2")))
    assert not capsys.readouterr().out


def test_the_file_is_read_once(monkeypatch):
    reads = []
    read = torch.load
    monkeypatch.setattr(torch, "load", lambda *given, **options: reads.append(given) or read(*given, **options))
    continued(lambda info: MLP((3,), len(info.classes)), list("ab"), list("ba"))
    assert len(reads) == 1
