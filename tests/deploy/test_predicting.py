"""Calibration, thresholds, unknown inputs, tiles, videos and pre-labels."""

import json
import pickle
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from scipy.optimize import minimize_scalar
from sklearn.metrics import f1_score

import trainkit
from tests.deploy.making import IMAGES, predicted
from tests.detection.making import COLOURS, TINY
from tests.support import cli, command, load, summary, train, write_image
from tests.text.making import write_csv
from trainkit import UsageError
from trainkit.data.boxes.found import Found
from trainkit.data.boxes.joining import joined_across_windows
from trainkit.data.image.tiles import tiles_over
from trainkit.metrics.base import Record
from trainkit.metrics.tuning import Tuning


def tuned(logits, target, multi_label):
    metric = Tuning(multi_label)
    for part in zip(logits.split(700), target.split(700), strict=True):
        metric.update(Record(prediction=part[0], target=part[1]))
    return metric.compute()


@pytest.mark.parametrize("scale", [0.3, 1, 2.5])
def test_the_temperature_is_the_one_with_the_lowest_loss(scale):
    generator = torch.Generator().manual_seed(0)
    truth = 2 * torch.randn(3000, 6, generator=generator)
    target, logits = torch.multinomial(truth.softmax(1), 1, generator=generator)[:, 0], scale * truth
    best = minimize_scalar(lambda one: float(torch.nn.functional.cross_entropy(logits / one, target)), bounds=(0.1, 9))
    assert tuned(logits, target, False)["tuned/temperature"] == pytest.approx(best.x, rel=0.04)


def test_each_label_gets_the_threshold_with_the_best_f1():
    generator = torch.Generator().manual_seed(0)
    target = (torch.rand(2000, 2, generator=generator) < torch.tensor([0.05, 0.5])).float()
    logits = 2 * target + torch.randn(2000, 2, generator=generator) - torch.tensor([4.0, 0.0])
    found = tuned(logits, target, True)
    for label, chances in enumerate((logits / found["tuned/temperature"]).sigmoid().T):
        best = max(f1_score(target[:, label], chances > cut) for cut in chances.quantile(torch.linspace(0, 1, 60)))
        assert f1_score(target[:, label], chances >= found[f"tuned/threshold_{label}"]) > best - 0.02


def test_confidences_undo_label_smoothing_in_every_command(classifier, photos):
    assert load(classifier, "weights/best.pt")["output"]["temperature"] < 0.8
    assert cli("eval", classifier, "--save", "val.jsonl") == 0
    saved = [json.loads(line) for line in Path("val.jsonl").read_text().splitlines()]
    rows = predicted(classifier, *(photos / row["path"] for row in saved))
    assert [row["confidence"] for row in rows] == pytest.approx([row["confidence"] for row in saved], abs=1e-5)
    accuracy = summary(classifier)["result"]["metrics"]["val/accuracy"]
    assert np.mean([row["confidence"] for row in rows]) == pytest.approx(accuracy, abs=0.1)


def test_a_threshold_leaves_doubtful_labels_out(classifier, photos):
    rows = predicted(classifier, photos)
    middle = float(np.median([row["confidence"] for row in rows]))
    expected = [row["label"] if row["confidence"] > middle else None for row in rows]
    assert [row["label"] for row in predicted(classifier, photos, "--threshold", middle)] == expected
    with pytest.raises(UsageError, match="from 0 to 1"):
        predicted(classifier, photos, "--threshold", 50)


def test_several_labels_follow_their_tuned_thresholds_on_two_ranks(photos):
    files = sorted(photos.glob("*/*.png"))
    tags = [(path, f"{path.parent.name};{'plain' if n % 2 else 'odd'}") for n, path in enumerate(files)]
    splits = (["test", "train", "val"][n % 3] for n in range(len(tags)))
    write_csv("tags.csv", [(*row, split) for row, split in zip(tags, splits, strict=True)], ("path", "labels", "split"))
    data = [*IMAGES[1:], "data=manifest", f"data.root={photos}", "data.labels=tags.csv", "data.multi_label=true"]
    command("train", *data, "trainer.steps=12", "trainer.processes=2", "trainer.micro_batch_size=5", "run.dir=run")
    model = trainkit.load("run")
    thresholds = dict(zip(model.classes, load("run", "weights/best.pt")["output"]["thresholds"], strict=True))
    assert set(thresholds.values()) != {0.5}
    for result in model(files[::9]):
        assert result.labels == [name for name, value in result.probabilities.items() if value >= thresholds[name]]
    assert len(model(files[0], threshold=0).labels) == 5
    actual = [[name in cell.split(";") for name in model.classes] for _, cell in tags[::3]]
    given = [[name in result.labels for name in model.classes] for result in model(files[::3])]
    assert summary("run")["metrics"]["test/f1"] == pytest.approx(f1_score(actual, given, average="macro"))


def test_inputs_unlike_the_training_data_are_marked(classifier, photos):
    for seed in range(4):
        write_image(f"noise/{seed}.png", 255 * np.random.default_rng(seed).integers(0, 2, (16, 16, 3)))
    assert all(row["unknown"] for row in predicted(classifier, "noise", "--unknown"))
    assert np.mean([row["unknown"] for row in predicted(classifier, photos, "--unknown")]) < 0.05
    assert trainkit.load(classifier)("noise/0.png", unknown=True).unknown
    assert "unknown" not in predicted(classifier, "noise")[0]


@pytest.mark.parametrize("kind", ["classifier", "detector", "segmenter"])
def test_a_model_takes_bytes_and_its_result_can_be_drawn(kind, boxes, request):
    path, run = boxes / "valid/v01.png", request.getfixturevalue(kind)
    model = trainkit.load(run)
    result = model(path.read_bytes())
    assert {"path": str(path), **result.to_json()} == model.rows(path)[0]
    scale = 2 if kind == "classifier" else 1  # to make room for the caption
    assert result.plot().width == scale * Image.open(path).width and result.plot() != Image.open(path)
    assert type(pickle.loads(pickle.dumps(result))) is type(result)


def test_texts_too(text_classifier, chat_model):
    model = trainkit.load(text_classifier)
    assert model(b"a pear").to_json() == model("a pear").to_json() and model("a pear").plot().height > 20
    answer = trainkit.load(chat_model)("a pear", max_tokens=2)
    assert json.dumps(answer.to_json()) == json.dumps({"answer": answer})


def test_other_splits_are_scored_at_the_threshold_of_validation(detector, capsys):
    assert cli("eval", detector, "--split", "train", "--json") == 0
    assert json.loads(capsys.readouterr().out)["train/threshold"] == trainkit.load(detector).output.threshold


def test_a_threshold_leaves_only_those_boxes(detector, boxes):
    every, some = (predicted(detector, boxes / "valid", *flag) for flag in ([], ["--threshold", 0.2]))
    assert [row["boxes"] for row in some] == [[b for b in row["boxes"] if b["confidence"] >= 0.2] for row in every]
    assert 0 < sum(len(row["boxes"]) for row in some) < sum(len(row["boxes"]) for row in every)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_prelabels_are_the_confident_boxes_and_can_be_trained_on(kind, detector, boxes):
    assert cli("predict", detector, boxes / "train", "--prelabels", kind, "--output", "new") == 0
    count = sum(len(result.confident) for result in trainkit.load(detector)(sorted(boxes.glob("train/*.png"))))
    if kind == "coco":
        assert len(COCO("new/annotations.json").anns) == count
    else:
        lines = [line for path in Path("new/labels").iterdir() for line in path.read_text().splitlines()]
        assert [len(line.split()) for line in lines] == [5] * count
    assert load(train(*TINY, "data.root=new", "trainer.steps=1"))["data"]["classes"] == trainkit.load(detector).classes
    with pytest.raises(UsageError, match="corrections"):
        cli("predict", detector, boxes / "train", "--prelabels", kind, "--output", "new")


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 200))
def test_the_cores_of_the_tiles_cover_each_pixel_once(height, width, side):
    covered = np.zeros((height, width), int)
    for window, (left, top, right, bottom) in tiles_over(height, width, side):
        assert 0 <= window[0] <= left and right <= window[2] <= min(width, window[0] + side)
        covered[top:bottom, left:right] += 1
    assert (covered == 1).all()


@given(st.integers(0, 280), st.integers(0, 280), st.integers(4, 220), st.integers(4, 220))
def test_the_pieces_of_an_object_become_one_box(left, top, width, height):
    box = np.array([left, top, left + width, top + height], float)
    windows = np.array([tile.window for tile in tiles_over(500, 500, 100)], float)
    pieces = np.hstack([np.maximum(windows[:, :2], box[:2]), np.minimum(windows[:, 2:], box[2:])])
    is_seen = (pieces[:, 2:] > pieces[:, :2]).all(1)
    confidences = np.random.default_rng(left).random(is_seen.sum())
    found = joined_across_windows(Found(pieces[is_seen], confidences, np.zeros(is_seen.sum(), int)), windows[is_seen])
    assert found.corners.tolist() == [box.tolist()]


def test_tiles_find_what_is_too_small_in_the_whole_image(detector):
    pixels = np.random.default_rng(0).integers(90, 130, (700, 800, 3))
    truth = [(left, top, left + 22, top + 28) for left in (70, 391, 610) for top in (55, 470)]
    for left, top, right, bottom in truth:
        pixels[top:bottom, left:right] = COLOURS["red"]
    write_image("large.png", pixels)

    def hits(*flags):
        found = predicted(detector, "large.png", "--threshold", trainkit.load(detector).output.threshold, *flags)
        return [sum(np.abs(np.subtract(box["xyxy"], one)).max() < 8 for box in found[0]["boxes"]) for one in truth]

    assert sum(hits()) == 0 and hits("--tile-size", 90) == [1] * 6


def test_a_tiled_mask_is_made_of_the_masks_of_its_tiles(segmenter):
    pixels = np.random.default_rng(0).integers(0, 255, (32, 56, 3), np.uint8)
    model = trainkit.load(segmenter)
    expected = np.hstack([model(pixels[:, :32]).classes[:, :28], model(pixels[:, 24:]).classes[:, 4:]])
    widths = []
    model.model.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[-1]))
    assert np.array_equal(model(pixels, tile=32).classes, expected)
    assert widths == [32, 32]  # never the whole image


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 5, {"crf": "10"}, width=frames[0].width, height=frames[0].height)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


@pytest.mark.parametrize("name", ["clip.mp4", "clip.MKV", "clip.gif"])
def test_each_frame_gets_a_result(name, classifier, photos):
    colours = ["red", "blue", "green", "red"]
    frames = [Image.open(photos / colour / f"0-{n}.png").resize((64, 48)) for n, colour in enumerate(colours)]
    frames[0].save(name, save_all=True, append_images=frames[1:], duration=200) if "gif" in name else write_video(
        name, frames
    )
    rows = predicted(classifier, name, "--video", "drawn.mp4")
    assert [(row["frame"], row["seconds"], row["label"]) for row in rows] == [
        (n, n / 5, colour) for n, colour in enumerate(colours)
    ]
    with av.open("drawn.mp4") as drawn:
        assert [(frame.time, frame.width) for frame in drawn.decode(video=0)] == [(n / 5, 192) for n in range(4)]


def test_a_damaged_video_is_listed_and_a_playlist_is_not_followed(classifier, photos):
    write_video("real.mp4", [Image.new("RGB", (32, 32))])
    Path("list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    rows = predicted(classifier, "*.mp4", status=1)
    assert [(row["path"], "problem" in row) for row in rows] == [("list.mp4", True), ("real.mp4", False)]
    with pytest.raises(UsageError, match="one video"):
        cli("predict", classifier, photos / "red", "--video", "drawn.mp4")


def test_a_video_does_not_take_the_place_of_other_results(detector):
    with pytest.raises(UsageError, match="Say where the results go"):
        cli("predict", detector, "clip.mp4", "--prelabels", "coco", "--video", "drawn.mp4")
