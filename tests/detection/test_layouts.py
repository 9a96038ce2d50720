"""Which image, class and split a label belongs to, where names alone could mislead."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.detection.making import coco_document, export, scenes, write
from tests.support import write_image
from trainkit.data.boxes import predictions
from trainkit.data.boxes.formats import Reading, read_boxes
from trainkit.data.boxes.labels import Finding

BOX = "0 .5 .5 .2 .2"


def make(*paths):
    for path in paths:
        if path.endswith(".png"):
            write_image(f"set/{path}", np.zeros((8, 8, 3)))
        else:
            write(f"set/{path}", BOX)


def read():
    """Each image's split and classes, and the findings."""
    found = read_boxes("set", Reading(None, {}, {}, None, False))
    names = {image: [label.name for label in one.labels] for image, one in found.annotations.images.items()}
    return dict(zip(found.images, found.splits, strict=True)), names, found.annotations.findings


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name\ndate\ntotal", ["name", "date", "total"]),
        ("#\nclass\n*", ["#", "class", "*"]),
        ("1 euro\n2 euro\n0 euro", ["1 euro", "2 euro", "0 euro"]),
        ("10 euro\n20 euro\n50 euro", ["10 euro", "20 euro", "50 euro"]),
        ("\ufeff0: cat\r\n1: dog\r\n2: owl\r\n\r\n", ["cat", "dog", "owl"]),
        ("cat, dog, owl", ["cat", "dog", "owl"]),
    ],
)
def test_each_line_of_the_class_list_is_a_class(text, names):
    make("a.png")
    write("set/a.txt", "\n".join(f"{number} .5 .5 .2 .2" for number in range(3)))
    write("set/classes.txt", text)
    assert read()[1] == {"a.png": names}


def test_predictions_are_labels_once_they_are_corrected():
    make("images/a.png", "images/b.png", "labels/a.txt", "labels/new/overlays/b.png")
    write("set/classes.txt", "cat\ndog")
    write("set/labels/new/classes.txt", "cat\nunused")
    for folder in "new", "new/overlays":
        write(f"set/labels/{folder}/{predictions.MARK}", "")
    write("set/labels/new/b.txt", f"{BOX} 0.9")
    assert read()[1:] == ({"images/a.png": ["cat"], "images/b.png": []}, {})
    write("set/labels/new/b.txt", "1 .5 .5 .2 .2")
    assert read()[1:] == ({"images/a.png": ["cat"], "images/b.png": ["dog"]}, {})


@pytest.mark.parametrize("others", [["images/one/1.png", "labels/one/1.txt"], []])
def test_labels_without_their_image_do_not_go_to_a_namesake(others):
    make("labels/one/3.txt", "images/two/3.png", "images/two/1.png", "labels/two/1.txt", *others)
    _, names, findings = read()
    assert names["images/two/3.png"] == []
    assert findings == {Finding.NO_IMAGE: ["labels/one/3.txt"]}


@pytest.mark.parametrize("pattern", ["{0}/_annotations.coco.json", "annotations/instances_{0}.json"])
def test_coco_subsets_may_have_any_name_and_the_same_file_names(pattern):
    for subset in "day", "night":
        make(f"{subset}/t00.png", f"{subset}/t01.png")
        write(f"set/{pattern.format(subset)}", json.dumps(coco_document(scenes(2, 0))))
    Path("set/day/t01.png").unlink()
    splits, _, findings = read()
    assert splits.keys() == {"day/t00.png", "night/t00.png", "night/t01.png"}
    assert findings == {Finding.NO_IMAGE: [f"{pattern.format('day')}: image 7, t01.png"]}


@pytest.mark.parametrize(
    ("folder", "stated"),
    [
        ("", "path: images\ntrain: a\nval: b"),
        ("export/", "train: images/a\nval: images/b"),
        ("", "train: /content/training/images/a\nval: /home/valerie/images/b"),
    ],
)
def test_stated_splits_are_found(folder, stated):
    make(*(folder + path for path in ("images/a/1.png", "images/b/2.png", "labels/a/1.txt", "labels/b/2.txt")))
    write(f"set/{folder}data.yaml", f"names: [cat]\n{stated}")
    write("set/environment.yml", "a: [")
    assert read()[::2] == ({f"{folder}images/a/1.png": "train", f"{folder}images/b/2.png": "val"}, {})


def test_a_stated_place_that_is_not_there_is_named():
    make("images/a/1.png", "labels/a/1.txt")
    write("set/data.yaml", "names: [cat]\ntrain: images/a\nval: images/c\ntest: ../test/images")
    assert read()[2] == {Finding.NO_SUCH_PLACE: ["data.yaml: val: images/c"]}


def test_lists_count_inside_an_archives_folder():
    make("export/images/1.png", "export/images/2.png", "export/labels/1.txt", "export/labels/2.txt")
    write("set/export/train.txt", "images/1.png")
    write("set/export/val.txt", "images/2.png")
    assert list(read()[0].values()) == ["train", "val"]


def test_voc_with_masks_and_a_default_subset():
    root = export("set", "cvat voc")
    shutil.copytree(root / "JPEGImages", root / "SegmentationClass")
    assert read()[::2] == ({f"JPEGImages/{scene.name}.png": scene.split for scene in scenes()}, {})
    (root / "ImageSets/Main/train.txt").rename(root / "ImageSets/Main/default.txt")
    (root / "ImageSets/Main/trainval.txt").unlink()
    assert read()[::2] == ({f"JPEGImages/{one.name}.png": {"val": "val"}.get(one.split) for one in scenes()}, {})


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["beaker", "test_tube"], [None, None]),
        (["train/test_tube", "val/test_tube"], ["train", "val"]),
        (["cars_train", "cars_test"], ["train", "test"]),
    ],
)
def test_a_splits_name_among_other_words(folders, splits):
    make(*(f"{folder}/{number}.{ending}" for number, folder in enumerate(folders) for ending in ("png", "txt")))
    assert list(read()[0].values()) == splits


def test_a_folder_of_labels_without_any_image_is_named():
    make("obj_train_data/a.png", "obj_train_data/a.txt", "obj_valid_data/b.txt")
    assert read()[2] == {Finding.NO_IMAGE: ["obj_valid_data/b.txt"]}
