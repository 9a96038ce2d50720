"""Sweeps, folds and `compare`."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.detection import making as boxes
from tests.support import cli, command, make_photos, make_scans, summary, train
from tests.text.making import labelled, make_encoder, write_csv
from trainkit import UsageError
from trainkit.metrics.estimates import Ratio, difference
from trainkit.workflows.saved_rows import with_cells

PHOTOS = ["data=folder", "model=mlp", "data.root=photos", "data.image_size=16", "data.batch_size=8"]


def stored_run(folder, value, **config):
    Path(folder).mkdir(parents=True)
    best = {"metric": "val/loss", "mode": "min", "value": value, "step": 1, "epoch": 1, "metrics": {}}
    facts = {"format": 3, "status": "finished", "step": 1, "best": best, "config": config}
    Path(folder, "summary.json").write_text(json.dumps(facts | {"monitor": {"metric": "val/loss", "mode": "min"}}))


def test_the_best_mean_wins_and_no_seed_does(capsys):
    for number, (kind, value) in enumerate([("erratic", 0.4), ("erratic", 9.0), ("steady", 0.5), ("steady", 0.5)]):
        stored_run(f"runs/{number}", value, kind=kind, seed=number % 2)
    cli("compare", "runs")
    assert re.findall("^Best.*", capsys.readouterr().out, re.M) == [
        "Best setting: kind=steady, with a mean of 0.5000 ± 0.0000"
    ]
    cli("compare", "runs/0", "runs/1")
    assert "Best" not in capsys.readouterr().out


def test_keys_that_the_seed_comes_from_or_leads_to_make_no_setting():
    derived = ["+knobs.seed=0,1", "seed=${knobs.seed}", "run.name=n${seed}", "data.crop_padding=${seed}"]
    command(
        "train",
        "-m",
        "model=mlp",
        "trainer.steps=4",
        *derived,
        "optimizer.lr=0.001,0.1",
        "sweep.halving=2",
        "run.dir=sweep",
    )
    board = pd.read_csv("sweep/leaderboard.csv")
    assert (
        list(zip(board["optimizer.lr"], board.status, board.runs, strict=True))
        == [(0.1, "finished", 2)] * 2 + [(0.001, "dropped", 0)] * 2
    )


def test_folds_are_pooled_from_their_final_weights():
    make_photos("photos/train", count=9)
    make_photos("photos/val", count=3, seed=1)
    folds = ["data.folds=3", "data.fold=range(3)", "trainer.epochs=4"]
    printed = command(
        "train", "-m", *PHOTOS, *folds, "trainer.processes=2", "trainer.micro_batch_size=3", "run.dir=cv"
    ).stdout
    table, pooled = pd.read_csv("cv/out_of_fold.csv"), json.loads(Path("cv/out_of_fold.json").read_text())
    assert table.path.nunique() == len(table) == 36 and "Best" not in printed
    finals = [summary(run)["metrics"]["val/accuracy"] for run in sorted(Path("cv").glob("0*"))]
    assert table.groupby("fold").correct.mean().tolist() == pytest.approx(finals)
    low, high = pooled["score"]["interval"]
    assert low < pooled["score"]["value"] == pytest.approx(metrics.accuracy_score(table.actual, table.label))
    assert f"{low:.4f} to {high:.4f}" in printed and f"{low:.4f} to {high:.4f}" in Path("cv/report.html").read_text()
    expected = metrics.confusion_matrix(table.actual, table.label)
    assert [expected[a, p] for a, p, _ in pooled["sections"][0]["cells"]] == [
        n for *_, n in pooled["sections"][0]["cells"]
    ]
    arguments = shlex.split(re.search("To train on everything: .*? train (.*)", printed)[1])
    assert "36 train ·" in command("train", *arguments, "trainer.processes=1").stdout


@pytest.mark.parametrize("kind", ["texts", "masks", "boxes"])
def test_every_kind_of_data_has_folds(kind):
    if kind == "texts":
        make_encoder("bert")
        write_csv("data.csv", labelled(30))
        recipe = ["experiment=text_classify", "model.name=bert", "data.root=data.csv"]
    elif kind == "masks":
        recipe = [
            "experiment=segment",
            "model.pretrained=false",
            f"data.root={make_scans('data')}",
            "data.image_size=32",
        ]
    else:
        boxes.export("data", "roboflow yolo")
        recipe = [*boxes.TINY, "data.root=data"]
    command(
        "train",
        "-m",
        *recipe,
        "trainer.steps=1",
        "trainer.precision=fp32",
        "data.folds=2",
        "data.fold=0,1",
        "run.dir=cv",
    )
    score = json.loads(Path("cv/out_of_fold.json").read_text())["score"]
    assert (
        score["samples"]
        == pd.read_csv("cv/out_of_fold.csv").path.nunique()
        == {"texts": 30, "masks": 10, "boxes": 17}[kind]
    )
    assert score["interval"][0] <= score["value"] <= score["interval"][1]


@pytest.mark.parametrize("answer", ["cat", "dog"])
def test_a_saved_files_columns_do_not_depend_on_the_answers(answer):
    (row,) = with_cells([{"path": "1.png", "label": answer}], [{"path": "1.png", "label": "cat"}], may_repeat=["path"])
    assert row == {"path": "1.png", "label": answer, "data_label": "cat"}


def test_shares_differ_by_one_at_most():
    one, other = (
        Ratio(samples=np.arange(4), parts=np.array(right), wholes=np.ones(4), is_share=True)
        for right in ([0, 0, 0, 0], [1, 1, 1, 0])
    )
    assert difference(one, other, [None, None])[1] == 1 == -difference(other, one, [None, None])[0]


def test_a_comparison_resamples_the_groups_of_either_run(capsys):
    make_photos("photos", count=20)
    runs = [train(*PHOTOS, "trainer.steps=2", *keys) for keys in ([], ["data.group_pattern='^[0-9]'"])]
    make_photos("others", count=20, seed=1)
    for pair in runs, runs[::-1]:
        capsys.readouterr()
        cli("compare", *pair, "--on", "others")
        assert capsys.readouterr().out.count("60 samples in 10 groups") == 2


def test_runs_on_other_samples_are_compared_on_those_that_neither_has_seen(capsys):
    make_photos("photos", classes=["blue", "green"], count=20)
    old = train(*PHOTOS, "trainer.epochs=3", "run.dir=old")
    make_photos("photos", count=30)
    new = train(*PHOTOS, "trainer.epochs=3", "run.dir=new", "data.split_seed=1")
    capsys.readouterr()
    cli("compare", old, new)
    assert "Best" not in (printed := capsys.readouterr().out) and "different samples" in printed

    cli("compare", old, new, "--on", "photos", "--json", "--output", "changes.csv")
    figures, changes = json.loads(capsys.readouterr().out), pd.read_csv("changes.csv")
    cli("eval", new, "--save", "new.csv")
    unseen = pd.read_csv("new.csv")
    assert 6 <= figures["samples"] < len(unseen) and set(changes.path) <= set(unseen.path)
    assert figures["difference"] == pytest.approx(figures["values"][1] - figures["values"][0])
    assert figures["difference"] == pytest.approx((len(figures["fixed"]) - len(figures["broke"])) / figures["samples"])
    assert figures["difference_interval"][0] < figures["difference"] < figures["difference_interval"][1]
    assert set(figures["fixed"]) >= set(unseen.query("actual == 'red' and correct").path) and "red" not in set(
        changes.A
    )
    assert ((changes.actual == changes.B) == (changes.change == "fixed")).all()
    with pytest.raises(UsageError, match="two runs"):
        cli("compare", old, "--on", "photos")


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_dense_models_with_other_classes(kind, capsys):
    small = ["model.pretrained=false", "trainer.steps=1", "trainer.precision=fp32"]
    if kind == "masks":
        make_scans("old", values=(0, 1)), make_scans("new", values=(0, 1, 2), seed=1)
        runs = [
            train("experiment=segment", f"data.root={root}", "data.image_size=32", *small) for root in ("old", "new")
        ]
    else:
        boxes.export("old", "roboflow yolo", boxes.scenes(seed=1)), boxes.export("new", "roboflow yolo")
        names = next(Path("old").glob("*.yaml"))
        names.write_text(names.read_text().replace("red", "other"))
        runs = [train(*boxes.TINY, f"data.root={root}", "trainer.steps=1") for root in ("old", "new")]
    capsys.readouterr()
    cli("compare", *runs, "--on", "new", "--json")
    figures = json.loads(capsys.readouterr().out)
    assert figures["values"][1] == pytest.approx(summary(runs[1])["best"]["value"], abs=1e-6)
