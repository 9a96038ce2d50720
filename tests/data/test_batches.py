from collections import Counter, namedtuple
from contextlib import nullcontext
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.utils.data import TensorDataset
from torchvision.transforms import RandomResizedCrop

from tests import toys
from tests.support import assert_same
from trainkit import Data
from trainkit.data.augment import Augment, jitter
from trainkit.data.holdout import Holdout
from trainkit.data.image.splits import crop_boxes
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition, Order
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.group import Group
from trainkit.foundations.seeds import spread

RAW = Preprocessing(3, (0, 0, 0), (1 / 255,) * 3)
SEEDS = spread(1, np.arange(64))


def images():
    return torch.randint(1, 256, (64, 3, 8, 10), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def epoch(data, number=0):
    order = Order(data, seed=0)
    return np.concatenate(
        [order.batch(number * order.steps_per_epoch + step).indices for step in range(order.steps_per_epoch)]
    )


@given(size=st.integers(1, 99), ranks=st.integers(1, 5), micro=st.none() | st.integers(1, 30))
def test_a_division_covers_the_batch_once(size, ranks, micro):
    spans = [span for rank in range(ranks) for span in BatchPartition(rank, ranks, micro).spans(size)]
    assert [position for span in spans for position in range(size)[span]] == list(range(size))
    assert max(span.stop - span.start for span in spans) <= (micro or size)


def test_each_epoch_is_a_new_permutation():
    data = Data(toys.points(50), batch_size=16)
    assert sorted(epoch(data)) == sorted(epoch(data, 1)) == list(range(50))
    assert (epoch(data) != epoch(data, 1)).any()
    assert len(epoch(Data(toys.points(50), batch_size=16, drop_last=True))) == 48


def test_balanced_and_repeated_sampling():
    labels = torch.tensor([0] * 50 + [1] * 8 + [2] * 2)
    dataset = TensorDataset(torch.zeros(60), labels)
    assert np.bincount(labels[epoch(Data(dataset, balance=True))]).tolist() == [20, 20, 20]
    data = Data(dataset, repeats=3)
    assert np.unique(epoch(data), return_counts=True)[1].tolist() == [3] * 20
    assert len(set(Order(data, 0).batch(0).seeds)) == 60


def test_a_samples_augmentation_does_not_depend_on_its_batch():
    augment = Augment(2, True, True, 0.4, 0.5)
    alone = [augment(images()[row : row + 1], SEEDS[row : row + 1], RAW) for row in range(64)]
    assert_same(augment(images(), SEEDS, RAW), torch.cat(alone))


def test_crop_and_flip_give_every_window_and_nothing_else():
    seen = set()
    for original, result in zip(F.pad(images(), [1] * 4), Augment(1, True)(images(), SEEDS, RAW).round(), strict=True):
        windows = {(top, left): original[:, top : top + 8, left : left + 10] for top in range(3) for left in range(3)}
        (match,) = [
            (place, flip)
            for place, w in windows.items()
            for flip in (0, 1)
            if (w.flip(-1) if flip else w).eq(result).all()
        ]
        seen.add(match)
    assert len({place for place, _ in seen}) == 9 and {flip for _, flip in seen} == {0, 1}


def test_jitter_and_erasing():
    grey = jitter(torch.full((64, 3, 2, 2), 100, dtype=torch.uint8), SEEDS, 0.3).flatten(1)
    assert grey.std(1).max() < 1e-3 and 70 <= grey.min() < 80 and 120 < grey.max() <= 130
    erased = (Augment(erase=0.5)(images(), SEEDS, RAW) == 0).float().mean((1, 2, 3))
    assert 20 < (erased > 0).sum() < 44 and erased.max() < 0.45


@pytest.mark.parametrize("shape", [(200, 300), (40, 400)])
def test_random_resized_crops_are_distributed_as_torchvisions(shape):
    torch.manual_seed(0)
    ranges = (0.08, 1), (0.75, 4 / 3)
    ours = crop_boxes(np.array([shape] * 2000), spread(0, np.arange(2000)), *ranges)
    theirs = np.array([RandomResizedCrop.get_params(torch.empty(1, *shape), *ranges) for _ in range(2000)])
    assert all(stats.ks_2samp(ours[:, side], theirs[:, side]).pvalue > 0.001 for side in (2, 3))
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= shape).all()


def test_holdouts_are_stratified_and_folds_partition():
    labels, groups = np.repeat([0, 1, 2], [50, 20, 1]), np.arange(71) // 3
    assert np.bincount(labels[Holdout(0.2).by_position(labels)]).tolist() == [10, 4]
    for grouping in None, groups:
        folds = [Holdout(0.2, fold=fold, folds=4).by_position(labels, grouping) for fold in range(4)]
        assert (sum(folds) == 1).all()
    chosen = Holdout(0.3).by_position(labels, groups)
    assert not set(groups[chosen]) & set(groups[~chosen]) and 0.2 < chosen.mean() < 0.4


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_repeats_go_to_different_ranks_as_with_timms_sampler(ranks):
    from timm.data.distributed_sampler import RepeatAugSampler

    dataset = toys.points(256)
    batch = Order(Data(dataset, repeats=4, batch_size=32), seed=0).batch(3).indices
    for rank in range(ranks):
        (span,) = BatchPartition(rank, ranks).spans(32)
        theirs = list(RepeatAugSampler(dataset, ranks, rank, num_repeats=4))[: 32 // ranks]
        assert sorted(Counter(batch[span]).values()) == sorted(Counter(theirs).values())


def test_every_tensor_of_a_batch_is_handed_from_the_copy_stream_to_the_compute_stream(monkeypatch):
    """Or CUDA's allocator could reuse its memory for the next copy while the step still reads it."""

    @dataclass
    class Boxes:
        corners: tuple

    pair = namedtuple("Pair", "left right")
    tensors = [torch.tensor([number]) for number in range(7)]
    batch = ((tensors[0], tensors[1]), (("name", (tensors[2],)), [pair(tensors[3], {"a": (tensors[4],)})]))
    batch += (Boxes(((tensors[5],), (tensors[6],))),)
    loader = loaders_for(Data(toys.points()), 0, torch.device("cpu"), Group())["train"]
    compute, recorded = mock.Mock(), []
    monkeypatch.setattr(loader, "_copy_stream", "copy stream")
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: compute)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: recorded.append((int(tensor), stream)))
    loader._upload(batch)
    assert recorded == [(number, compute) for number in range(7)]
    compute.wait_stream.assert_called_once_with("copy stream")
