from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import v2

from tests.support import make_scans, write_image
from trainkit import UsageError
from trainkit.config.application import Application
from trainkit.data.files.folder import Folder
from trainkit.data.files.masks import Masks
from trainkit.data.split import Request
from trainkit.runs.upgrade import upgrade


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
        ((0, 2, 255), "a\nb\nc", {}, ["a", "c"], [[0], [2]]),
        ((0, 2, 255), "a\nb\nc", {"keep_void": True}, ["a", "c", "255"], [[0], [2], [255]]),
        ((0, 1, 255), "0 a\n1 b\n255 c", {}, ["a", "b", "c"], [[0], [1], [255]]),
        ((0, 1, 2, 255), None, {"ignore_index": 0}, ["1", "2"], [[1], [2]]),
        ((0, 128, 255), None, {}, ["0", "128", "255"], [[0], [128], [255]]),
        (((0, 0, 0), (0, 0, 255), (224, 224, 192)), None, {}, ["#000000", "#0000ff"], [[0], [255]]),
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


def test_a_void_value_counts_for_nothing_in_training_and_evaluation(capsys):
    make_scans("scans", (0, 1, 255))
    trained = load()
    assert "0, 1; ignored: 255" in capsys.readouterr().out
    for split in trained.val, load(saved_info=trained.info).val:
        for index, mask in enumerate(batch_of(split)[1]):
            original = np.array(Image.open("scans/" + split.name(index).replace("images", "masks")))
            assert ((mask.numpy() < 0) == (original == 255)).all()


@pytest.mark.parametrize(
    ("values", "names"),
    [((0, 15, 255), None), ((0, 1, 255), ["a", "b", "c"]), ((0, 1, 3), ["a", "b"]), ((0, 1, 2), ["a", "b", "Void"])],
)
def test_a_value_that_may_be_void_is_refused(values, names):
    make_scans("scans", values)
    with pytest.raises(UsageError, match=rf"data\.ignore_index={values[-1]}.*data\.keep_void=true"):
        load(classes=names)
    assert len(load(classes=names, keep_void=True).info.classes) == 3
    assert len(load(classes=names, ignore_index=values[-1]).info.classes) == 2


def test_names_are_not_matched_to_colours_by_guessing():
    make_scans("scans", ((0, 0, 255), (255, 0, 0)))
    Path("scans/classes.txt").write_text("car\nsky")
    with pytest.raises(UsageError, match=r"which of the colours #0000ff, #ff0000.*data\.values"):
        load()
    info = load(values={"#ff0000": "car", "#0000ff": "sky"}).info
    assert (info.classes, info.mask_values) == (["car", "sky"], [[0xFF0000], [0x0000FF]])


@pytest.mark.parametrize(
    ("values", "classes"), [((0, 1, 255), ["a", "b", "255"]), (((0, 0, 255), (255, 0, 0)), ["a", "b"])]
)
def test_a_released_config_keeps_its_classes(values, classes):
    make_scans("scans", values)
    stored = {"data": {"_target_": "masks", "classes": ["a", "b"], "values": None, "ignore_index": None}}
    options = upgrade("config", stored, Path("run"), format=2)["data"]
    del options["_target_"]
    assert load(**options).info.classes == classes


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


def write_pairs(image, mask):
    for number in range(4):
        split = "train" if number else "val"
        write_image(Path("scans", image.format(n=number, split=split)), np.full((16, 16, 3), number))
        write_image(Path("scans", mask.format(n=number, split=split)), np.tri(16, 16, number))


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("images/{n}_image.png", "masks/{n}_mask.png", {}),
        ("images/{split}/{n}.jpg", "annotations/{split}/{n}.png", {}),
        ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png", {}),
        ("{split}/Images/img_{n}.jpg", "{split}/Labels/label_{n}.png", {}),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png", {}),
        ("{split}/{n}.png", "{split}annot/{n}.png", {}),
        ("{split}_images/{n}.png", "{split}_masks/{n}.png", {}),
        ("patient{n}/slice.tif", "patient{n}/slice_mask.tif", {}),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png", {}),
        ("images/{n}.jpg", "annotations/trimaps/{n}.png", {"masks": "annotations/trimaps"}),
        ("{n}.jpg", "{n}.png", {"images": "*.jpg", "masks": "*.png"}),
        ("{n}.jpg", "truth/{n}.png", {"images": ".", "masks": "truth"}),
        ("{split}/{n}.jpg", "{split}/{n}-L.png", {"masks": "*-L"}),
        (
            "left/{split}/ulm/{n}_left.png",
            "fine/{split}/ulm/{n}_ids.png",
            {"images": "left/*_left", "masks": "fine/*_ids.png"},
        ),
    ],
)
def test_layouts(image, mask, options):
    write_pairs(image, mask)
    found = Masks(root="scans", **options).list_files()
    splits = ["val", "train", "train", "train"]
    expected = {
        (image.format(n=n, split=split), mask.format(n=n, split=split), split if "{split}" in image else None)
        for n, split in enumerate(splits)
    }
    assert set(zip(found.images, found.masks, found.splits, strict=True)) == expected


def test_a_layout_that_is_unknown_or_ambiguous_names_the_keys():
    write_pairs("images/{n}.png", "truth/{n}.png")
    with pytest.raises(UsageError, match=r"needs the folders images and masks.*data\.masks="):
        load()
    write_pairs("labels/{n}.png", "annotations/{n}.png")
    with pytest.raises(UsageError, match="could pair images with annotations, images with labels"):
        load()
    with pytest.raises(UsageError, match=r"data\.masks must be a folder inside data\.root"):
        load(masks="../elsewhere")
    assert load(masks="annotations").info.classes == ["0", "1"]


def test_smoothed_edges_are_not_classes():
    make_scans("scans")
    for path in Path("scans/masks").iterdir():
        mask = Image.open(path)
        mask.resize((mask.width + 7, mask.height), Image.BILINEAR).resize(mask.size, Image.BILINEAR).save(path)
    with pytest.raises(UsageError, match=r"only as thin lines.*data\.values"):
        load()
    assert load(values={"0-127": "ground", "128-255": "road"}).info.classes == ["ground", "road"]
    assert len(load(verbatim_labels=True).info.classes) > 10


def test_thin_classes_pass_and_numbered_objects_are_pointed_out(capsys):
    write_pairs("images/{n}.png", "masks/{n}.png")
    for values in np.eye(16) * 255, np.eye(16) + 2 * np.eye(16, k=3) + 3 * np.eye(16, k=6) + 4 * np.eye(16, k=9):
        for number in range(4):
            write_image(f"scans/masks/{number}.png", values)
        load()
        assert "Warning" not in capsys.readouterr().out
    for number in range(4):
        write_image(f"scans/masks/{number}.png", np.tile(np.arange(16) // 2 % (number + 2), (16, 1)))
    load()
    assert "may number objects" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "sky\nmain road\ncar\n",
        '# our classes\n"sky",\n"main road",\n\n\u200bcar\u00a0\n',
        "name\nsky\nmain road\ncar",
        "sky, main road, car",
        "__ignore__\nsky\nmain road\ncar",
        "0 sky\n2 car\n1 main road",
        "id,name\n0,sky\n1,main road\n2,car",
        "sky: 0\ncar: 2\nmain road: 1",
    ],
)
def test_class_lists_as_people_write_them(text):
    make_scans("scans", (0, 1, 2))
    Path("scans/classes.txt").write_text(text)
    assert load().info.classes == ["sky", "main road", "car"]


def test_a_name_without_pixels_is_pointed_out(capsys):
    make_scans("scans", (0, 1))
    Path("scans/classes.txt").write_text("Street scenes\nsky\nroad")
    load()
    assert "No mask has a value for road" in capsys.readouterr().out


@pytest.mark.parametrize("photo", ["jpg", "tif"])
def test_a_namesake_in_a_class_folder_may_be_a_mask(photo):
    def listed(**options):
        return sorted(Folder(root="set", **options).list_files().images)

    photos, masks = [f"a/1.{photo}", f"b/1.{photo}", "b/2.png"], ["a/1.png", "b/1.png"]
    for name in photos + masks:
        write_image(f"set/{name}", np.zeros((20, 30 if name in photos else 25)))
    assert listed() == sorted(photos + masks)
    write_image("set/b/1.png", np.zeros((20, 30)))
    with pytest.raises(UsageError, match=rf"b/1\.png has the name and size of b/1\.{photo}.*data\.mask_extension=png"):
        listed()
    assert listed(mask_extension="png") == photos
    assert listed(mask_extension=False) == sorted(photos + masks)
