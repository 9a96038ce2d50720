import pytest

from trainkit.runs.monitor import Monitor
from trainkit.runs.scores import Score
from trainkit.workflows.report.findings import Evidence, findings_in

SOUND = Score("val/accuracy", 0.9, (0.88, 0.92), {"name": "the majority class", "value": 0.5}, 900)


def curve(*values):
    return [(10 * step, value) for step, value in enumerate(values, start=1)]


def classes(*scores):
    table = {"kind": "table", "score": "f1", "columns": {"class": ["cat", "dog", "fox"], "f1": scores}}
    return [table, {"kind": "matrix", "labels": ["cat", "dog", "fox"], "cells": [[2, 0, 1], [2, 1, 5], [2, 2, 9]]}]


@pytest.mark.parametrize(
    ("score", "curves", "sections", "expected"),
    [
        (SOUND, {"val/accuracy": curve(0.8, 0.9, 0.9), "val/loss": curve(0.5, 0.3, 0.31)}, classes(0.9, 0.9, 0.8), []),
        (SOUND, {"val/accuracy": curve(0.6, 0.8, 0.9)}, [], ["still improving"]),
        (SOUND, {"val/loss": curve(0.5, 0.3, 0.6), "train/epoch_loss": curve(0.5, 0.2, 0.1)}, [], ["After step 20"]),
        (SOUND, {}, classes(0.9, None, 0.4), ["fox needs more data"]),
        (SOUND, {}, classes(0.9, 0.9, 0.4), ["taken for dog"]),
        (Score("val/accuracy", 0.6, (0.3, 0.8), SOUND.baseline, 10), {}, [], ["not clearly better", "With 10 sample"]),
        (Score("val/accuracy", 0.9, None, None, 45, groups=1), {}, [], ["With 1 group"]),
    ],
)
def test_each_finding_needs_its_evidence(score, curves, sections, expected):
    found = findings_in(Evidence(score, Monitor("val/accuracy", "max"), curves, sections))
    assert len(found) == len(expected)
    assert all(words in " ".join(finding) for words, finding in zip(expected, found, strict=True))
