import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from tests import toys
from tests.support import SHARED, assert_same, assert_same_run, make_photos, needs_shared, train, write_image
from trainkit import Interrupted, UsageError
from trainkit.data.files.folder import Folder
from trainkit.data.image.pixels import decode_pixels
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Request


def load(root="photos", **options):
    return Folder(root=root, **{"image_size": 16} | options).load()


def names(split):
    return [split.name(index) for index in range(len(split))]


def everything_in(split):
    request = Request(np.arange(len(split)), np.arange(len(split), dtype=np.uint64))
    return split.finish(split.read(request), request)


def decoded(content):
    return decode_pixels(content, Preprocessing(3, (0,) * 3, (1,) * 3)).astype(int)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("L", (4, 4), 77), "BMP", (77, 77, 77)),
        (Image.new("I;16", (4, 4), 257 * 100), "PNG", (100, 100, 100)),
        (Image.new("I;16", (4, 4), 257 * 100), "TIFF", (100, 100, 100)),
        (Image.new("RGBA", (4, 4), (0, 0, 255, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("RGB", (4, 4), (0, 102, 204)).convert("P"), "PNG", (0, 102, 204)),
        (Image.new("RGB", (4, 4), (10, 200, 30)), "WEBP", (10, 200, 30)),
    ],
)
def test_less_usual_forms_decode(image, kind, expected):
    assert np.abs(decoded(saved(image, kind)) - expected).max() <= 3


def test_exif_orientation_is_applied():
    upright, exif = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3)), Image.Exif()
    exif[0x0112] = 6
    assert (decoded(saved(upright.rotate(90, expand=True), "PNG", exif=exif)) == np.array(upright)).all()


@needs_shared
def test_the_oddities_decode():
    found = {path.name: decoded(path.read_bytes()) for path in (SHARED / "oddities").glob("*/*.[jp][pn]g")}
    for number in range(2, 9):
        assert np.abs(found[f"Landscape_{number}.jpg"] - found["Landscape_1.jpg"]).mean() < 5
    assert (found["basn0g16.png"] == found["basi0g16.png"]).all() and 100 < found["basn0g16.png"].mean() < 180
    assert np.abs(found["baseline_cmyk.jpg"] - found["progressive_huffman_cmyk.jpg"]).mean() < 1


def test_evaluation_equals_torchvisions_preprocessing():
    make_photos("photos")
    data = load(resolution=None)
    steps = [transforms.Resize(18), transforms.CenterCrop(16), transforms.ToTensor()]
    reference = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    assert_same(
        everything_in(data.val)[0],
        torch.stack([reference(Image.open(f"photos/{name}")) for name in names(data.val)]),
        0.02,
    )


def test_split_folders_share_one_class_map(capsys):
    make_photos("photos/Training")
    make_photos("photos/VALID", classes=["red"], count=2, seed=1)
    Path("photos/Training/red/0.png").rename("photos/Training/red/0.JPG")
    for junk in "Thumbs.db", "._1.png", "__MACOSX/x.png", ".ipynb_checkpoints/x.png":
        write_image(Path("photos/Training/red", junk).with_suffix(".png"), np.zeros((2, 2)))
    Path("photos/Training/red/Thumbs.png").rename("photos/Training/red/Thumbs.db")
    data = load()
    assert (len(data.train), data.val.labels().tolist(), data.info.classes) == (30, [2, 2], ["blue", "green", "red"])
    assert "4 hidden or system" in capsys.readouterr().out
    make_photos("photos/VALID", classes=["gren"], count=1)
    with pytest.raises(UsageError, match=r"VALID/gren/0\.png is of the class 'gren'.*Did you mean 'green'"):
        load()


def test_folds_cover_every_image_once():
    make_photos("photos")
    held = [name for fold in range(3) for name in names(load(fold=fold, folds=3).val)]
    assert len(held) == len(set(held)) == 30


def test_unreadable_and_oversized_images_are_named(capsys):
    make_photos("photos")
    Path("photos/red/3.png").write_bytes(Path("photos/red/3.png").read_bytes()[:200])
    write_image("photos/blue/big.png", np.zeros((100, 100)))
    with pytest.raises(
        UsageError, match=r"(?s)big\.png: it has more than 5,000 pixels.*red/3\.png: it is damaged.*skip_unreadable"
    ):
        load(max_pixels=5000)
    assert sum(load(max_pixels=5000, skip_unreadable=True).identity()["sizes"].values()) == 29
    assert "Skipping 2" in capsys.readouterr().out


def test_a_run_with_every_augmentation_resumes_exactly_with_other_workers():
    common = [
        "data=folder",
        f"data.root={make_photos('photos')}",
        "data.image_size=16",
        "data.batch_size=8",
        "trainer.epochs=2",
    ]
    common += ["data.color_jitter=0.3", "data.erase=0.3", "data.balance=true", "data.repeats=2"]
    common += [
        "data.transforms=[{_target_:torchvision.transforms.v2.RandAugment}]",
        "+hooks.mishap={_target_:tests.toys.Mishap,step:2}",
    ]
    train(*common, "run.dir=unbroken")
    toys.arm()
    with pytest.raises(Interrupted):
        train(*common, "run.dir=broken")
    assert_same_run(train(*common, "run.dir=broken", "data.workers=2", "data.cache=false"), "unbroken")
