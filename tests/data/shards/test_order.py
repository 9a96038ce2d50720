"""Shuffling within a window of shards."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.data.shards.making import make_tars
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition, WindowedOrder
from trainkit.data.shards.images import Shards
from trainkit.data.windows import Walk
from trainkit.foundations.group import Group

SIZES = (12, 7, 15, 3, 11, 9)
COUNT = sum(SIZES)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=20).filter(any), st.integers(1, 6), st.integers(0, 99))
def test_a_walk_has_each_sample_once_and_stays_in_its_window(sizes, window, seed):
    bounds = np.cumsum([0, *sizes])
    walk = Walk(bounds, window, seed)
    whole = walk.samples(0, bounds[-1])
    assert sorted(whole) == list(range(bounds[-1]))
    shards = np.repeat(np.arange(len(sizes)), sizes)[whole]
    for place in range(len(whole)):
        assert walk.samples(place, place + 1) == whole[place]
        announced = set(walk.shards[walk.span(place, place + 1)])
        begun_and_unfinished = set(shards[: place + 1]) & set(shards[place:])
        assert begun_and_unfinished <= announced and len(announced) <= window


def test_every_stretch_mixes_a_window_of_shards_and_seeds_differ():
    bounds = np.arange(0, 30_001, 1000)
    orders = [Walk(bounds, 8, seed).samples(0, 30_000) for seed in (1, 2)]
    assert min(len(set(batch // 1000)) for batch in orders[0].reshape(-1, 250)) >= 8
    assert abs(np.corrcoef(orders[0] % 1000, np.arange(30_000))[0, 1]) < 0.02
    assert set(orders[0][:250] // 1000) != set(orders[1][:250] // 1000)


def test_the_order_is_part_of_the_format():
    assert Walk(np.array([0, 3, 5, 9, 11]), 2, seed=7).samples(0, 11).tolist() == [4, 10, 9, 5, 7, 3, 2, 8, 0, 6, 1]


def epoch_of(number=0, **batching):
    data = Shards(root=str(make_tars("tars", SIZES)), image_size=8, val_fraction=0, window=2).load()
    vars(data).update(batch_size=8, **batching)
    order = WindowedOrder(data, seed=3)
    steps = range(number * order.steps_per_epoch, (number + 1) * order.steps_per_epoch)
    return data, [order.batch(step) for step in steps]


def joined(batches):
    return np.concatenate([batch.indices for batch in batches]).tolist()


def test_each_epoch_has_every_sample_once_in_an_order_of_its_own():
    first, second = epoch_of(0)[1], epoch_of(1)[1]
    assert sorted(joined(first)) == sorted(joined(second)) == list(range(COUNT)) != joined(first) != joined(second)
    assert len({seed for batch in first + second for seed in batch.seeds.tolist()}) == 2 * COUNT
    assert joined(epoch_of(shuffle=False)[1]) == list(range(COUNT))
    assert len(set(joined(epoch_of(drop_last=True)[1]))) == COUNT // 8 * 8


def test_repeats_balance_and_samplers_keep_their_meaning():
    batches = epoch_of(repeats=2)[1]
    assert len(joined(batches)) == COUNT and len(set(joined(batches))) == (COUNT + 1) // 2
    assert all(batch.indices[:4].tolist() == batch.indices[4:].tolist() for batch in batches[:-1])

    data, batches = epoch_of(balance=True)
    assert Counter(data.train.labels()[joined(batches)].tolist()) == {0: 19, 1: 19, 2: 19}
    assert Counter(joined(epoch_of(sampler=[0.0] * 38 + [1.0] * 19)[1])) == dict.fromkeys(range(38, COUNT), 3)
    assert joined(epoch_of(sampler=lambda seed, epoch: [50, 1, 30])[1]) == [50, 1, 30]


@pytest.mark.parametrize("workers", [0, 2])
def test_ranks_workers_and_the_point_of_resume_change_no_batch(workers):
    data, _ = epoch_of()

    def read(steps, partition):
        loader = loaders_for(data, 3, torch.device("cpu"), Group())["train"]
        try:
            return [[part.batch[0] for part in parts] for parts in loader.steps(steps, partition)]
        finally:
            loader.close()

    whole = read(range(12), BatchPartition())
    data.workers = workers
    by_rank = [read(range(5, 12), BatchPartition(rank, 3, micro_batch_size=2)) for rank in range(3)]
    for step, shares in enumerate(zip(*by_rank, strict=True), start=5):
        assert torch.equal(torch.cat([images for share in shares for images in share]), whole[step][0])
