import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import trainkit
from tests import toys
from tests.photos.making import make_backbone, make_scenes
from tests.support import TRAINKIT, Process, assert_same, assert_same_run, cli, command, load, rows, train
from trainkit import UsageError
from trainkit.foundations.heads import features_of

SHORT = ["trainer.steps=30", "data.batch_size=8", "data.image_size=24"]
TIMM = ["model=timm", "model.name=test_resnet", "model.pretrained=false"]


@pytest.fixture
def probe(backbone):
    make_scenes("photos")
    return ["experiment=probe", "data.root=photos", f"model.name={backbone}", *SHORT]


def computed(capsys):
    return int(re.findall(r"(\d+) computed", capsys.readouterr().out)[-1])


def test_features_are_computed_once_for_each_content(probe, capsys):
    first = train(*probe)
    assert computed(capsys) == 36
    assert_same_run(train(*probe), first)
    assert computed(capsys) == 0
    train(*probe, "data.folds=3", "data.fold=1", "seed=1", "optimizer.lr=0.1")
    assert computed(capsys) == 0

    make_scenes("photos", count=2, seed=1)
    Path("photos/red/0-0.png").rename("photos/blue/moved.png")
    grown = train(*probe)
    assert computed(capsys) == 6
    assert_same_run(train(*probe, "data.cache=false"), grown)
    assert computed(capsys) == 42

    for change in (
        "data.image_size=32",
        f"model.name={make_backbone('other', seed=1)}",
        "+model.options.hidden_act=silu",
    ):
        train(*[one for one in probe if one.partition("=")[0] != change.partition("=")[0]], change)
        assert computed(capsys) == 42


def test_a_damaged_or_unwritable_cache_changes_nothing(probe, capsys, monkeypatch):
    first = train(*probe)
    (chunk,) = Path("cache/entries").glob("features-*.entry")
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)
    assert_same_run(train(*probe), first)
    assert computed(capsys) == 36
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    shutil.rmtree("cache")
    Path("cache").touch()
    assert_same_run(train(*probe), first)
    assert "Cannot keep a cache" in "".join(capsys.readouterr())


def test_the_head_is_scikit_learns_logistic_regression(probe):
    recipe = ["optimizer=sgd", "optimizer.lr=0.1", "optimizer.weight_decay=0.1", "trainer.steps=300"]
    whole = ["data.batch_size=36", "data.val_fraction=0", "data.image_size=24"]
    model = trainkit.load(train(*probe[:3], *recipe, *whole))
    paths = sorted(Path("photos").glob("*/*.png"))
    with torch.no_grad():
        features = features_of(model.model, model.input.prepare(list(model.input.read(paths))).batch).numpy()
    scaled = (features - features.mean(0)) / np.sqrt(features.var(0) + features.var(0).mean())
    reference = LogisticRegression(C=1 / (0.1 * 36), tol=1e-8).fit(scaled, [path.parent.name for path in paths])
    found = [[result.probabilities[name] for name in reference.classes_] for result in model(paths)]
    np.testing.assert_allclose(found, reference.predict_proba(scaled), atol=2e-3)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "timm"])
def test_the_weights_are_an_ordinary_classifiers(probe, kind, capsys):
    model = {"dinov2": ["model=hf", probe[2]], "vit": ["model=hf", "model.name=vit"], "timm": TIMM}[kind]
    make_backbone("vit", "ViT")
    Path("photos/red/0-1.png").rename("photos/blue/wrong.png")
    run = train(*probe[:2], *SHORT, *model, "data.val_fraction=0.6", "+hooks=[ema,precise_bn]")
    logged = rows(run)[-1]
    capsys.readouterr()
    cli("eval", run, "--json", "--weights", "final")
    assert json.loads(capsys.readouterr().out)["val/loss"] == pytest.approx(logged["val/loss"], abs=1e-4)

    data = ["data.root=photos", "data.image_size=24", "data.val_fraction=0.6", "trainer.steps=1", "optimizer.lr=1e-9"]
    tuned = train("experiment=finetune", *model, *data, f"init_from={run}/weights/final.pt", "trainer.precision=fp32")
    if kind != "timm":  # whose BatchNorm has moved on by a step
        assert rows(tuned)[-1]["val/loss"] == pytest.approx(logged["val/loss"], abs=1e-4)
    assert "not in the" not in capsys.readouterr().out


def test_it_reports_teaches_and_exports(probe):
    import transformers

    for path in sorted(Path("photos/red").iterdir())[:4]:
        path.rename(f"photos/blue/wrong-{path.name}")
    assert cli("check", *probe) == 0 and Path("check.png").exists()
    run = train(*probe, "data.val_fraction=0.5")
    sections = {one["id"]: one for one in json.loads((run / "evaluations/val.json").read_text())["sections"]}
    assert sections["mistakes"]["figures"] and all(figure["pictures"] for figure in sections["mistakes"]["figures"])
    student = train("experiment=distill", f"task.teacher={run}", "model=mlp", "trainer.steps=2")
    assert rows(student)[-1]["train/teacher"] > 0
    with pytest.raises(UsageError, match="frozen model would get features"):
        train(*probe, "task=distill", f"task.teacher={run}")

    cli("export", run, "--format", "hf", "--output", "exported")
    exported = transformers.pipeline("image-classification", "exported")
    for path in sorted(Path("photos").glob("*/*3.png")):
        found = {one["label"]: one["score"] for one in exported(Image.open(path))}
        assert found == pytest.approx(trainkit.load(run)(path).probabilities, abs=0.03)


def test_a_killed_run_continues_on_two_ranks_without_its_backbone_or_cache(probe):
    small = ["model=cnn", "model.channels=[4,8]", "model.pool_after=[1]", *SHORT[1:]]
    train("data=folder", "data.root=photos", *small, "trainer.steps=2", "run.dir=backbone")
    common = [*probe[:2], *small, "init_from=backbone", "trainer.steps=40", "checkpoint.every=7steps"]
    common += ["+hooks.mishap={_target_:tests.toys.Mishap,kind:wait,step:25}"]
    unbroken = train(*common)
    common += ["trainer.processes=2", "trainer.micro_batch_size=3"]
    shutil.rmtree("cache")
    command("train", *common, "run.dir=two")
    assert_same(load("two")["model"], load(unbroken)["model"], 1e-4)

    toys.arm()
    process = Process(*TRAINKIT, "train", *common, "run.dir=killed")
    process.until(Path("waiting").exists).kill()
    process.popen.wait()
    assert not Path("killed/weights/final.pt").exists()
    shutil.rmtree("cache")
    shutil.rmtree("backbone")
    command("resume", "killed", "--trust")
    assert "Resuming from step" in Path("killed/train.log").read_text()
    assert_same_run("killed", "two")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.color_jitter=0.3", "data.color_jitter has no effect"),
        ("data.crop_area=[0.5,1]", "data.crop_area has no effect"),
        ("data.flip=true", "data.flip has no effect"),
        ("model.lora=4", "model.lora has no effect"),
        ("trainer.parallel=fsdp", "trainer.parallel has no effect"),
    ],
)
def test_what_cannot_apply_is_refused(probe, override, message):
    with pytest.raises(UsageError, match=message):
        train(*probe, override)


def test_a_model_without_a_dense_head_is_refused(probe):
    with pytest.raises(UsageError, match="ends in a dense layer"):
        train(*probe[:2], "model=torchvision", "model.name=squeezenet1_1", "model.pretrained=false")
