"""What the environment gives a config is in no file, and reports and exports have no paths of this machine."""

import io
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import trainkit
from tests.support import ROOT, cli, command, load, make_photos, summary, train
from tests.text.making import labelled, make_encoder, write_csv
from trainkit import UsageError
from trainkit.foundations import env_vars
from trainkit.foundations.paths import without_folders
from trainkit.outputs.base import Output
from trainkit.tasks import Classification

SECRET = "made-up-4711"
KEY = "${oc.env:MY_KEY}"
HERE = "tests.workflows.test_secrets"
MODEL = ["model=custom", f"model._target_={HERE}.net", f"+model.header='Bearer {KEY}'"]


def net(num_classes, input_shape, header, fails=False):
    assert header == f"Bearer {os.environ['MY_KEY']}"
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(torch.Size(input_shape).numel(), num_classes))

    def refuse(module, _inputs):
        if fails and module.training and list(Path().rglob("train.log")):
            raise RuntimeError(f"The server refused {header}")

    if fails:
        model.register_forward_pre_hook(refuse)
    return model


class Signed(Output):
    def __init__(self, token):
        assert token == os.environ["MY_KEY"]


class Signing(Classification):
    def __init__(self, classes, token):
        super().__init__(classes)
        self.token = token

    def output(self, info):
        return Signed(self.token)


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)


def holders(text, *places):
    def holds(content):
        if content.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return any(holds(archive.read(name)) for name in archive.namelist())
        return str(text).encode() in content

    files = [path for place in map(Path, places) for path in (place, *place.rglob("*")) if path.is_file()]
    assert files
    return [str(path) for path in files if holds(path.read_bytes()) and "code" not in path.parts]


def assert_no_paths(*places):
    for folder in Path.cwd(), ROOT, sys.prefix:
        assert not holders(folder, *places)


def test_no_byte_of_a_run_its_mirror_its_tracker_or_its_exports(tmp_path, monkeypatch):
    make_photos("photos")
    data = ["data=folder", "data.root=photos", "data.image_size=16", "data.batch_size=8"]
    elsewhere = [f"run.mirror={tmp_path}/mirror", "+hooks=mlflow", "hooks.mlflow.wait=2min"]
    own = [f"+key={KEY}", "+model.header='Bearer ${key}'"]
    command("train", *data, *MODEL[:2], *own, *elsewhere, "trainer.epochs=1", "run.dir=run")
    cli("resume", "run", "--trust", "trainer.epochs=2", "~hooks.mlflow")
    for name in "model.onnx", "model.pt2", "model.safetensors":
        cli("export", "run", "--trust", "--output", name)
    cli("eval", "run", "--trust", "--save", "scores.csv")
    assert load("run")["config"]["model"]["header"] == f"Bearer {KEY}"
    assert holders(KEY, "runs/mlflow.db") and holders(KEY, "mirror")
    assert not holders(SECRET, ".")
    assert_no_paths("run/report.html", *Path().glob("model.*"))


def test_nor_of_a_sweep_with_a_trial_that_fails():
    root = f"data.cache_dir={Path.cwd()}/a,{Path.cwd()}/b"
    make_photos("photos")
    data = ["data=folder", "data.root=photos", "data.image_size=16", "data.batch_size=8", root]
    command("train", "-m", *data, *MODEL, "+model.fails=false,true", "trainer.steps=2", "run.dir=sweep", status=1)
    assert holders("refused Bearer ${MY_KEY}", "sweep")
    assert not holders(SECRET, ".")
    assert_no_paths(*Path("sweep").rglob("*.html"))


def test_only_a_trusted_run_reads_the_environment_again(monkeypatch):
    monkeypatch.setenv("PHOTOS", str(make_photos("private-photos")))
    settings = ["data=folder", "data.root=${oc.env:PHOTOS}", "data.image_size=16", "schedule=constant"]
    whole, run = (train(*settings, f"trainer.epochs={epochs}") for epochs in (2, 1))
    assert not holders(os.environ["PHOTOS"], run)
    for arguments in ("resume", run, "trainer.epochs=2"), ("eval", run):
        with pytest.raises(UsageError, match=r"(?s)oc.env:PHOTOS.*--trust"):
            cli(*arguments)
    assert trainkit.load(run).classes  # the model does not need the variable
    monkeypatch.delenv("PHOTOS")
    with pytest.raises(UsageError, match="environment variable PHOTOS"):
        cli("resume", run, "--trust", "trainer.epochs=2")
    monkeypatch.setenv("PHOTOS", shutil.move(Path("private-photos").absolute(), Path("moved").absolute()).as_posix())
    cli("resume", run, "--trust", "trainer.epochs=2")
    assert summary(run)["metrics"]["train/loss"] == summary(whole)["metrics"]["train/loss"]


def test_a_relative_path_stays_anchored_and_a_default_is_no_reference(monkeypatch):
    make_photos("photos")
    monkeypatch.setenv("PHOTOS", "photos")
    run = train("data=folder", "data.root=${oc.env:PHOTOS}", "model.norm=${oc.env:UNSET,group}", "trainer.steps=1")
    assert load(run)["config"]["model"]["norm"] == "group"
    run = run.absolute()
    monkeypatch.chdir(run)
    assert cli("eval", run, "--trust") == 0


def test_an_outputs_argument_is_stored_as_a_reference(monkeypatch):
    task = ["task=custom", f"task._target_={HERE}.Signing", f"+task.token={KEY}"]
    run = train(*task, "trainer.steps=1")
    assert not holders(SECRET, run)
    monkeypatch.setenv("MY_KEY", "a-new-key")
    assert isinstance(trainkit.load(run, trust=True).output, Signed)


def test_adapters_name_no_folder(monkeypatch):
    make_encoder("private-models/bert")
    write_csv("texts.csv", labelled())
    monkeypatch.setenv("MODELS", str(Path("private-models").absolute()))
    for number, name in enumerate(["${oc.env:MODELS}/bert", "private-models/bert"]):
        settings = [f"model.name={name}", "model.lora=2", "data.root=texts.csv", "trainer.steps=1"]
        run = train("experiment=text_classify", *settings)
        cli("export", run, "--trust", "--format=hf", "--adapter", "--output", f"adapter{number}")
        cli("export", run, "--trust", "--format=hf", "--output", f"merged{number}")
        assert_no_paths(f"adapter{number}", f"merged{number}", run / "report.html")
        assert bool(holders("private-models", run)) == bool(number)


def test_a_value_becomes_a_reference_only_where_its_variable_stands(monkeypatch):
    monkeypatch.setenv("FOLD", "1")
    make_photos("v1/fold1")
    run = train("data=folder", "data.root=v1/fold${oc.env:FOLD}", "data.image_size=16", "trainer.steps=1")
    assert load(run)["config"]["data"]["root"].endswith("v1/fold${oc.env:FOLD}")


def test_a_secret_is_masked_in_its_escaped_forms(monkeypatch):
    monkeypatch.setenv("MY_KEY", "line one\nback\\slash é")
    value = env_vars.filled(KEY)
    for form in str, repr, ascii, json.dumps:
        assert env_vars.masked(form(value)).strip("'\"") == "${MY_KEY}"


def test_a_folders_name_may_have_spaces():
    assert without_folders("in /home/al/My Photos/al private/1.jpg: bad") == "in .../1.jpg: bad"
    assert without_folders("No /a/b.csv. Try train/ or val/") == "No .../b.csv. Try train/ or val/"
