import copy

import numpy as np
import pytest
import torch
import torchmetrics
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from trainkit import UsageError
from trainkit.metrics.adapters import as_metrics
from trainkit.metrics.base import Record
from trainkit.metrics.classification import Accuracy, Confusion, IoU

CLASSES = list("abcdef")
cases = given(seed=st.integers(0, 999), batch=st.integers(1, 40), ranks=st.integers(1, 3))


def computed(metrics, prediction, target, batch, ranks):
    """Deals the batches out to the ranks, and merges their states."""
    results = {}
    for metric in as_metrics(metrics, CLASSES):
        merged, shards = copy.deepcopy(metric), [copy.deepcopy(metric) for _ in range(ranks)]
        for number, index in enumerate(torch.arange(len(target)).split(batch)):
            shards[number % ranks].update(Record(prediction=prediction[index], target=target[index], index=index))
        for shard in shards:
            merged.merge(shard.state_dict())
        results |= merged.compute()
    return results


@cases
def test_classification(seed, batch, ranks):
    torch.manual_seed(seed)
    logits, target = torch.randn(40, 6).double(), torch.arange(40) % 6
    wanted = ["accuracy", Accuracy(5), "f1", "roc_auc", "average_precision", Confusion(CLASSES)]
    found, labels = computed(wanted, logits, target, batch, ranks), logits.argmax(1)
    assert found["accuracy"] == reference.accuracy_score(target, labels)
    assert found["top5"] == reference.top_k_accuracy_score(target, logits, k=5)
    assert found["f1"] == pytest.approx(reference.f1_score(target, labels, average="macro"))
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(target, logits.softmax(1), multi_class="ovr"))
    assert found["average_precision"] == pytest.approx(
        reference.average_precision_score(np.eye(6)[target], logits.softmax(1))
    )
    matrix = reference.confusion_matrix(target, labels)
    assert found["confusion"].cells == [[row, column, matrix[row, column]] for row, column in np.argwhere(matrix)]


@cases
def test_iou_ignores_void_and_absent_classes(seed, batch, ranks):
    torch.manual_seed(seed)
    prediction, target = torch.randint(4, (9, 5, 5)), torch.randint(-1, 4, (9, 5, 5))
    found, counted = computed([IoU(CLASSES)], prediction, target, batch, ranks), target >= 0
    assert found["miou"] == pytest.approx(
        reference.jaccard_score(target[counted], prediction[counted], average="macro")
    )
    assert found["pixel_accuracy"] == pytest.approx(reference.accuracy_score(target[counted], prediction[counted]))
    assert np.isnan(found["iou/f"])


@cases
def test_multi_label(seed, batch, ranks):
    torch.manual_seed(seed)
    target = (torch.rand(40, 6) > 0.5).float()
    logits = torch.randn(40, 6) + 3 * (target - 0.5)
    found = computed(["multi_label", "average_precision"], logits, target, batch, ranks)
    assert found["accuracy"] == reference.accuracy_score(target, logits > 0)
    assert found["f1"] == pytest.approx(reference.f1_score(target, logits > 0, average="macro"))
    assert found["average_precision"] == pytest.approx(reference.average_precision_score(target, logits))


@cases
def test_regression_functions_and_torchmetrics(seed, batch, ranks):
    def error(prediction, target):
        return (prediction - target).abs()

    torch.manual_seed(seed)
    prediction, target = torch.randn(40), torch.randn(40) + 5
    wanted = ["mae", "rmse", "r2", error, torchmetrics.MeanSquaredError(), torchmetrics.PearsonCorrCoef()]
    found = {name: float(value) for name, value in computed(wanted, prediction, target, batch, ranks).items()}
    expected = {
        "mae": reference.mean_absolute_error(target, prediction),
        "error": reference.mean_absolute_error(target, prediction),
        "rmse": reference.root_mean_squared_error(target, prediction),
        "mean_squared_error": reference.mean_squared_error(target, prediction),
        "r2": reference.r2_score(target, prediction),
        "pearson_corr_coef": np.corrcoef(prediction, target)[0, 1],
    }
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_a_missing_key_lists_those_present():
    record = Record.of([torch.zeros(1), torch.zeros(1), {"path": ["a"]}], {"prediction": torch.zeros(1)})
    assert record["meta.path"] == ["a"]
    with pytest.raises(UsageError, match=r"Present: input, target, meta\.path, prediction"):
        record["meta.file"]
