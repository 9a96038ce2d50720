import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.support import make_photos, make_scans, write_image
from trainkit import UsageError
from trainkit.data.files.folder import Folder
from trainkit.data.files.masks import Masks
from trainkit.data.splits import Holdout, choose_by_content

SEEDS = st.integers(0, 2**32)
FRACTIONS = st.builds(Holdout, st.floats(0.1, 0.5), SEEDS)
FOLDS = st.builds(Holdout, st.just(0.2), SEEDS, st.integers(0, 2), st.integers(3, 5))


def choose(holdout, contents, labels, groups=()):
    memberships = np.stack([np.arange(len(labels)), labels], 1)
    return choose_by_content(holdout, np.asarray(contents), memberships, list(groups))


def names(split):
    return {split.name(index) for index in range(len(split))}


@settings(max_examples=100)
@given(FRACTIONS | FOLDS, SEEDS, st.booleans())
def test_adding_removing_moving_and_relabelling_leave_the_others_on_their_side(holdout, seed, grouped):
    generator = np.random.default_rng(seed)
    contents = generator.integers(0, 2**63, 600)
    groups = generator.integers(0, 200, 600).astype(str)
    sides = {}
    for _ in range(3):
        kept = generator.permutation(600)[: generator.integers(200, 600)]
        chosen = choose(holdout, contents[kept], generator.integers(0, 3, len(kept)), groups[kept] if grouped else ())
        for sample, side in zip(kept, chosen, strict=True):
            assert sides.setdefault(groups[sample] if grouped else sample, side) == side


@settings(max_examples=100)
@given(FRACTIONS | FOLDS, SEEDS, st.booleans())
def test_copies_stay_together(holdout, seed, grouped):
    generator = np.random.default_rng(seed)
    contents = generator.integers(0, 300, 100)
    groups = generator.integers(0, 80, 100).astype(str)
    chosen = choose(holdout, contents, generator.integers(0, 4, 100), groups if grouped else ())
    assert not set(contents[chosen]) & set(contents[~chosen])
    assert not grouped or not set(groups[chosen]) & set(groups[~chosen])


@settings(max_examples=200)
@given(st.floats(0.01, 0.95), SEEDS, st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_tiny_classes_train_and_tiny_sets_validate(fraction, seed, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    chosen = choose(Holdout(fraction, seed), np.arange(len(labels)), labels)
    assert set(labels[~chosen]) == set(labels)
    assert chosen.any() == (max(sizes) > 1)


@settings(max_examples=200)
@given(st.integers(2, 5), SEEDS, st.lists(st.integers(2, 4), min_size=3, max_size=5))
def test_folds_partition_tiny_sets_and_each_trains_every_class(folds, seed, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    parts = [choose(Holdout(0.2, seed, fold, folds), np.arange(len(labels)), labels) for fold in range(folds)]
    assert (sum(parts) == 1).all()
    assert all(part.any() and set(labels[~part]) == set(labels) for part in parts)


@given(SEEDS)
def test_every_one_of_several_labels_trains(seed):
    memberships = np.argwhere(np.random.default_rng(seed).random((12, 8)) < 0.2)
    for holdout in Holdout(0.6, seed), Holdout(0.2, seed, 0, 2):
        trains = ~choose_by_content(holdout, np.arange(12), memberships)
        assert set(memberships[trains[memberships[:, 0]], 1]) == set(memberships[:, 1])


def test_each_class_gives_its_share():
    labels = np.repeat([0, 1, 2], [5000, 1000, 200])
    chosen = choose(Holdout(0.2), np.arange(len(labels)), labels)
    for label in range(3):
        assert stats.binomtest(int(chosen[labels == label].sum()), int((labels == label).sum()), 0.2).pvalue > 0.001
    assert (chosen != choose(Holdout(0.2, 1), np.arange(len(labels)), labels)).any()


def test_a_group_keeps_its_side_when_its_number_becomes_a_float():
    whole, floats = (
        choose(Holdout(0.3), range(40), [0] * 40, (str(kind(n)) for n in range(40))) for kind in (int, float)
    )
    assert (whole == floats).all()


def test_too_few_to_split():
    with pytest.raises(UsageError, match=r"1 group\(s\) are too few"):
        choose(Holdout(0.2), [1, 1, 2], [0, 1, 0], "abb")
    with pytest.raises(UsageError, match=r"Lower data\.folds"):
        choose(Holdout(0.2, 0, 0, 5), [1, 2, 3], [0, 0, 0])


def test_photos_keep_their_side():
    make_photos("photos", count=20)
    before = names(Folder(root="photos", image_size=16).load().val)
    first, second, *_ = sorted(before)
    make_photos("photos", classes=["aqua"], seed=1)
    shutil.copy(f"photos/{first}", "photos/red/copy.png")
    Path("photos", second).rename("photos/green/moved.png")
    after = names(Folder(root="photos", image_size=16).load().val)
    assert {name for name in after if "aqua" not in name} == before - {second} | {"red/copy.png", "green/moved.png"}


def test_a_corrected_mask_keeps_its_side():
    make_scans("scans", count=20)
    before = names(Masks(root="scans").load().val)
    make_scans("scans", values=(255, 0), count=23)
    write_image("scans/images/22.png", np.zeros((8, 8, 3)))
    write_image("scans/masks/22.png", np.full((8, 8), 7))
    data = Masks(root="scans").load()
    assert names(data.val) - {"images/20.png", "images/21.png"} == before
    assert "images/22.png" in names(data.train)  # the only one of its class


def test_the_split_by_position_is_exactly_stratified_and_does_not_drift():
    make_photos("photos")
    data = Folder(root="photos", image_size=16, split_by="position").load()
    assert sorted(names(data.val)) == [
        "blue/5.png",
        "blue/7.png",
        "green/2.png",
        "green/9.png",
        "red/6.png",
        "red/9.png",
    ]


def test_the_split_by_content_does_not_drift():
    chosen = choose(Holdout(0.2), np.arange(30), np.zeros(30, int))
    assert np.flatnonzero(chosen).tolist() == [5, 11, 12, 19, 26]
    chosen = choose(Holdout(0.2), np.arange(30), np.zeros(30, int), map(str, range(30)))
    assert np.flatnonzero(chosen).tolist() == [4, 13, 18, 21]
