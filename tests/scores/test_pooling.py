"""A pooled score is that of all folds' predictions together."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.support import command, make_photos
from tests.text.making import write_csv


def test_labels_that_some_folds_lack():
    root = make_photos("photos", count=6)
    paths = sorted(path.relative_to(root) for path in root.rglob("*.png"))
    rare = {0: ";a_rare", 7: ";a_rare", 1: ";z_rare", 13: ";z_rare"}
    rows = [(path, f"photo;{path.parent}{rare.get(number, '')}") for number, path in enumerate(paths)]
    write_csv("photos/labels.csv", rows, ("path", "label"))
    data = ["data=manifest", "data.root=photos", "data.image_size=16", "data.multi_label=true"]
    command("train", "-m", *data, "model=mlp", "trainer.steps=1", "data.folds=3", "data.fold=range(3)", "run.dir=cv")

    folds = [dict(np.load(path)) for path in sorted(Path("cv").glob("0*/evaluations/out_of_fold.npz"))]
    truth = np.concatenate([fold["positives"] for fold in folds])
    scores = np.concatenate([fold["confidences"] for fold in folds]).reshape(truth.shape)
    assert truth.sum(0).tolist() == [2, 6, 6, 18, 6, 2]
    truth, scores = np.delete(truth, 3, 1), np.delete(scores, 3, 1)  # every sample is a photo
    score = json.loads(Path("cv/out_of_fold.json").read_text())["score"]
    assert score["value"] == pytest.approx(average_precision_score(truth, scores))
    assert score["baseline"]["value"] == pytest.approx(truth.mean())
