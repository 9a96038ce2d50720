import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.calibration import calibration_curve

from tests.support import rows, train
from trainkit.foundations import terminal
from trainkit.metrics.base import Record
from trainkit.metrics.calibration import Calibration


def test_merged_batches_agree_with_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(500, 4, generator=generator)
    target = torch.multinomial((logits / 2).softmax(1), 1, generator=generator)[:, 0]
    pooled = Calibration()
    for part in torch.arange(500).split(170):
        rank = Calibration()
        rank.update(Record(prediction=logits[part], target=target[part]))
        pooled.merge(rank.state_dict())
    sections = pooled.compute()

    temperature = sections["tuned/temperature"]
    assert temperature == pytest.approx(2, abs=0.3)
    confidence, is_right = (logits / temperature).softmax(1).amax(1).numpy(), (logits.argmax(1) == target).numpy()
    accuracies, confidences = calibration_curve(is_right, confidence, n_bins=10)
    (points,) = sections["calibration"].series.values()
    np.testing.assert_allclose(points, np.stack([confidences, accuracies], 1), atol=2e-4)
    table = sections["thresholds"].columns
    kept = [confidence >= int(text[:-1]) / 100 for text in table["confidence from"]]
    assert table["share kept"] == pytest.approx([one.mean() for one in kept])
    assert table["accuracy"] == pytest.approx([is_right[one].mean() for one in kept])


def test_other_data_is_judged_at_the_temperature_that_predict_uses():
    logits = 3 * torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    metric = Calibration()
    metric.follow(SimpleNamespace(temperature=2.5))
    metric.update(Record(prediction=logits, target=logits.argmax(1)))
    table, confidence = metric.compute()["thresholds"].columns, (logits / 2.5).softmax(1).amax(1)
    assert table["samples"] == [(confidence >= int(text[:-1]) / 100).sum() for text in table["confidence from"]]


def test_the_report_shows_confidence_and_the_consoles_loss(capsys):
    run = train("model=mlp", "trainer.epochs=1", "log.every=5steps")
    page = (run / "report.html").read_text()
    assert "Confidence and accuracy" in page and "Accuracy of the confident predictions" in page
    in_the_console = re.search(r"train +loss ([\d.]+), the mean of the last epoch", capsys.readouterr().out)[1]
    in_the_curve = terminal.number(rows(run)[-1]["train/loss"])
    assert in_the_curve != in_the_console
    assert (
        f"the last is {in_the_curve}. The console shows the mean of the epoch, which ends at {in_the_console}." in page
    )
