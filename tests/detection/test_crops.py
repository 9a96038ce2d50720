"""Boxes move with the pixels: the rectangles' colours are the reference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from tests.detection.making import COLOURS, export
from tests.support import assert_same
from trainkit.data.boxes.geometry import Placement
from trainkit.data.boxes.source import Boxes
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Request
from trainkit.foundations.seeds import spread


def batch_of(split, rows=slice(None), seed=1):
    request = Request(np.arange(48) % len(split), spread(seed, np.arange(48))).cut(rows)
    return split.finish(split.read(request), request)


def region(boxes, shape, margin):
    inside = np.zeros(shape, bool)
    for left, top, right, bottom in (boxes + margin * torch.tensor([-1, -1, 1, 1])).round().clamp_min(0).int().tolist():
        inside[top:bottom, left:right] = True
    return inside


@pytest.mark.parametrize(
    ("split", "options"),
    [
        ("val", {"image_size": (64, 96)}),
        ("train", {"mosaic": 0, "scale": (0.4, 2), "vertical_flip": True}),
        ("train", {"mosaic": 1, "train_size": (48, 64), "focus": 0}),
        ("train", {"transforms": [v2.RandomAffine(0, (0.3, 0.3)), v2.RandomHorizontalFlip()]}),
    ],
)
def test_boxes_cover_their_objects_and_nothing_else(split, options):
    data = Boxes(root=str(export("set", "roboflow coco")), **{"image_size": 64, "train_size": 48} | options).load()
    images, targets = batch_of(data.splits()[split])[:2]
    assert (targets["labels"] >= 0).sum() > 40
    for pixels, boxes, labels in zip(
        data.info.preprocessing.to_pixels(images), targets["boxes"], targets["labels"], strict=True
    ):
        for label, name in enumerate(data.info.classes):
            is_coloured = ((pixels.int() - torch.tensor(COLOURS[name]).view(3, 1, 1)).abs().amax(0) < 30).numpy()
            assert is_coloured[region(boxes[labels == label], is_coloured.shape, margin=-1.5)].all()
            assert not is_coloured[~region(boxes[labels == label], is_coloured.shape, margin=0.5)].any()


def test_a_sample_depends_on_its_seed_alone_and_not_on_the_cache():
    options = {"root": str(export("set", "cvat voc")), "image_size": 64, "mosaic": 0.5, "color_jitter": 0.3}
    cached, decoded = (Boxes(cache=cache, **options).load().train for cache in (True, False))
    assert cached.store.blocks and not decoded.store.blocks
    images, targets = batch_of(cached)
    few_images, few_targets = batch_of(decoded, slice(7, 12))
    assert_same(few_images, images[7:12])
    assert_same(few_targets["boxes"], targets["boxes"][7:12, : few_targets["boxes"].shape[1]])
    assert not torch.equal(batch_of(cached, seed=2)[0], images)


@given(st.integers(20, 400), st.integers(20, 400))
def test_the_placement_is_where_preprocessing_puts_the_image_and_can_be_undone(height, width):
    preprocessing = Preprocessing(1, (0.0,), (1.0,), (64, 96), (64, 96), resolution=96, crop_mode="border")
    fitted = preprocessing.fit(preprocessing.reduce(torch.full((1, height, width), 255, dtype=torch.uint8)))
    rows, columns = fitted[0].nonzero().T.tolist()
    placement, whole = Placement.of_input(preprocessing, height, width), np.array([[0.0, 0, width, height]])
    assert placement.moved(whole)[0] == pytest.approx([min(columns), min(rows), max(columns) + 1, max(rows) + 1])
    assert placement.inverse().moved(placement.moved(whole)) == pytest.approx(whole)
