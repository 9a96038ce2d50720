"""Estimates give the logged scores, and their intervals cover the truth as often as they claim to."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from trainkit.data.boxes.found import Found
from trainkit.data.boxes.table import Truth
from trainkit.metrics.base import Record
from trainkit.metrics.classification import Accuracy, SampleIoU
from trainkit.metrics.detection import MeanAveragePrecision, match
from trainkit.metrics.estimates import Ranked, Ratio, difference, joined, student_t
from trainkit.metrics.regression import TargetErrors
from trainkit.metrics.whole_set import AveragePrecision


def ratio(parts, wholes=None, **options):
    return Ratio(
        samples=np.arange(len(parts)), parts=parts, wholes=np.ones(len(parts)) if wholes is None else wholes, **options
    )


def accuracy(generator, count):
    return ratio(generator.random(count) < 0.85, is_share=True), None


def accuracy_of_patients(generator, count):
    groups = np.repeat(np.arange(count // 5), generator.integers(2, 9, count // 5))
    return ratio(generator.random(len(groups)) < generator.beta(1.5, 0.5, count // 5)[groups], is_share=True), groups


def mean_absolute_error(generator, count):
    return ratio(abs(generator.normal(size=count))), None


def loss_by_token(generator, count):
    tokens = generator.integers(5, 200, count)
    return ratio(tokens * generator.gamma(4, 0.5, count), tokens), None


def entity_f1(generator, count):
    actual = generator.poisson(1.2, count)
    right = generator.binomial(actual, generator.beta(4, 1, count))
    return ratio(2 * right, actual + right + generator.poisson(0.2, count), is_share=True), None


def mean_iou(generator, count):
    unions = generator.gamma(2, [500, 200, 50], (count, 3)) * (generator.random((count, 3)) < [1, 0.8, 0.5])
    return ratio(unions * generator.beta([9, 5, 2], 2, (count, 3)), unions, is_share=True), None


def mean_average_precision(generator, count, is_coco=True):
    positives = generator.poisson(1.0, (count, 2))
    rows, labels = np.indices(positives.shape).reshape(2, -1)
    ease = generator.normal(0, 0.5, count)
    hits = np.repeat(np.arange(positives.size), generator.binomial(positives.ravel(), 0.85))
    answers = np.append(hits, np.repeat(np.arange(positives.size), generator.poisson(2, positives.size)))
    is_hit = np.arange(len(answers)) < len(hits)
    confidences = generator.normal(size=len(answers)) + is_hit * (1.5 + ease[rows[answers]])
    fields = {"rows": rows[answers], "labels": labels[answers], "is_hit": is_hit[:, None], "is_false": ~is_hit[:, None]}
    options = {"is_share": True, "threshold": 0, "is_coco": is_coco}
    return Ranked(samples=np.arange(count), confidences=confidences, positives=positives, **fields, **options), None


def average_precision(generator, count):
    return mean_average_precision(generator, count, is_coco=False)


SIMULATIONS = [accuracy, accuracy_of_patients, mean_absolute_error, loss_by_token, entity_f1, mean_iou]


@pytest.mark.parametrize("count", [60, 300])
@pytest.mark.parametrize("simulate", [*SIMULATIONS, mean_average_precision, average_precision])
def test_coverage(simulate, count):
    generator = np.random.default_rng(0)
    truth = simulate(generator, 300_000)[0].value()
    drawn = (simulate(generator, count) for _ in range(600))
    covered = [low <= truth <= high for low, high in (estimate.interval(groups) for estimate, groups in drawn)]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_coverage_of_a_paired_difference():
    generator = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        before = generator.random(150) < 0.8
        after = np.where(before, generator.random(150) < 0.97, generator.random(150) < 0.3)
        low, high = difference(ratio(before, is_share=True), ratio(after, is_share=True), [None, None])
        covered.append(low <= 0.8 * 0.97 + 0.2 * 0.3 - 0.8 <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(("right", "count"), [(170, 200), (30, 30), (0, 10), (1, 1)])
def test_an_accuracy_has_about_wilsons_interval(right, count):
    interval = ratio(np.arange(count) < right, is_share=True).interval()
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert interval == (pytest.approx(tuple(expected), abs=1e-3) if count > 1 else None)


def test_the_quantile_is_scipys():
    for degrees in 1, 2, 3, 5, 39, 1000:
        assert student_t(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=2e-3)


def estimate_of(metric, name, prediction, target, **more):
    metric.update(Record(prediction=prediction, target=target, index=torch.arange(len(target)), **more))
    return metric.estimates()[name]


def test_values_and_baselines_are_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    scores, labels = torch.randn(50, 3, generator=generator).round(decimals=1), torch.arange(50) % 5 % 3
    found = estimate_of(Accuracy(class_counts=[1, 9, 2]), "accuracy", scores, labels)
    assert found.value() == metrics.accuracy_score(labels, scores.argmax(1)) and found.baseline.value == 0.4

    flags = (torch.rand(50, 3, generator=generator) < 0.3).float()
    found = estimate_of(AveragePrecision(), "average_precision", scores, flags)
    assert found.value() == pytest.approx(metrics.average_precision_score(flags, scores))
    assert found.baseline.value == pytest.approx(metrics.average_precision_score(flags, 0 * scores))
    assert joined([found, found]).value() == pytest.approx(found.value())

    found = estimate_of(TargetErrors("abc", [0.5] * 3), "mae", scores, flags)
    assert found.value() == pytest.approx(metrics.mean_absolute_error(flags, scores)) and found.baseline.value == 0.5

    maps, masks = torch.randint(0, 3, (2, 6, 8, 8), generator=generator)
    found = estimate_of(SampleIoU("abc", [1, 1, 5]), "miou", list(maps), list(masks))
    for value, predicted in (found.value(), maps), (found.baseline.value, 0 * maps + 2):
        assert value == pytest.approx(metrics.jaccard_score(masks.flatten(), predicted.flatten(), average="macro"))


def test_map_without_each_image_is_cocos():
    generator = np.random.default_rng(0)
    found, truths = [], []
    for _ in range(6):
        starts = generator.uniform(0, 200, (5, 2))
        corners, labels = np.hstack([starts, starts + 40]), np.arange(5) % 2
        truths.append(
            Truth(corners=corners, labels=labels, kinds=np.zeros(5, int), areas=np.full(5, 1600.0), size=(300, 300))
        )
        guesses = np.tile(corners, (2, 1)) + generator.normal(0, 4, (10, 4))
        found.append(Found(corners=guesses, confidences=-np.sort(-generator.random(10)), labels=np.tile(labels, 2)))

    def scored(count):
        metric = MeanAveragePrecision("ab")
        pairs = found[:count], truths[:count]
        return metric, estimate_of(metric, "map", *pairs, matches=list(map(match, *pairs)))

    (whole, estimate), (without_the_last, _) = scored(6), scored(5)
    expected = [without_the_last.compute()["map"], whole.compute()["map"]]
    assert estimate.without_each(np.arange(6), 6)[-2:] == pytest.approx(expected)
