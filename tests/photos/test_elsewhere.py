"""Exports that take pixels, the documented recipe for those that do not, and embeddings."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import trainkit
from tests.photos.making import make_scenes, scene
from tests.support import cli, make_scans, train, write_image
from trainkit import UsageError
from trainkit.data.inputs import traced_preprocessing
from trainkit.data.preprocessing import Preprocessing

SMALL = ["model.channels=[4]", "model.pool_after=[1]", "model.hidden=4", "trainer.steps=3", "data.batch_size=8"]
FRAMINGS = [
    {"size": (24, 24), "resize": 27, "resolution": 30, "interpolation": "bicubic"},
    {"size": (24, 24), "resize": 21},
    {"size": (20, 28), "resize": None, "resolution": 40},
    {"size": (20, 28), "resize": (23, 31), "interpolation": "bicubic"},
    {"size": (20, 28), "resize": (23, 31), "crop_mode": "squash"},
    {"size": (25, 25), "resize": (25, 25), "crop_mode": "border", "resolution": 33},
    {"resolution": 32},
]


def by_the_docs(image, size=None, resize=None, resolution=None, interpolation="bilinear", crop_mode="center"):
    """Steps 3 to 5 of docs/reference/exports.md, with Pillow."""
    kernel = Image.Resampling[interpolation.upper()]

    def resized(image, size):
        return image.resize((size[0], image.height), kernel).resize(size, kernel)

    def with_shorter_side(image, side):
        return resized(image, [length * side // min(image.size) for length in image.size])

    if resolution and min(image.size) > resolution:
        image = with_shorter_side(image, resolution)
    if size is None:
        return np.asarray(image)
    if isinstance(resize, int):
        image = with_shorter_side(image, resize)
    elif resize is None or crop_mode == "squash":
        image = resized(image, (resize or size)[::-1])
    else:
        ratio = (max if crop_mode == "border" else min)(image.height / resize[0], image.width / resize[1])
        image = resized(image, [max(1, round(length / ratio)) for length in image.size])
    spare = image.width - size[1], image.height - size[0]
    start = [round(one / 2) if one >= 0 else -math.floor(-one / 2) for one in spare]
    canvas = Image.new("RGB", size[::-1], (102, 128, 153) if crop_mode == "border" else 0)
    canvas.paste(image, [-one for one in start])
    return np.asarray(canvas)


@pytest.mark.parametrize("framing", FRAMINGS, ids=str)
def test_the_traced_and_the_documented_preprocessing_give_predicts_pixels(framing):
    preprocessing = Preprocessing(3, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4), **framing)
    generator = np.random.default_rng(0)
    for height, width in [(1, 1), (24, 24), (30, 45), (40, 30), (301, 40), *generator.integers(8, 120, (30, 2))]:
        pixels = torch.from_numpy(generator.integers(0, 256, (height, width, 3), np.uint8))
        expected = preprocessing.fit(preprocessing.reduce(pixels.permute(2, 0, 1))).int()
        traced = preprocessing.to_pixels(traced_preprocessing.preprocessed(pixels[None], preprocessing))[0]
        documented = torch.tensor(by_the_docs(Image.fromarray(pixels.numpy()), **framing)).permute(2, 0, 1)
        for found in traced, documented:
            differences = (found - expected).abs()
            assert differences.max() <= 2 and differences.float().mean() < 0.1
        assert (traced != expected).float().mean() < 0.002


def new_photos():
    generator = np.random.default_rng(5)
    for name, size in {"large": (640, 481), "tall": (31, 200), "tiny": (9, 7), "square": (30, 30)}.items():
        write_image(f"new/{name}.png", Image.fromarray(scene(generator, (1, 0, 0)).astype(np.uint8)).resize(size))
    return sorted(Path("new").iterdir())


def test_a_probes_onnx_file_takes_pixels_and_gives_predicts_probabilities(backbone, capsys):
    data = [f"data.root={make_scenes('photos')}", "data.image_size=24"]
    run = train("experiment=probe", f"model.name={backbone}", *data, "trainer.steps=20")
    cli("export", run, "--with-preprocessing", "--output", "model.onnx")
    assert "on 12 real file(s)" in capsys.readouterr().out
    session = onnxruntime.InferenceSession("model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for path in new_photos():
        (probabilities,) = session.run(["probabilities"], {"pixels": np.asarray(Image.open(path))[None]})
        found = dict(zip(classes, probabilities[0], strict=True))
        assert found == pytest.approx(trainkit.load(run)(path).probabilities, abs=1e-3)


def test_a_segmenters_file_gives_predicts_mask_at_the_photos_size(capsys):
    model = ["model=custom", "model._target_=tests.toys.PixelNet", "data.pad_multiple=8", "data.resolution=20"]
    run = train("data=masks", f"data.root={make_scans('scans')}", "task=segmentation", *model, "trainer.steps=30")
    shutil.rmtree("scans")
    cli("export", run, "--trust", "--with-preprocessing", "--output", "model.onnx")
    assert "--check-on" in "".join(capsys.readouterr())
    session = onnxruntime.InferenceSession("model.onnx")
    for path in new_photos():
        (mask,) = session.run(["mask"], {"pixels": np.asarray(Image.open(path))[None]})
        assert (mask[0] == trainkit.load(run, trust=True)(path).classes).mean() > 0.995


def test_a_file_that_disagrees_with_predict_is_not_kept(monkeypatch):
    run = train(
        "data=folder", f"data.root={make_scenes('photos', 4)}", "data.image_size=16", "model=mlp", "trainer.steps=9"
    )
    new_photos()
    cli("export", run, "--with-preprocessing", "--check-on", "new", "--output", "model.pt2")
    pixels = torch.tensor(np.asarray(Image.open("new/large.png")))[None]
    found = torch.export.load("model.pt2").module()(pixels)[0]
    assert found.max() == pytest.approx(trainkit.load(run)("new/large.png").confidence, abs=1e-3)

    monkeypatch.setattr(traced_preprocessing, "_rounded", lambda images: 0.7 * images)
    with pytest.raises(trainkit.TrainingError, match="differs from the original"):
        cli("export", run, "--with-preprocessing", "--output", "wrong.pt2")
    assert not Path("wrong.pt2").exists()
    with pytest.raises(UsageError, match="is for --format onnx or pt2"):
        cli("export", run, "--with-preprocessing", "--output", "model.safetensors")


def test_embeddings_are_the_heads_input_with_their_paths():
    run = train("data=folder", f"data.root={make_scenes('photos', 4)}", "data.image_size=16", *SMALL)
    paths = new_photos()
    Path("new/broken.jpg").write_text("no image")
    assert cli("predict", run, "new", "--embeddings", "--output", "features.npz", "--batch-size", "3") == 1
    stored = np.load("features.npz")
    assert stored["paths"].tolist() == list(map(str, paths))
    model = trainkit.load(run)
    head = [layer for layer in model.model.modules() if isinstance(layer, torch.nn.Linear)][-1]
    confidences = (head(torch.from_numpy(stored["embeddings"])) / model.output.temperature).softmax(1).amax(1).tolist()
    assert confidences == pytest.approx([result.confidence for result in model(paths)], abs=1e-5)
    with pytest.raises(UsageError, match=r"ending in \.npz"):
        cli("predict", run, "new", "--embeddings", "--output", "features.csv")
    with pytest.raises(UsageError, match="--top-k has no meaning"):
        cli("predict", run, "new", "--embeddings", "--output", "features.npz", "--top-k", "2")
