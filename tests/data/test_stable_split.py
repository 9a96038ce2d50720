import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import make_photos, make_scans, write_image
from trainkit import UsageError
from trainkit.data.division import Division, Undivided
from trainkit.data.files.folder import Folder
from trainkit.data.files.masks import Masks
from trainkit.data.grouping import Grouping
from trainkit.data.holdout import Holdout
from trainkit.data.splits import NO_SPLIT, Membership

SEEDS = st.integers(0, 2**32)
WAYS = st.sampled_from(["stratified", "content"])
FRACTIONS = st.builds(Holdout, st.floats(0.1, 0.5), SEEDS, split_by=WAYS)
FOLDS = st.builds(Holdout, st.just(0.2), SEEDS, st.integers(0, 2), st.integers(3, 5), WAYS)


def choose(holdout, contents, labels, groups=()):
    """`labels` has a class for each sample, or a row of flags."""
    count, labels, groups = len(labels), np.asarray(labels), list(groups)
    classes = Membership.of(list("abcdefgh"), labels)
    groupings = [Grouping("group", groups)] if groups else []
    samples = Undivided(
        np.full(count, NO_SPLIT), np.ones(count, bool), np.asarray(contents), str, lambda: classes, groupings
    )
    return np.isin(np.arange(count), Division(**vars(holdout)).divide(samples)[0].get("val", ()))


def names(split):
    return {split.name(index) for index in range(len(split))}


@settings(max_examples=100)
@given(FRACTIONS | FOLDS, SEEDS, st.booleans())
def test_by_content_no_change_moves_another_sample(holdout, seed, grouped):
    holdout = replace(holdout, split_by="content")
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
@given(st.floats(0.01, 0.95), SEEDS, st.lists(st.integers(1, 4), min_size=1, max_size=5), WAYS)
def test_tiny_classes_train_and_tiny_sets_validate(fraction, seed, sizes, way):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    chosen = choose(Holdout(fraction, seed, split_by=way), np.arange(len(labels)), labels)
    assert set(labels[~chosen]) == set(labels)
    assert chosen.any() == (max(sizes) > 1)


@settings(max_examples=200)
@given(st.integers(2, 5), SEEDS, st.lists(st.integers(2, 4), min_size=3, max_size=5), WAYS)
def test_folds_partition_tiny_sets_and_each_trains_every_class(folds, seed, sizes, way):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    parts = [choose(Holdout(0.2, seed, fold, folds, way), np.arange(len(labels)), labels) for fold in range(folds)]
    assert (sum(parts) == 1).all()
    assert all(part.any() and set(labels[~part]) == set(labels) for part in parts)


@given(SEEDS, WAYS)
def test_every_one_of_several_labels_trains(seed, way):
    flags = np.random.default_rng(seed).random((12, 8)) < 0.2
    for holdout in Holdout(0.6, seed, split_by=way), Holdout(0.2, seed, 0, 2, way):
        assert (flags[~choose(holdout, np.arange(12), flags)].any(0) == flags.any(0)).all()


@settings(max_examples=100)
@given(st.floats(0.1, 0.5), SEEDS, st.lists(st.integers(2, 60), min_size=1, max_size=6))
def test_each_class_gives_its_share_to_the_nearest_sample(fraction, seed, sizes):
    labels = np.repeat(np.arange(len(sizes)), [30, *sizes[1:]])
    contents, totals = np.arange(len(labels)), np.bincount(labels)
    held = np.bincount(labels, choose(Holdout(fraction, seed), contents, labels))
    assert (abs(held - fraction * totals) <= 0.5 + 1e-9).all()
    for fold in range(3):
        assert (abs(np.bincount(labels, choose(Holdout(0.2, seed, fold, 3), contents, labels)) - totals / 3) <= 1).all()


@given(SEEDS)
def test_groups_and_rare_labels_come_near_their_share(seed):
    generator = np.random.default_rng(seed)
    flags = generator.random((600, 4)) < [0.02, 0.05, 0.3, 0.6]
    chosen = choose(Holdout(0.2, seed), np.arange(600), flags, generator.integers(0, 150, 600).astype(str))
    assert flags[chosen].any(0).all() and 0.15 < chosen.mean() < 0.3


@settings(max_examples=100)
@given(SEEDS, st.sampled_from([None, 5]))
def test_a_new_sample_moves_few_others(seed, folds):
    generator = np.random.default_rng(seed)
    contents, labels = generator.integers(0, 2**63, 200), generator.integers(0, 3, 200)
    holdout = Holdout(0.2, seed, folds and 1, folds)
    before, after = choose(holdout, contents[:-1], labels[:-1]), choose(holdout, contents, labels)[:-1]
    assert (before != after).sum() <= (2 if folds else 1)


def test_a_group_keeps_its_side_when_its_number_becomes_a_float():
    whole, floats = (
        choose(Holdout(0.3), range(40), [0] * 40, (str(kind(n)) for n in range(40))) for kind in (int, float)
    )
    assert (whole == floats).all()


def test_too_few_to_split():
    with pytest.raises(UsageError, match=r"1 group\(s\) by group are too few"):
        choose(Holdout(0.2), [1, 1, 2], [0, 1, 0], "abb")
    with pytest.raises(UsageError, match=r"Lower data\.folds"):
        choose(Holdout(0.2, 0, 0, 5), [1, 2, 3], [0, 0, 0])


def test_photos_keep_their_side():
    make_photos("photos", count=20)
    before = names(Folder(root="photos", image_size=16, split_by="content").load().val)
    first, second, *_ = sorted(before)
    make_photos("photos", classes=["aqua"], seed=1)
    shutil.copy(f"photos/{first}", "photos/red/copy.png")
    Path("photos", second).rename("photos/green/moved.png")
    after = names(Folder(root="photos", image_size=16, split_by="content").load().val)
    assert {name for name in after if "aqua" not in name} == before - {second} | {"red/copy.png", "green/moved.png"}


def test_a_corrected_mask_keeps_its_side():
    make_scans("scans", count=20)
    before = names(Masks(root="scans", split_by="content").load().val)
    make_scans("scans", values=(255, 0), count=23)
    write_image("scans/images/22.png", np.zeros((8, 8, 3)))
    write_image("scans/masks/22.png", np.full((8, 8), 7))
    data = Masks(root="scans", split_by="content", keep_void=True).load()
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
    chosen = choose(Holdout(0.2, split_by="content"), np.arange(30), np.zeros(30, int))
    assert np.flatnonzero(chosen).tolist() == [5, 11, 12, 19, 26]
    chosen = choose(Holdout(0.2, split_by="content"), np.arange(30), np.zeros(30, int), map(str, range(30)))
    assert np.flatnonzero(chosen).tolist() == [4, 13, 18, 21]
