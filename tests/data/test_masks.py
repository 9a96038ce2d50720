from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import v2

from tests.support import make_scans, write_image
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.data.files.masks import Masks
from trainkit.data.split import Request


def load(**options):
    return Masks(root="scans", **options).load()


def batch_of(split):
    request = Request(np.arange(len(split)), np.arange(len(split), dtype=np.uint64) * 7919)
    return split.finish(split.read(request), request)


@pytest.mark.parametrize(
    ("values", "names", "options", "classes", "members"),
    [
        ((0, 255), None, {}, ["0", "255"], [[0], [255]]),
        ((0, 255), "ground\nroad", {}, ["ground", "road"], [[0], [255]]),
        ((0, 2, 255), "a\nb\nc", {"ignore_index": 255}, ["a", "c"], [[0], [2]]),
        ((0, 2, 255), "a\nb\nc", {}, ["a", "c", "255"], [[0], [2], [255]]),
        ((1, 2, 3), "a\nb\nc", {}, ["a", "b", "c"], [[1], [2], [3]]),
        (
            (0, 100, 200, 7),
            None,
            {"values": {0: "ground", "100-255": "thing", 7: None}},
            ["ground", "thing"],
            [[0], [200, 100]],
        ),
        (((0, 0, 0), (255, 0, 0)), None, {}, ["#000000", "#ff0000"], [[0], [0xFF0000]]),
        (((0, 0, 0), (255, 255, 255)), None, {}, ["0", "255"], [[0], [255]]),
    ],
)
def test_values_become_classes(values, names, options, classes, members):
    make_scans("scans", values)
    if names:
        Path("scans/classes.txt").write_text(names)
    info = load(**options).info
    assert (info.classes, info.mask_values) == (classes, members)


def test_a_likely_void_value_is_kept_and_pointed_out(capsys):
    make_scans("scans", (0, 1, 255))
    assert len(load().info.classes) == 3
    assert "data.ignore_index=255" in capsys.readouterr().out


@pytest.mark.parametrize("renumbered", [False, True])
def test_palette_masks(renumbered):
    make_scans("scans", (0, 1))
    for number, path in enumerate(sorted(Path("scans/masks").iterdir())):
        swap = renumbered and number % 2
        mask = Image.fromarray(np.array(Image.open(path)) ^ int(swap))
        mask.putpalette([0, 128, 0, 128, 0, 0] if swap else [128, 0, 0, 0, 128, 0])
        mask.save(path)
    assert load().info.classes == (["#008000", "#800000"] if renumbered else ["0", "1"])


@pytest.mark.parametrize("transforms", [[], [v2.RandomRotation(30)]])
def test_image_and_mask_are_augmented_together(transforms):
    make_scans("scans")
    data = load(scale=(0.6, 1.5), vertical_flip=True, resolution=24, transforms=transforms)
    images, masks = batch_of(data.train)
    bright = data.info.preprocessing.to_pixels(images).float().mean(1) > 65
    assert (masks < 0).any() and (bright == (masks == 1))[masks >= 0].float().mean() > 0.95


def test_validation_masks_keep_their_own_size():
    make_scans("scans")
    split = load(resolution=12).val
    for index, (image, mask) in enumerate(zip(*batch_of(split), strict=True)):
        original = np.array(Image.open("scans/" + split.name(index).replace("images", "masks")))
        assert min(image.shape[1:]) == 12 and (mask.numpy() == original // 255).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("scans/val/masks/0.png").unlink(), r"no mask of the same name: 0\.png"),
        (lambda: write_image("scans/val/masks/0.png", np.zeros((3, 4))), r"masks/0\.png: it is 4×3"),
        (lambda: make_scans("scans/val", (0, 9), count=1), r"val/masks/0\.png has the value 9"),
    ],
)
def test_masks_that_do_not_fit_are_named(spoil, message):
    make_scans("scans/train")
    make_scans("scans/val", count=2)
    spoil()
    with pytest.raises(UsageError, match=message):
        load()


def test_colours_can_be_mapped_from_the_command_line():
    make_scans("scans", ((0, 0, 0), (255, 0, 0)))
    job = Application().job(["data=masks", "data.root=scans", "data.values={0x000000:background,0xff0000:car}"])
    info = load(values=job.config["data"]["values"]).info
    assert (info.classes, info.mask_values) == (["background", "car"], [[0], [0xFF0000]])
