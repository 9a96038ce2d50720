import os
import sys
from pathlib import Path

import pytest
import torch
import yaml

import trainkit
from tests.support import cli, load, train
from trainkit import UsageError
from trainkit.assembly.trust import foreign_code
from trainkit.foundations import registry


@pytest.mark.parametrize(
    ("target", "is_foreign"),
    [
        ("cnn", False),
        ("torch.nn.Linear", False),
        ("torch.optim.lr_scheduler.StepLR", False),
        ("torchvision.transforms.v2.RandAugment", False),
        ("my_project.Net", True),
        ("torch.load", True),
        ("torch.nn.modules.module.torch.load", True),
        ("torch.nn.parameter.OrderedDict", True),
    ],
)
def test_only_registered_names_and_torchs_own_classes_are_built_unasked(target, is_foreign):
    assert foreign_code({"task": {"metrics": [{"_target_": target}]}}) == [target] * is_foreign


@pytest.mark.parametrize("arguments", ["resume {}", "eval {}", "predict {} x.png -o x.csv", "export {} -o x.pt2"])
def test_stored_imports_need_trust(arguments, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("their_module.py").write_text("open('imported', 'w').close()")
    run = train("model=mlp", "trainer.steps=1", "imports=[their_module]")
    del sys.modules["their_module"]
    Path("imported").unlink()
    with pytest.raises(UsageError, match=r"(?s)their_module.*--trust"):
        cli(*arguments.format(run).split())
    assert not Path("imported").exists()
    assert cli("eval", run, "--trust") == 0 and Path("imported").exists()
    del sys.modules["their_module"]


def test_stored_interpolations_stay_text():
    run = train("model=mlp", "trainer.steps=1")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["run"]["name"] = "${oc.env:HOME}"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    cli("resume", run, "trainer.steps=2")
    assert load(run)["config"]["run"]["name"] == "${oc.env:HOME}"


def test_pickled_objects_are_not_loaded():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save({"format": 1, "model": MakesAFolder()}, "theirs.pt")
    with pytest.raises(UsageError, match="could run code"):
        trainkit.load("theirs.pt")
    assert not Path("made").exists()


def test_plugins_register_through_their_entry_point(monkeypatch):
    Path("plug-1.dist-info").mkdir()
    Path("plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1")
    Path("plug-1.dist-info/entry_points.txt").write_text("[trainkit.plugins]\nplug = plug")
    Path("plug.py").write_text("import trainkit, torch\ntrainkit.register('optimizer', 'plugged')(torch.optim.Adamax)")
    monkeypatch.syspath_prepend(Path.cwd())
    registry._load_plugins.cache_clear()
    run = train("model=mlp", "trainer.steps=1", "optimizer=custom", "optimizer._target_=plugged")
    assert load(run, "checkpoints/last.pt")["optimizer"]["type"] == "Adamax"
