import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.transforms import Affine2D
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from tests.detection import making
from tests.detection.making import LAYOUTS, TINY, Scene, export, scenes, voc_text, write
from tests.support import cli, write_image
from trainkit import UsageError
from trainkit.data.boxes.labels import Kind
from trainkit.data.boxes.source import Boxes
from trainkit.data.split import Request


def load(root, **options):
    return Boxes(root=str(root), image_size=64, **options).load()


def truths(data):
    """By the image's stem, with its split."""
    found = {}
    for name, split in data.splits().items():
        whole, indices = split.unaugmented(), np.arange(len(split))
        request = Request(indices, indices.astype(np.uint64))
        for index, truth in enumerate(whole.finish(whole.read(request), request)[2]):
            found[Path(split.name(index)).stem] = name, truth
    return found


def boxes_in(data):
    def named(truth):
        rows = zip(truth.labels, truth.corners.round(2).tolist(), strict=True)
        return sorted((data.info.classes[label], *corners) for label, corners in rows)

    return {stem: named(truth) for stem, (_, truth) in truths(data).items()}


def said(capsys):
    captured = capsys.readouterr()
    return " ".join((captured.out + captured.err).split())


def one_image(labels, name="a.txt", size=(100, 80)):
    write_image("one/a.png", np.zeros((size[1], size[0], 3)))
    write(f"one/{name}", labels)
    return "one"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_boxes_that_were_drawn(layout, capsys):
    data = load(export("set", layout))
    assert data.info.classes == ["blue", "green", "red"]
    assert boxes_in(data) == {scene.name: sorted(scene.boxes) for scene in scenes()}
    if "label studio" not in layout:
        assert {stem: split for stem, (split, _) in truths(data).items()} == {one.name: one.split for one in scenes()}
    assert len(data.val) > 0
    assert "Warning" not in said(capsys)


@pytest.mark.parametrize("layout", ["roboflow yolo", "splits inside yolo", "cvat coco", "original coco"])
def test_splits_may_use_the_same_file_names(layout):
    made = scenes()
    for scene in made:
        scene.name = scene.name[1:]
    data = load(export("set", layout, made))
    for name, split in data.splits().items():
        own = [box[0] for scene in made if scene.split == name for box in scene.boxes]
        assert split.class_counts(3) == [own.count(colour) for colour in data.info.classes]


def test_the_root_may_be_the_file_that_describes_the_set():
    assert len(load(export("yolo", "roboflow yolo") / "data.yaml").val) == 5
    assert set(load(export("coco", "original coco") / "annotations/instances_val2017.json").splits()) == {"val"}


def test_an_export_inside_its_archives_folder_keeps_its_names_and_splits():
    export("unpacked/set", "roboflow yolo")
    data = load("unpacked")
    assert (data.info.classes, len(data.val)) == (["blue", "green", "red"], 5)


def test_a_folder_without_labels_is_background_only_if_it_is_called_so():
    for folder in "Backgrounds", "to_label":
        write_image(f"one/{folder}/{folder}.png", np.ones((40, 40, 3)))
    assert boxes_in(load(one_image("0 .5 .5 .2 .2"), val_fraction=0)).keys() == {"a", "Backgrounds"}


def test_yolo_numbers_without_names():
    root = export("set", "label studio yolo")
    (root / "classes.txt").unlink()
    assert load(root).info.classes == ["0", "2", "3"]
    assert load(root, classes=["a", "b", "c", "d"]).info.class_numbers == {"yolo": {"a": 0, "c": 2, "d": 3}}
    with pytest.raises(UsageError, match=r"labels/t\d\d.txt:\d: the class 3 has no name; those run from 0 to 2"):
        load(root, classes=["a", "b", "c"])


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff0 0.3 0.5 0.2 0.25\r\n\r\n",
        "0\t0,3\t0,5\t0,2\t0,25",
        "0,0.3,0.5,0.2,0.25",
        "0, 0.3, 0.5, 0.2, 0.25",
        "# class x y w h\n0.0 3e-1 .5 0.2 0.25 # a cat",
        "0 0.2 0.5 0.3 0.375 0.4 0.5 0.3 0.625",
    ],
)
def test_yolo_lines_as_people_save_them_and_polygons(line):
    assert boxes_in(load(one_image(line), val_fraction=0)) == {"a": [("0", 20, 30, 40, 50)]}


@pytest.mark.parametrize("stated", ["kpt_shape: [2, 3]", ""])
def test_keypoints_are_not_taken_for_a_polygon(stated):
    write("one/data.yaml", f"names: [no]\n{stated}")
    data = load(one_image("0 0.3 0.5 0.2 0.25 0.1 0.1 2 0.9 0.9 2"), val_fraction=0)
    assert boxes_in(data) == {"a": [("no", 20, 30, 40, 50)]}


def test_coco_polygons_masks_and_crowds():
    pixels = np.zeros((80, 100), np.uint8, order="F")
    pixels[5:9, 60:90] = 1
    runs = coco_mask.encode(pixels)
    annotations = [
        {"segmentation": [[20, 40, 30, 30, 25, 35], [40, 40, 30, 50, 35, 45]], "bbox": [], "area": 123},
        {"segmentation": {"size": [80, 100], "counts": runs["counts"].decode()}, "iscrowd": 1},
    ]
    document = {
        "images": [{"id": "x", "file_name": "a.png"}],
        "categories": [{"id": 5, "name": " a  b "}],
        "annotations": [one | {"image_id": "x", "category_id": "5"} for one in annotations],
    }
    data = load(one_image(json.dumps(document), "a.json"), val_fraction=0)
    assert boxes_in(data) == {"a": [("a b", 20, 30, 40, 50), ("a b", 60, 5, 90, 9)]}
    truth = truths(data)["a"][1]
    assert sorted(zip(truth.kinds, truth.areas, strict=True)) == [(Kind.OBJECT, 123), (Kind.CROWD, 120)]
    assert data.info.class_counts == [1]


def test_voc_parts_polygons_and_difficult_objects():
    text = """
        <annotation><object><name>person</name><difficult>1</difficult>
        <part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>
        <bndbox><xmax>40,5</xmax><xmin> 20 </xmin><ymin>30</ymin><ymax>50</ymax></bndbox></object>
        <object><name>R&amp;D</name><polygon><x1>1</x1><y1>9</y1><x2>7</x2><y2>2</y2><x3>4</x3><y3>4</y3></polygon>
        </object><filename>C:\\photos\\a.jpg</filename></annotation>"""
    data = load(one_image(text, "named otherwise.xml"), val_fraction=0)
    assert boxes_in(data) == {"a": [("R&D", 1, 2, 7, 9), ("person", 20, 30, 40.5, 50)]}
    assert truths(data)["a"][1].kinds.tolist() == [Kind.DIFFICULT, Kind.OBJECT]


def photo(orientation):
    """Its stored pixels, of 90×60, and the upright ones. Each has one white box."""
    stored = np.zeros((60, 90, 3), np.uint8)
    stored[10:25, 20:70] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path("one").mkdir()
    Image.fromarray(stored).save("one/a.png", exif=exif)
    images = Image.fromarray(stored), ImageOps.exif_transpose(Image.open("one/a.png"))
    return [Scene("a", "", np.array(image), [("red", *image.getbbox())]) for image in images]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_land_on_their_object_under_any_exif_orientation(orientation):
    def read(**options):
        return boxes_in(load("one", val_fraction=0, **options))["a"]

    stored, upright = photo(orientation)
    write("one/a.xml", voc_text(upright))
    assert read() == read(orientation="by_size") == upright.boxes
    write("one/a.xml", voc_text(upright, (90, 60)))
    assert read(orientation="upright") == upright.boxes
    write("one/a.xml", voc_text(stored))
    assert read(orientation="stored") == upright.boxes
    if orientation > 4:
        assert read(orientation="by_size") == upright.boxes
        with pytest.raises(UsageError, match=r"a\.xml says 90×60, but a\.png is 60×90.*data\.orientation=upright"):
            read(skip_unreadable=True)
    write("one/a.txt", making.yolo_text(stored))
    assert read(format="yolo", classes=["red"], orientation="stored") == upright.boxes


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("shape", ["rectangle", "polygon"])
def test_label_studio_states_the_stored_size_and_scales_only_polygons_by_it(orientation, shape):
    _, upright = photo(orientation)
    document = making.coco_document([upright]) | {"info": {"contributor": "Label Studio"}}
    document["images"][0] |= {"width": 90, "height": 60}
    if shape == "polygon":
        left, top, right, bottom = np.array(upright.boxes[0][1:]) * ([90 / upright.width, 60 / upright.height] * 2)
        outline = [left, top, right, top, right, bottom]
        document["annotations"][0] |= {"segmentation": [outline], "bbox": [left, top, right - left, bottom - top]}
    write("one/result.json", json.dumps(document))
    assert boxes_in(load("one", val_fraction=0)) == {"a": upright.boxes}


@pytest.mark.parametrize("degrees", [0, 30, 90, 200.5])
@pytest.mark.parametrize("kind", ["coco", "voc"])
def test_cvats_rotation_gives_the_box_around_the_rotated_one(kind, degrees):
    scene = Scene("a", "", np.zeros((80, 100)), [("red", 20, 30, 70, 40)])
    if kind == "coco":
        document = making.coco_document([scene])
        document["annotations"][0] |= {"segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
        one_image(json.dumps(document), "a.json")
    else:
        attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
        one_image(voc_text(scene).replace("</object>", f"{attribute}</object>"), "a.xml")
    points = Affine2D().rotate_deg_around(45, 35, degrees).transform([(20, 30), (70, 30), (70, 40), (20, 40)])
    assert boxes_in(load("one"))["a"][0][1:] == pytest.approx([*points.min(0), *points.max(0)], abs=0.01)
    assert boxes_in(load("one", verbatim_labels=True)) == {"a": scene.boxes}


@pytest.mark.parametrize("layout", ["label studio yolo", "label studio voc"])
def test_a_set_in_which_most_images_have_no_label_file_is_refused(layout):
    root = export("set", layout)
    for path in [*root.glob("*/t*.txt"), *root.glob("*/t*.xml")]:
        path.unlink()
    write_image(root / "background/empty.png", np.zeros((40, 40, 3)))
    with pytest.raises(UsageError, match=r"13 of the 18 images .* no label file.*data\.unlabelled=skip"):
        load(root)
    assert boxes_in(load(root, unlabelled="skip")).keys() == {"empty", "v01", "v02", "v03", "v04"}
    assert len(boxes_in(load(root, unlabelled="background"))) == 18


def test_a_stated_size_that_disagrees_is_named(capsys):
    scene = Scene("a", "", None, [("red", 20, 10, 70, 30)])
    assert boxes_in(load(one_image(voc_text(scene, (200, 160)), "a.xml"))) == {"a": [("red", 10, 5, 35, 15)]}
    assert "a.xml says 200×160, but a.png is 100×80" in said(capsys)
    assert boxes_in(load(one_image(voc_text(scene, (0, 0)), "a.xml"))) == {"a": scene.boxes}
    with pytest.raises(UsageError, match=r"a\.xml says 80×100, but a\.png is 100×80, which is another shape"):
        load(one_image(voc_text(scene, (80, 100)), "a.xml"))


def test_what_is_left_out_is_counted_and_named(capsys):
    root = export("set", "roboflow yolo")
    write(root / "train/labels/t01.txt", "0 .5 .5 .2 .2\n\n0 .5 .5 0 .2\n2 1.3 .5 .2 .2\n0 .5 .5 -.1 .2\n3 .9 .5 .4 .2")
    write(root / "train/labels/lost.txt", "0 .5 .5 .2 .2")
    write_image(root / "test/images/new.png", np.zeros((40, 40, 3)))
    assert [box[0] for box in boxes_in(load(root))["t01"]] == ["green", "red"]
    told = said(capsys)
    assert "without area (left out): 2 train/labels/t01.txt:3: red" in told and "t01.txt:5: red" in told
    assert "outside their image (left out): 1 train/labels/t01.txt:4: blue" in told
    assert "(clipped for training): 1 train/labels/t01.txt:6: green" in told
    assert "without an image (left out): 1 train/labels/lost.txt" in told
    assert "do not cover (left out): 1 test/images/new.png" in told
    assert "left out: unused" in told


@pytest.mark.parametrize(
    ("layout", "name", "text", "message"),
    [
        ("roboflow yolo", "train/labels/t01.txt", "\n0 40 30 20 20", r"t01.txt:2: 40 looks like pixels"),
        ("roboflow yolo", "train/labels/t01.txt", "0 .5 .5 .2 .2 .9", r"t01.txt:1: it has a sixth number"),
        ("roboflow yolo", "train/labels/t01.txt", "red .5 .5 .2 .2", r"t01.txt:1: 'red' is not a number"),
        ("roboflow yolo", "train/labels/t01.txt", "0 nan .5 .2 .2", r"t01.txt:1: 'nan' is not a number"),
        ("roboflow yolo", "train/labels/t01.txt", "0 .5 .5", r"t01.txt:1: it has 3 number"),
        ("roboflow voc", "train/t01.xml", "<annotation>\n<object>", r"t01.xml: no element found: line 2"),
        (
            "roboflow voc",
            "train/t01.xml",
            "<annotation>\n<object><name>a</name></object></annotation>",
            "xml:2: the obj",
        ),
    ],
)
def test_an_image_with_unreadable_labels_is_never_taken_for_background(layout, name, text, message):
    write(export("set", layout) / name, text)
    with pytest.raises(UsageError, match=message):
        load("set")
    assert boxes_in(load("set", skip_unreadable=True)).keys() == {scene.name for scene in scenes()} - {"t01"}


def test_mistakes_in_a_coco_file_are_named(capsys):
    path = export("set", "label studio coco") / "result.json"
    document = json.loads(path.read_text())
    document["annotations"][0]["image_id"] = 999
    Path("set/images/t05.png").unlink()
    write(path, json.dumps(document))
    load("set")
    told = said(capsys)
    assert (
        "without an image (left out): 2" in told and "t05.png" in told and "annotation 1 is for the image 999" in told
    )
    document["annotations"][1]["category_id"] = 4
    write(path, json.dumps(document))
    with pytest.raises(UsageError, match=r"result\.json: annotation 2: its category 4 is not among"):
        load("set")
    write(path, json.dumps(document)[:-40])
    with pytest.raises(UsageError, match=r"result\.json is not valid JSON"):
        load("set")


def test_a_folder_with_two_formats_or_none():
    export("set", "label studio yolo")
    export("set", "label studio voc")
    with pytest.raises(UsageError, match=r"data\.format=voc or data\.format=yolo"):
        load("set")
    assert boxes_in(load("set", format="voc")) == boxes_in(load("set", format="yolo"))
    with pytest.raises(UsageError, match=r"data\.classes names YOLO's numbers"):
        load("set", format="voc", classes=making.YOLO_NAMES)
    with pytest.raises(UsageError, match=r"has 17 image\(s\), but no boxes"):
        load("set/images")
    shutil.rmtree("set/images")
    with pytest.raises(UsageError, match="export again with the images"):
        load("set")


def test_check_lists_the_findings_and_draws_the_boxes(capsys):
    root = export("set", "roboflow yolo")
    write(root / "train/labels/t01.txt", "0 40 30 20 20")
    write(root / "train/labels/t02.txt", "0 .5 .5 0 .2")
    with pytest.raises(UsageError, match="Training would stop"):
        cli("check", *TINY, "data.root=set", "trainer.steps=3", "--output", "batch.png")
    told = said(capsys)
    assert "boxes of class train val" in told
    assert "Unusable samples 1 train/labels/t01.txt:1: 40 looks like pixels" in told
    assert "Boxes without area (left out) 1 train/labels/t02.txt:1" in told
    assert (np.array(Image.open("batch.png")) == [38, 150, 255]).all(2).any()  # the first class's colour
