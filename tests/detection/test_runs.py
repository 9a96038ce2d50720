"""From the labels to an exported detector."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageOps

import trainkit
from tests import toys
from tests.detection.making import COCO_IDS, TINY, export, scenes
from tests.detection.test_scores import STATISTICS, pycocotools_on
from tests.support import TRAINKIT, Process, assert_same, assert_same_run, cli, command, load, rows, summary, train
from trainkit import UsageError
from trainkit.data.boxes.formats import Reading, read_boxes
from trainkit.workflows.export import checked_difference


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return export(tmp_path_factory.mktemp("boxes"), "roboflow coco", scenes(train=24, val=7))


@pytest.fixture(scope="module")
def run(root, tmp_path_factory):
    settings = ["trainer.steps=100", "optimizer.lr=0.01", "task.max_boxes=12", "+hooks=ema"]
    return train(*TINY, f"data.root={root}", *settings, f"run.dir={tmp_path_factory.mktemp('run')}")


def predicted(run, *sources):
    assert cli("predict", run, *sources, "--output", "boxes.jsonl") == 0
    return [json.loads(line) for line in Path("boxes.jsonl").read_text().splitlines()]


def test_it_learns_and_pycocotools_gives_the_logged_scores_for_its_predictions(run, root):
    assert cli("predict", run, root / "valid", "--output", "results.json", "--weights", "final") == 0
    document = json.loads((root / "valid/_annotations.coco.json").read_text())
    reference = pycocotools_on(document, json.loads(Path("results.json").read_text()))
    logged = summary(run)["metrics"]
    assert logged["val/map50"] > 0.7
    for name in "map", "map50", "map75", "map_small", "mar":
        assert logged[f"val/{name}"] == pytest.approx(reference.stats[STATISTICS[name]], abs=1e-6)
    red = reference.params.catIds.index(COCO_IDS["red"])
    assert logged["val/map/red"] == pytest.approx(reference.eval["precision"][:, :, red, 0, -1].mean(), abs=1e-6)


def test_two_ranks_and_another_format_give_the_same_scores(run):
    export("voc", "cvat voc", scenes(train=24, val=7))
    options = ["--weights", "final", "--json", "--save", "rows.jsonl", "trainer.processes=2", "eval.batch_size=2"]
    scores = json.loads(command("eval", run, "data.root=voc", *options).stdout)
    logged = summary(run)["metrics"]
    for name in "map", "map50", "map/blue", "f1", "threshold", "loss":
        assert scores[f"val/{name}"] == pytest.approx(logged[f"val/{name}"], abs=1e-5 if name == "loss" else 1e-6)
    assert len(Path("rows.jsonl").read_text().splitlines()) == 7


def test_each_weights_file_has_the_threshold_of_its_own_model(run):
    ended = summary(run)
    for weights, scores, split in [
        ("final", ended["metrics"], "val"),
        ("final_ema", ended["metrics"], "val_ema"),
        ("best", ended["best"]["metrics"], "val"),
    ]:
        assert trainkit.load(run, weights=weights).output.threshold == scores[f"{split}/threshold"]


def test_the_report_has_the_curves_and_the_worst_images(root):
    run = train(*TINY, f"data.root={root}", "trainer.steps=1")
    page = (run / "report.html").read_text()
    assert all(text in page for text in ("Precision against recall", "F1 is best from confidence", "Worst images"))
    assert "Missed" in page and "valid/v01.png" in page


def test_every_format_holds_the_same_boxes(run, root):
    image = root / "valid/v01.png"
    (row,) = predicted(run, image)
    expected = np.array([[*box["xyxy"], box["confidence"]] for box in row["boxes"]])
    labels = [box["label"] for box in row["boxes"]]

    result = trainkit.load(run)(image)
    assert [vars(box) | {"xyxy": list(box.xyxy)} for box in result.boxes] == row["boxes"]
    assert 0 < len(result.confident) < len(result.boxes)
    assert trainkit.load(run)(image, threshold=0).confident == result.boxes

    cli("predict", run, image, "--output", "boxes.csv")
    table = list(csv.DictReader(Path("boxes.csv").read_text().splitlines()))
    assert [
        [float(one[key]) for key in ("xmin", "ymin", "xmax", "ymax", "confidence")] for one in table
    ] == expected.tolist()
    assert [one["label"] for one in table] == labels

    cli("predict", run, image, "--output", "yolo", "--overlays")
    lines, names = np.loadtxt("yolo/v01.txt"), Path("yolo/classes.txt").read_text().split()
    centres, sides = (lines[:, columns] * [row["width"], row["height"]] for columns in ([1, 2], [3, 4]))
    assert np.hstack([centres - sides / 2, centres + sides / 2, lines[:, 5:]]) == pytest.approx(expected, abs=1e-3)
    assert [names[int(number)] for number in lines[:, 0]] == labels
    drawn, plain = np.array(Image.open("yolo/overlays/v01.png")), np.array(Image.open(image))
    left, _, _, bottom = map(int, result.confident[0].xyxy)
    assert drawn.shape == plain.shape and (drawn != plain)[bottom - 3 : bottom, left : left + 2].any()


def test_boxes_are_in_the_pixels_of_the_upright_image(run, root):
    image = Image.open(root / "valid/v01.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    ImageOps.scale(image, 5, Image.Resampling.NEAREST).save("large.png")
    plain, turned, large = predicted(run, root / "valid/v01.png", "turned.png", "large.png")
    assert turned["boxes"] == plain["boxes"]
    distances = [np.abs(np.array(box["xyxy"]) / 5 - plain["boxes"][0]["xyxy"]).max() for box in large["boxes"][:3]]
    assert min(distances) < 2


def test_predictions_never_replace_labels(run, root):
    yolo = export("yolo", "roboflow yolo")
    for output in yolo / "valid/labels", root / "valid/_annotations.coco.json":
        with pytest.raises(UsageError, match=r"would be lost|may be the model's data"):
            cli("predict", run, yolo / "valid/images", "--output", output)
    for output in "again", "again", "again.json", "again.json":
        assert cli("predict", run, yolo / "valid/images", "--output", output) == 0
    shutil.copy(yolo / "valid/labels/v01.txt", "again")  # as if corrected
    with pytest.raises(UsageError, match=r"v01\.txt would be lost"):
        cli("predict", run, yolo / "valid/images", "--output", "again")


def test_the_onnx_file_gives_the_boxes_of_predict(run, root):
    assert cli("export", run, "--with-preprocessing", "--output", "model.onnx") == 0
    model, session = trainkit.load(run), onnxruntime.InferenceSession("model.onnx")
    assert float(session.get_modelmeta().custom_metadata_map["threshold"]) == model.output.threshold
    for path in sorted((root / "valid").glob("*.png"))[1:]:
        outputs = session.run(["boxes", "scores", "labels"], {"pixels": np.array(Image.open(path))[None]})
        assert (np.diff(outputs[1][0]) <= 0).all()
        boxes, scores, labels = (output[0][outputs[1][0] > 0] for output in outputs)
        for place, box in enumerate(model(path).boxes[:3]):
            assert (box.label, box.confidence) == (model.classes[labels[place]], pytest.approx(scores[place], abs=5e-3))
            assert box.xyxy == pytest.approx(boxes[place], abs=0.2)


def test_eval_saves_the_boxes_as_arrays_and_refuses_to_flip(run, root):
    assert cli("eval", run, "--save", "boxes.npz") == 0
    (row,) = predicted(run, root / "valid/v01.png")
    saved = np.load("boxes.npz")
    corners = saved["prediction/corners"][1] if "prediction/corners" in saved else saved["prediction/corners/1"]
    assert corners == pytest.approx(np.array([box["xyxy"] for box in row["boxes"]]), abs=0.02)
    assert len(saved["target/labels/0"]) == 0
    with pytest.raises(UsageError, match=r"^--flip"):
        cli("eval", run, "--flip")


def test_what_predict_writes_among_the_data_does_not_disturb_training(run):
    voc = export("voc", "cvat voc")
    cli("predict", run, voc / "JPEGImages", "--output", voc / "boxes.jsonl", "--overlays")
    cli("predict", run, voc / "JPEGImages", "--output", voc / "yolo", "--overlays")
    found = read_boxes(str(voc), Reading(None, {}, {}, None, False))
    assert (len(found.images), found.annotations.findings) == (17, {})
    with pytest.raises(UsageError, match="or a folder for YOLO text"):
        cli("predict", run, voc / "JPEGImages", "--output", "boxes.parquet")


def test_excluded_images_leave_with_their_boxes(root):
    Path("faulty.csv").write_text("path\nvalid/v01.png\ntrain/t01.png")
    run = train(*TINY, f"data.root={root}", "data.exclude=faulty.csv", "trainer.steps=1", "task.max_boxes=3")
    (table,) = (one for one in json.loads((run / "evaluations/val.json").read_text())["sections"] if "columns" in one)
    assert sum(table["columns"]["boxes"]) == 2 * 5


def test_an_export_with_other_boxes_would_be_noticed(run):
    output = trainkit.load(run).output
    expected = {"boxes": torch.rand(2, 20, 4) * 60, "scores": torch.rand(2, 20), "labels": torch.randint(3, (2, 20))}
    assert_same(*output.comparable(expected, {name: tensor.flip(1) for name, tensor in expected.items()}))
    for name in expected:
        one, other = output.comparable(expected, expected | {name: expected[name] + 1})
        assert any((one[key] - other[key]).abs().max() >= 0.99 for key in one)


@pytest.mark.parametrize("doubtful", [0, 0.05])
@pytest.mark.parametrize(("name", "change"), [("boxes", 5), ("labels", 1), ("scores", -0.9)])
def test_every_confident_box_of_an_export_must_match(run, name, change, doubtful):
    output = trainkit.load(run).output
    scores = torch.cat([torch.tensor([[0.9, 0.8]]), torch.rand(1, 98) * doubtful], dim=1)
    right = {"boxes": torch.rand(1, 100, 4) * 60, "scores": scores, "labels": torch.full((1, 100), 200)}
    wrong = right | {name: right[name].clone()}
    wrong[name][0, 0] += change
    for sides in (right, wrong), (wrong, right):
        one, other = output.comparable(*sides)
        with pytest.raises(trainkit.TrainingError, match="differs"):
            [checked_difference(one[key], other[key], is_exact=False) for key in one]


def test_eval_saves_a_csv_row_for_each_box(run):
    cli("eval", run, "--save", "boxes.csv")
    cli("eval", run, "--save", "boxes.jsonl")
    images = map(json.loads, Path("boxes.jsonl").read_text().splitlines())
    rows = csv.DictReader(Path("boxes.csv").read_text().splitlines())
    found = [(row["path"], float(row["xmin"])) for row in rows if row["label"]]
    assert found == [(image["path"], box["xyxy"][0]) for image in images for box in image["boxes"]] != []


def test_the_three_formats_give_the_same_run():
    layouts = "roboflow yolo", "original coco", "cvat voc"
    first, *others = (
        train(*TINY, f"data.root={export(f'set{number}', layout)}", "trainer.steps=3", f"run.dir=run{number}")
        for number, layout in enumerate(layouts)
    )
    for other in others:
        assert_same(load(other)["model"], load(first)["model"])
        assert rows(other) == rows(first)


def test_a_killed_run_on_two_ranks_continues_bit_for_bit(root):
    arguments = ["train", *TINY, f"data.root={root}", "trainer.steps=7", "trainer.processes=2", "data.mosaic=0.5"]
    arguments += ["trainer.micro_batch_size=2", "checkpoint.every=2steps", "eval.every=3steps"]
    arguments += ["+hooks.mishap={_target_:tests.toys.Mishap,kind:kill,step:5,rank:1}"]
    command(*arguments, "run.dir=whole")
    toys.arm()
    broken = Process(*TRAINKIT, *arguments, "run.dir=broken")
    assert broken.popen.wait(200) != 0
    broken.kill()
    assert not Path("broken/weights/final.pt").exists()
    command(*arguments, "run.dir=broken")
    assert_same_run("broken", "whole")
    assert json.loads(Path("whole/environment.json").read_text())["command"][1:] == [*arguments, "run.dir=whole"]
    assert Path("broken/evaluations/val.json").read_text() == Path("whole/evaluations/val.json").read_text()


def test_the_parts_must_go_together(root):
    with pytest.raises(UsageError, match="needs a detector"):
        train("data=boxes", f"data.root={root}", "data.image_size=32", "task=detection", "trainer.steps=1")
    with pytest.raises(UsageError, match="Choose data=boxes"):
        train("task=detection", "trainer.steps=1")
