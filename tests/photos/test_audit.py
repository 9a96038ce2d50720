import csv
import io
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

from tests.data.shards.making import make_tars
from tests.photos.making import make_scenes
from tests.support import cli, load, train
from tests.text.making import TOPICS, make_encoder, write_csv
from trainkit import UsageError
from trainkit.data.bundle import Data
from trainkit.data.files.folder import Folder
from trainkit.workflows.audit import judges, neighbours


def table(path="audit.csv"):
    return list(csv.DictReader(io.StringIO(Path(path).read_text())))


def sizes(run):
    return load(run, "checkpoints/last.pt")["identity"]["sizes"]


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


@pytest.fixture
def photos(backbone):
    make_scenes("photos/train", count=20)
    make_scenes("photos/val", count=4, seed=1)
    return ["data.root=photos", f"model.name={backbone}", "data.image_size=32"]


def test_planted_faults_are_found_and_can_be_left_out(photos, capsys):
    Path("photos/train/red/0-0.png").rename("photos/train/blue/=<b>wrong.png")
    original = Image.open("photos/val/green/1-0.png")
    original.resize((60, 50)).save("photos/train/green/small.jpg", quality=60)
    original = Image.open("photos/train/red/0-1.png")
    original.crop((6, 2, original.width - 3, original.height - 7)).save("photos/train/green/cropped.png")
    shutil.copy("photos/train/blue/0-2.png", "photos/train/blue/twice.png")
    Image.new("RGB", (50, 50), "white").save("photos/train/red/blank.png")
    stripes = np.tile(np.array([[255, 0, 255]] * 25 + [[255, 255, 0]] * 25, np.uint8), (50, 1, 1))
    Image.fromarray(stripes).save("photos/train/green/foreign.png")
    before = contents("photos")
    cli("audit", *photos)
    assert contents("photos") == before

    found = {(Path(row["path"]).name, row["issue"]): row for row in table()}
    assert (
        found["=<b>wrong.png", "label"]["suggested_label"] == found["cropped.png", "label"]["suggested_label"] == "red"
    )
    assert {name: row["duplicate_of"] for (name, issue), row in found.items() if issue == "duplicate"} == {
        "small.jpg": "val/green/1-0.png",
        "cropped.png": "train/red/0-1.png",
        "twice.png": "train/blue/0-2.png",
    }
    assert found["blank.png", "outlier"]["note"] == "it is blank" and ("foreign.png", "outlier") in found
    scores = [float(row["score"]) for row in table()]
    assert scores == sorted(scores, reverse=True) and len(scores) < 16
    assert float(found["twice.png", "duplicate"]["score"]) < 0.5 < float(found["small.jpg", "duplicate"]["score"])
    page = Path("audit.html").read_text()
    assert page.count("<img") == len(scores) + 3 and "<b>wrong" not in page

    capsys.readouterr()
    run = train("experiment=probe", *photos, "trainer.steps=2", "data.exclude=audit.csv")
    assert sum(sizes(run).values()) == len(before) - len({name for name, _ in found})
    assert " 0 computed" in capsys.readouterr().out


def test_an_audit_replaces_nothing_of_the_users(photos):
    Path("audit.csv").write_text("path\ntrain/red/0-0.png")
    Path("audit-2.html").write_text("mine")
    cli("audit", *photos)
    assert Path("audit.csv").read_text().endswith("0-0.png") and Path("audit-2.html").read_text() == "mine"
    with pytest.raises(UsageError, match="would be lost"):
        cli("audit", *photos, "--output", "audit.csv")
    with pytest.raises(UsageError, match=r"is this command's data\.exclude"):
        cli("audit", *photos, "data.exclude=audit-2.csv", "--output", "audit-2.csv")
    cli("audit", *photos, "--output", "audit-2.csv")
    train("experiment=probe", *photos, "trainer.steps=1", "data.exclude=audit-2.csv")


def test_several_labels_and_none(photos):
    paths = sorted(path.relative_to("photos") for path in Path("photos").glob("*/*/*.png"))
    labels = {path: [path.parent.name, *["warm"] * (path.parent.name == "red")] for path in paths}
    labels[Path("train/red/0-3.png")] = ["red"]
    write_csv("photos/labels.csv", [(path, ";".join(names)) for path, names in labels.items()], ("path", "label"))
    cli("audit", *photos, "data=manifest", "data.multi_label=true")
    labels = [row for row in table() if row["issue"] == "label"]
    assert [(row["path"], row["suggested_label"]) for row in labels] == [("train/red/0-3.png", "red;warm")]

    shutil.copy("photos/train/red/0-0.png", "photos/train/red/copy.png")
    cli("audit", "data.root=photos/train/red", *photos[1:], "data.require_classes=false", "--output", "plain.csv")
    assert [row["path"] for row in table("plain.csv") if row["issue"] != "outlier"] == ["copy.png"]


def test_texts_are_audited_and_a_moved_line_is_not_excluded():
    generator = random.Random(0)
    texts = [(" ".join(generator.choices(words, k=12)), label) for label, words in TOPICS.items() for _ in range(20)]
    texts[3] = texts[3][0], "tool"
    texts += [(f"{texts[50][0]}s!", texts[50][1]), ("?!", "tool")]
    write_csv("texts.csv", texts)
    data = ["data.root=texts.csv", f"model.name={make_encoder('encoder')}", "data.val_fraction=0"]
    cli("audit", *data)
    found = {(row["path"], row["issue"]): row for row in table()}
    assert found["texts.csv, row 5", "label"]["suggested_label"] == "fruit"
    assert found["texts.csv, row 62", "duplicate"]["duplicate_of"] == "texts.csv, row 52"
    assert found["texts.csv, row 63", "outlier"]["text"] == "?!"

    training = ["experiment=text_classify", *data, "trainer.steps=1", "data.exclude=audit.csv"]
    assert sizes(train(*training))["train"] == len(texts) - len({path for path, _ in found})
    write_csv("texts.csv", texts[1:])
    with pytest.raises(UsageError, match="have moved"):
        train(*training)


def test_an_estimate_is_a_ridge_regression_on_the_other_folds_alone():
    generator = torch.Generator().manual_seed(0)
    features, targets = torch.randn(80, 6, generator=generator), torch.randn(80, 2, generator=generator)
    weights = torch.rand(80, generator=generator)
    folds = judges.folds_of(torch.arange(80) // 2, torch.arange(80) // 20)
    assert (folds[::2] == folds[1::2]).all() and all(len(part.unique()) == 10 for part in folds.split(20))
    estimates = judges.held_out_estimates(features, targets, weights, folds)
    variance = features.var(0, correction=0)
    scaled = (features / (variance + variance.mean()).sqrt()).numpy()
    for held in (folds == fold for fold in range(10)):
        ridge = Ridge(alpha=6 * judges.PENALTY).fit(scaled[~held], targets[~held], weights[~held].numpy())
        np.testing.assert_allclose(estimates[held], ridge.predict(scaled[held]), atol=1e-5)


def test_neighbours_are_found_a_block_at_a_time(monkeypatch):
    monkeypatch.setattr(neighbours, "_PAIRS_AT_ONCE", 2000)
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(300, 20, generator=generator) @ torch.randn(20, 200, generator=generator)
    features -= features.mean(0)
    distances, rows = NearestNeighbors(metric="cosine").fit(features).kneighbors(n_neighbors=4)
    found = neighbours.nearest(features, 4)
    assert found.rows.tolist() == rows.tolist()
    np.testing.assert_allclose(found.similarities, 1 - distances, atol=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        b"path,issue\nred/0-1.png,label\nred/0-1.png,outlier\nblue/0-2.png,label\n",
        b"\xef\xbb\xbfMy list\r\nissue;Path\r\nlabel;red\\0-1.png\r\n;\r\nlabel; ./blue/0-2.png \r\n",
        "path\nred/0-1.png\nblue/0-2.png\ngone.png".encode("utf-16"),
    ],
)
def test_excluding_moves_no_other_sample(content):
    make_scenes("photos")
    Path("out.csv").write_bytes(content)
    whole = Folder(root="photos", split_by="position").load()
    rest = Data(whole.train, whole.val, info=whole.info, exclude="out.csv")
    for side in "train", "val":
        before, after = (getattr(data, side) for data in (whole, rest))
        pairs = [[(split.name(n), split.labels()[n]) for n in range(len(split))] for split in (before, after)]
        assert pairs[1] == [pair for pair in pairs[0] if pair[0] not in ("red/0-1.png", "blue/0-2.png")]
    assert sum(rest.info.class_counts) == len(rest.train)


def test_excluding_evaluated_samples_is_warned_of(photos, capsys):
    data = Folder(root="photos").load()
    for name, is_warned_of in ("train/red/0-0.png", False), ("val/red/1-0.png", True):
        Path("out.csv").write_text(f"path\n{name}")
        Data(data.train, data.val, exclude="out.csv")
        assert ("too high" in " ".join("".join(capsys.readouterr()).split())) == is_warned_of


def test_shards_are_audited_and_excluded_and_a_changed_list_is_changed_data():
    make_tars("tars")
    shutil.copy("tars/003.tar", "tars/009.tar")
    data = ["data=shards", "data.root=tars", "model=cnn", "data.image_size=16"]
    cli("audit", *data)
    assert sum(row["issue"] == "duplicate" for row in table()) >= 3
    run = train(*data, "trainer.steps=2", "data.exclude=audit.csv")
    assert sum(sizes(run).values()) == 60 - len({row["path"] for row in table()})
    Path("audit.csv").write_text("path\n")
    with pytest.raises(UsageError, match="The data set has changed"):
        cli("resume", run, "trainer.steps=4")
    Path("audit.csv").write_text("path\nphoto.png\n")
    with pytest.raises(UsageError, match="names a sample"):
        train("data.exclude=audit.csv")


def test_later_commands_notice_another_list_of_exclusions(capsys):
    make_scenes("photos")
    shutil.copytree("photos", "others")
    Path("out.csv").write_text("path\nred/0-1.png")
    common = ["data=folder", "data.root=photos", "model=mlp", "data.image_size=8", "trainer.steps=1"]
    run = train(*common, "data.exclude=out.csv")
    train(*common, f"init_from={run}")
    Path("out.csv").write_text("path\nblue/0-2.png")
    cli("eval", run)
    Path("out.csv").write_text("path\n/elsewhere/blue/0-2.png")
    cli("eval", run, "data.root=others")
    said = " ".join("".join(capsys.readouterr()).split())
    assert "init_from left out the samples" in said
    assert "leaves out other samples than in training" in said
    with pytest.raises(UsageError, match=r"no path in out\.csv names a sample"):
        cli("eval", run)
