import pytest
import torch

from trainkit.metrics import MeanOf
from trainkit.metrics.base import Record


@pytest.mark.parametrize(("values", "is_share"), [([1.0, 0, 0, 0], True), ([3.0, 0, 0, 0], False)])
def test_the_interval_of_a_share_stays_between_0_and_1(values, is_share):
    metric = MeanOf("right")
    metric.update(Record(right=torch.tensor(values), index=torch.arange(4)))
    low, high = metric.estimates()["right"].interval()
    assert low < sum(values) / 4 < high and (low >= 0 and high <= 1) == is_share
