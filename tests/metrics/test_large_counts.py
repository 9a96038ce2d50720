"""Counts beyond 2**24, where fp32 stops counting."""

import math

import pytest
import torch

from trainkit.engine.eval_accumulator import Means
from trainkit.metrics.base import Record, SummedMetric
from trainkit.metrics.classification import IoU
from trainkit.tasks.mistakes import WorstMasks
from trainkit.tasks.segmentation import Segmentation

SIDE = 4201
PIXELS = SIDE * SIDE  # odd, so fp32 cannot hold it


def test_segmentation_counts_every_pixel_of_a_large_image():
    task = Segmentation(["sea", "ship"])
    batch = torch.zeros(1, 1, 1, 1), torch.zeros(1, SIDE, SIDE, dtype=torch.int8)
    assert task.count_targets(None, batch)["cross_entropy"].item() == PIXELS
    scores = torch.tensor([0.8, 0.2]).log().view(1, 2, 1, 1).expand(1, 2, SIDE, SIDE)
    losses = task.train_step(lambda _: scores, batch)["loss"]
    assert losses["dice"].item() == pytest.approx(1 - 2 * 0.8 / (0.8 + 1), rel=1e-5)
    assert losses["cross_entropy"].item() == pytest.approx(-math.log(0.8), rel=1e-5)


def test_one_wrong_pixel_in_a_large_image_is_seen():
    target = torch.zeros(1, SIDE, SIDE, dtype=torch.int8)
    prediction = target.clone()
    prediction[0, 0, 0] = 1
    record = Record(input=torch.zeros(1, 3, 8, 8), target=target, prediction=prediction, index=torch.tensor([0]))
    iou, worst = IoU(["sea", "ship"]), WorstMasks(["sea", "ship"], None)
    for metric in iou, worst:
        metric.update(record)
    assert iou.matrix().tolist() == [[PIXELS - 1, 1], [0, 0]]
    assert iou.compute()["pixel_accuracy"] == worst.worst[0][0] == (PIXELS - 1) / PIXELS


def test_totals_do_not_keep_a_narrow_type():
    class Total(SummedMetric):
        def measure(self, prediction, target):
            return {"total": target}

        def compute(self):
            return self.totals

    total, means = Total(), Means()
    for count in torch.tensor([2**31 - 1, 2**31 - 1], dtype=torch.int32):
        total.update(Record(prediction=count, target=count))
        means.add("count", count, count)
    assert total.compute()["total"].item() == 2**32 - 2 and means.compute() == {"count": 2**31 - 1}
