import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from sklearn.metrics import jaccard_score
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import trainkit
from tests.support import (
    Process,
    cli,
    in_a_browser,
    load,
    make_photos,
    make_scans,
    rows,
    summary,
    torchrun,
    train,
    write_image,
)
from trainkit import UsageError

CLASSES = ["${x}", "<script>", "=1+1", "[red]"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    root = tmp_path_factory.mktemp("classifier")
    make_photos(root / "data/train", CLASSES)
    make_photos(root / "data/val", CLASSES, count=5, seed=1)
    data = ["data=folder", f"data.root={root}/data", "data.image_size=16", "data.batch_size=8"]
    return train(*data, "trainer.epochs=4", "+hooks=[ema]", f"run.dir={root}/run")


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    root = tmp_path_factory.mktemp("segmenter")
    make_scans(root / "data/train", (0, 7, 200))
    make_scans(root / "data/val", (0, 7, 200), count=3, seed=1)
    data = ["data=masks", f"data.root={root}/data", "data.resolution=20", "task=segmentation"]
    return train(
        *data,
        "model=custom",
        "model._target_=fpn",
        "+model.pretrained=false",
        "+model.name=resnet10t",
        "optimizer=adamw",
        "trainer.epochs=4",
        f"run.dir={root}/run",
    )


def evaluated(capsys, *arguments):
    capsys.readouterr()
    cli("eval", *arguments, "--json")
    return json.loads(capsys.readouterr().out)


def logged(run, name, prefix="val/"):
    (row,) = [row for row in rows(run) if row["step"] == load(run, f"weights/{name}.pt")["step"]]
    return {key.replace(prefix, "val/"): value for key, value in row.items() if key.startswith(prefix)}


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_eval_reproduces_the_logged_numbers(classifier, segmenter, capsys):
    assert evaluated(capsys, classifier, "--weights", "final") == logged(classifier, "final")
    assert evaluated(capsys, classifier / "weights/best_ema.pt") == logged(classifier, "best_ema", "val_ema/")
    assert evaluated(capsys, segmenter) == logged(segmenter, "best")
    assert evaluated(capsys, classifier)["val/accuracy"] == max(
        summary(classifier)[n]["value"] for n in ("best", "best_ema")
    )


def test_eval_under_torchrun(classifier):
    process = Process(*torchrun(2), "-m", "trainkit", "eval", classifier, "--weights=final", "--json").ends_with(0)
    assert json.loads(process.stdout) == logged(classifier, "final")


def test_eval_on_other_data_keeps_the_class_map(classifier, capsys):
    shutil.copytree(classifier.parent / "data/val/[red]", "other/[red]")
    cli("eval", classifier, "--save", "all.csv")
    table = capsys.readouterr().out
    assert all(name in table for name in CLASSES)
    own = [row["correct"] == "True" for row in read_csv("all.csv") if row["actual"] == "[red]"]
    assert evaluated(capsys, classifier, "data.root=other")["val/accuracy"] == sum(own) / 5
    with pytest.raises(UsageError, match="has no effect on evaluating"):
        cli("eval", classifier, "optimizer.lr=1")


def test_flip_averages_both_views(classifier):
    shutil.copytree(classifier.parent / "data/val", "mirrored/val")
    whole = ["data.crop_fraction=1", "data.resolution=null"]
    for number, path in enumerate(sorted(Path("mirrored").rglob("*.png"))):
        write_image(path, np.random.default_rng(number).integers(0, 255, (16, 16, 3)))
    cli("eval", classifier, "data.root=mirrored", *whole, "--save", "plain.npz")
    cli("eval", classifier, "data.root=mirrored", *whole, "--flip", "--save", "both.npz")
    for path in Path("mirrored").rglob("*.png"):
        write_image(path, np.array(Image.open(path))[:, ::-1])
    cli("eval", classifier, "data.root=mirrored", *whole, "--save", "flipped.npz")
    plain, flipped, both = (np.load(f"{name}.npz")["prediction"] for name in ("plain", "flipped", "both"))
    assert both == pytest.approx((plain + flipped) / 2, abs=1e-5)


def test_predict_from_the_weights_alone_gives_the_logged_score(classifier):
    shutil.copy(classifier / "weights/best.pt", "model.pt")
    shutil.copytree(classifier.parent / "data/val", "new")
    Path("new/broken.jpg").write_bytes(b"nothing")
    assert cli("predict", "model.pt", "new", "new/*/0.png", "--output", "out.csv") == 1
    assert cli("predict", "model.pt", "new/**/*.png", "--output", "out.jsonl", "--top-k", "2") == 0
    found = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert (
        np.mean([row["label"] == Path(row["path"]).parent.name for row in found])
        == summary(classifier)["best"]["value"]
    )
    readable = [row for row in read_csv("out.csv") if not row["problem"]]
    assert [row["label"] for row in readable] == [row["label"].replace("=", "'=") for row in found]

    predictor, image = trainkit.load("model.pt"), Image.open(found[0]["path"])
    for source in found[0]["path"], image, pil_to_tensor(image), to_tensor(image):
        assert (predictor(source).label, predictor(source).confidence) == (
            found[0]["label"],
            pytest.approx(found[0]["confidence"], abs=1e-5),
        )
    assert len(predictor(torch.rand(3, 3, 20, 20))) == 3


def test_predicted_masks_give_the_logged_score(segmenter):
    val = segmenter.parent / "data/val"
    cli("predict", segmenter, val / "images", "--output", "out", "--overlays")
    truth, found = (
        [np.array(Image.open(Path(folder, f"{n}.png"))) for n in range(3)] for folder in (val / "masks", "out")
    )
    assert [mask.shape for mask in found] == [mask.shape for mask in truth]
    assert len(list(Path("out/overlays").glob("*.jpg"))) == 3
    score = jaccard_score(
        *(np.concatenate([mask.ravel() for mask in masks]) for masks in (truth, found)), average="macro"
    )
    assert score == pytest.approx(summary(segmenter)["best"]["value"])


def test_masks_overwrite_neither_each_other_nor_the_users_files(segmenter):
    for name in "a/x.png", "b/x.png", "b/x.jpg", "b/y.png":
        write_image(f"in/{name}", np.zeros((20, 20, 3)))
    cli("predict", segmenter, "in", "--output", "out")
    assert {str(path.relative_to("out")) for path in Path("out").rglob("*.png")} == {
        "a/x.png",
        "b/x.png.png",
        "b/x.jpg.png",
        "y.png",
    }
    assert cli("predict", segmenter, "in", "--output", "out") == 0
    with pytest.raises(UsageError, match="would be lost"):
        cli("predict", segmenter, "in/a", "--output", "in/b")


@pytest.mark.parametrize("kind", ["classifier", "segmenter"])
def test_onnx_gives_the_same_scores_at_other_sizes(kind, request):
    runtime, run = pytest.importorskip("onnxruntime"), request.getfixturevalue(kind)
    cli("export", run, "--format", "onnx", "--output", "model.onnx")
    session, predictor = runtime.InferenceSession("model.onnx"), trainkit.load(run)
    inputs = torch.randn(5, 3, *((16, 16) if kind == "classifier" else (70, 45)))
    assert session.run(None, {"input": inputs.numpy()})[0] == pytest.approx(
        predictor.model(inputs).detach().numpy() / getattr(predictor.output, "temperature", 1), abs=1e-3
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == predictor.classes


def test_a_large_onnx_model_keeps_its_weights_beside_it(classifier, monkeypatch):
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr("trainkit.workflows.export._MOST_ONNX_BYTES", 1000)
    Path("mine.onnx.data").write_text("mine")
    with pytest.raises(UsageError, match="would be lost"):
        cli("export", classifier, "--output", "mine.onnx")
    cli("export", classifier, "--output", "out/model.onnx")
    assert sorted(path.name for path in Path("out").rename("moved").glob("[!.]*")) == [
        "model.onnx",
        "model.onnx.data",
        "model.onnx.md",
    ]
    inputs = torch.randn(5, 3, 16, 16)
    scores = runtime.InferenceSession("moved/model.onnx").run(None, {"input": inputs.numpy()})[0]
    predictor = trainkit.load(classifier)
    assert scores == pytest.approx(predictor.model(inputs).detach().numpy() / predictor.output.temperature, abs=1e-3)


def test_other_exports_carry_the_metadata(classifier):
    cli("export", classifier, "--output", "model.pt2")
    cli("export", classifier, "--output", "model.safetensors")
    extra = {"classes": ""}
    assert torch.export.load("model.pt2", extra_files=extra).module()(torch.zeros(7, 3, 16, 16)).shape == (7, 4)
    with safe_open("model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["classes"]) == json.loads(extra["classes"]) == CLASSES
        assert json.loads(file.metadata()["preprocessing"])["size"] == [16, 16]


@pytest.mark.parametrize("kind", ["classifier", "segmenter"])
def test_the_report_in_a_browser(kind, request):
    probe = """const page = this.contentDocument; document.body.textContent = 'RESULT' + JSON.stringify({
        overflows: [400, 1200].map(width => {
            this.width = width;
            return page.documentElement.scrollWidth - page.documentElement.clientWidth}),
        sections: [...page.querySelectorAll('section')].map(section => section.id),
        widths: [...page.images].map(image => image.naturalWidth),
        scripts: page.scripts.length, text: page.body.innerText}) + 'RESULT'"""
    report = request.getfixturevalue(kind) / "report.html"
    Path("probe.html").write_text(f'<iframe src="{report.as_uri()}" onload="{probe}"></iframe>')
    seen = in_a_browser(Path("probe.html").absolute().as_uri())
    assert seen["overflows"] == [0, 0]
    main = ["per-class", "confusion", "mistakes", "curves"]
    assert [name for name in seen["sections"] if name in main] == main
    assert seen["sections"][-3:] == ["time", "config", "environment"]
    assert seen["widths"] and all(seen["widths"]) and seen["scripts"] == 0
    assert kind == "segmenter" or all(name in seen["text"] for name in CLASSES)


def test_reports_of_a_failed_run_and_of_a_thousand_classes():
    with pytest.raises(trainkit.TrainingError):
        train("optimizer.lr=1e30", "run.dir=failed")
    cli("report", "failed")
    assert "not finite" in Path("failed/report.html").read_text()
    data = [
        "data=custom",
        "data.train._target_=tests.toys.points",
        "+data.val._target_=tests.toys.points",
        "data.num_classes=1000",
    ]
    page = (train(*data, "model=mlp", "trainer.steps=1") / "report.html").read_text()
    assert 'class="heat"' in page and "The other 960 classes" in page and len(page) < 400_000


def test_find_lr_suggests_a_rate_that_trains(capsys):
    cli("find-lr", "model=mlp")
    override = capsys.readouterr().out.split()[-1]
    assert Image.open("find-lr.png").width > 500 and not Path("runs").exists()
    assert summary(train("model=mlp", override, "trainer.epochs=3"))["best"]["value"] > 0.9


def test_check_finds_what_is_wrong_with_the_data(capsys):
    make_photos("data/train")
    make_photos("data/val", count=2, seed=1)
    shutil.copy("data/train/red/0.png", "data/val/blue/copy.png")
    Path("data/train/red/empty.jpg").touch()
    with pytest.raises(UsageError, match="Training would stop"):
        cli("check", "data=folder", "data.root=data", "data.image_size=16", "data.keep_copies=true")
    output = " ".join(capsys.readouterr().out.split())
    assert "blue 10 3" in output and "empty.jpg: the file is empty" in output and "Memory" in output
    assert output.count("train/red/0.png (train) = val/blue/copy.png (val)") == 2
    assert Path("check.png").exists() and not Path("runs").exists()


def test_check_names_parameters_without_a_gradient(capsys):
    cli(
        "check",
        "experiment=segment",
        f"data.root={make_scans('scans')}",
        "model.pretrained=false",
        "model.name=resnet10t",
        "task.aux=0",
    )
    assert "aux_head.weight, aux_head.bias" in capsys.readouterr().out
