"""mAP against pycocotools, and suppression against torchvision."""

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision import ops

from trainkit.data.boxes.found import Found
from trainkit.data.boxes.labels import Kind
from trainkit.data.boxes.table import Truth
from trainkit.metrics.base import Record
from trainkit.metrics.detection import MeanAveragePrecision, match
from trainkit.models.detection.overlap import generalized_iou
from trainkit.models.detection.suppression import suppress

STATISTICS = {"map": 0, "map50": 1, "map75": 2, "map_small": 3, "map_medium": 4, "map_large": 5, "mar": 8}


def pycocotools_on(document, results):
    truth = COCO()
    truth.dataset = {"info": {}, **document}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def scores_of(pairs, ranks=1, classes="abc"):
    pooled = MeanAveragePrecision(classes)
    for rank in range(ranks):
        own = MeanAveragePrecision(classes)
        for index in range(rank, len(pairs), ranks):
            found, truth = pairs[index]
            columns = {"prediction": [found], "target": [truth], "matches": [match(found, truth)]}
            own.update(Record(columns, index=torch.tensor([index])))
        pooled.merge(own.state_dict())
    return pooled.compute()


def random_image(generator):
    count = generator.integers(0, 8)
    starts, sides = generator.uniform(0, 200, (count, 2)), generator.uniform(5, 150, (count, 1)) * [1, 1.2]
    corners, labels = np.hstack([starts, starts + sides]), generator.integers(0, 3, count)
    kinds = np.where(generator.random(count) < 0.15, Kind.CROWD, Kind.OBJECT)
    truth = Truth(corners, labels, kinds, 0.7 * sides.prod(1), (400, 400))
    near = generator.integers(0, count, 3 * count) if count else np.zeros(0, int)
    guesses = (corners[near] + generator.normal(0, 0.1, (len(near), 4)) * sides[near, :1]).round(2)
    guessed_labels = np.where(generator.random(len(near)) < 0.8, labels[near], 0)
    return Found(guesses, -np.sort(-generator.uniform(0.05, 1, len(near)).round(2)), guessed_labels), truth


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_scores_are_pycocotools(ranks):
    generator = np.random.default_rng(0)
    pairs = [random_image(generator) for _ in range(40)]
    annotations, results = [], []
    for image, (found, truth) in enumerate(pairs):
        for (x, y, right, bottom), label, kind, area in zip(*truth[:4], strict=True):
            entry = {"id": len(annotations) + 1, "image_id": image, "category_id": label, "iscrowd": kind}
            annotations.append(entry | {"bbox": [x, y, right - x, bottom - y], "area": area})
        for (x, y, right, bottom), score, label in zip(*found, strict=True):
            results.append(
                {"image_id": image, "category_id": label, "bbox": [x, y, right - x, bottom - y], "score": score}
            )
    ids = [{"id": number} for number in range(40)]
    reference = pycocotools_on({"images": ids, "categories": ids[:4], "annotations": annotations}, results)
    scores = scores_of(pairs, ranks, "abcd")

    assert {name: scores[name] for name in STATISTICS} == pytest.approx(
        {name: reference.stats[place] for name, place in STATISTICS.items()}, abs=1e-9
    )
    precision = reference.eval["precision"]
    assert scores["map/b"] == pytest.approx(precision[:, :, 1, 0, -1].mean(), abs=1e-9)
    assert scores["map50/c"] == pytest.approx(precision[0, :, 2, 0, -1].mean(), abs=1e-9)
    assert scores["map50/size/large"] == pytest.approx(precision[0, :, :3, 3, -1].mean(), abs=1e-9)
    assert 0.05 < scores["map"] < 0.9 and np.isnan(scores["map/d"])

    evaluated = [one for one in reference.evalImgs if one and one["aRng"] == reference.params.areaRng[0]]
    counted = [
        (s, m > 0)
        for one in evaluated
        for s, m, skip in zip(one["dtScores"], one["dtMatches"][0], one["dtIgnore"][0], strict=True)
        if not skip
    ]
    actual = sum(not one["iscrowd"] for one in annotations)

    def f1_from(threshold):
        kept = [is_hit for score, is_hit in counted if score >= threshold]
        return 2 * sum(kept) / (len(kept) + actual)

    assert scores["f1"] == pytest.approx(f1_from(scores["threshold"]))
    assert scores["f1"] == pytest.approx(max(f1_from(score) for score, _ in counted))


def test_a_difficult_object_need_not_be_found_and_may_be_found_twice():
    plain, difficult, inside_it = [0, 0, 50, 50], [100, 100, 150, 150], [100, 100, 110, 110]
    kinds = np.array([Kind.OBJECT, Kind.DIFFICULT])
    truth = Truth(np.array([plain, difficult], float), np.zeros(2, int), kinds, np.full(2, 2500.0), (200, 200))

    def scored(*boxes):
        found = Found(
            np.array(boxes, float).reshape(-1, 4), 0.9 - np.arange(len(boxes)) / 10, np.zeros(len(boxes), int)
        )
        scores = scores_of([(found, truth)])
        return pytest.approx((scores["map"], scores["f1"]))

    assert scored(plain) == (1, 1)
    assert scored(difficult, difficult, plain) == (1, 1)
    assert scored(inside_it, plain) == (0.5, 2 / 3)  # unlike in a crowd
    assert scored() == (0, 0)


def random_boxes(*shape):
    starts = torch.rand(*shape, 2) * 60
    return torch.cat([starts, starts + 10 + torch.rand(*shape, 2) * 40], -1)


@pytest.mark.parametrize("most", [20, 400])
def test_suppression_is_torchvisions(most):
    torch.manual_seed(0)
    candidates = {"boxes": random_boxes(3, 300), "scores": torch.rand(3, 300), "labels": torch.randint(2, (3, 300))}
    kept = suppress(candidates, 0.4, most)
    for row in range(3):
        expected = ops.batched_nms(*(tensor[row] for tensor in candidates.values()), 0.4)[:most]
        for name, tensor in kept.items():
            assert torch.equal(tensor[row, : len(expected)], candidates[name][row, expected])
            assert not tensor[row, len(expected) :].any()


def test_generalized_iou_is_torchvisions():
    one, other = random_boxes(20), random_boxes(30)
    torch.testing.assert_close(generalized_iou(one[:, None], other), ops.generalized_box_iou(one, other))
