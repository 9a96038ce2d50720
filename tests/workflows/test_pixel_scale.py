"""A trained model keeps its pixel scale, however an image reaches it."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import trainkit
from tests.support import cli, load, train
from trainkit import UsageError
from trainkit.data.inputs.images import Images
from trainkit.data.preprocessing import Preprocessing

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
SMALL = ["data=folder", "data.root=set", "data.image_size=8", "model=mlp", "trainer.steps=1", "~hooks.tensorboard"]


def write(name, values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(name)
    return name


def trained_on(first, second, *overrides):
    for number in range(4):
        write(f"set/a/{number}.tif", np.roll(first, number))
        write(f"set/b/{number}.tif", np.roll(second, number))
    return train(*SMALL, *overrides)


def pixels_of(source, pixel_range, channels=1, bands=None):
    scaled = Preprocessing(channels, (0,) * channels, (1,) * channels, pixel_range=pixel_range, bands=bands)
    (item,) = Images(scaled).read([source])
    return item.value.pixels.numpy()


def test_images_on_another_scale_are_refused_or_named(capsys):
    run = trained_on((300 + 1000 * RAMP).astype("u2"), (1500 + 1000 * RAMP).astype("u2"))
    images = {
        "far.tif": (16 * (300 + 1000 * RAMP)).astype("u2"),
        "bright.tif": (4000 * RAMP).astype("u2"),
        "dull.tif": (400 + 10 * RAMP).astype("u2"),
        "eight.tif": (255 * RAMP).astype("u1"),
        "marked.tif": np.where(RAMP < 0.6, 65535, 1000 * RAMP).astype("u2"),
        "usual.tif": (250 + 2300 * RAMP).astype("u2"),
    }
    capsys.readouterr()
    assert cli("predict", run, *map(write, images, images.values()), "--output", "out.csv") == 1
    said = capsys.readouterr()
    assert "far.tif: its values go from" in said.err and said.out.count("Warning") == 3
    for words in "clipped: bright.tif.", "is white: dull.tif.", "255 for 2500: eight.tif.":
        assert words in said.out
    table = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [row["path"] for row in table if not row["problem"]] == list(images)[1:]
    with pytest.raises(UsageError, match="far outside the 300 to 2500"):
        trainkit.load(run)(images["far.tif"])


def test_a_chosen_window_clips_without_a_word(capsys):
    scan = np.where(RAMP < 0.7, -1000 + 50 * RAMP, 200 * RAMP).astype("f4")
    model = trainkit.load(trained_on(scan, scan + 20, "data.pixel_range=[-160,240]"))
    capsys.readouterr()
    assert model(torch.from_numpy(scan)) == model("set/a/0.tif")
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("f4", 0.8, 1.2), ("f4", 0.5, 0.7), ("u2", 0, 4095), ("i4", -9, 900)]
)
def test_a_file_and_its_values_give_the_same_pixels(kind, low, high):
    values = (low + (high - low) * RAMP).astype(kind)
    for source in write("image.tif", values), values, torch.from_numpy(values), torch.from_numpy(values)[None].double():
        assert np.abs(pixels_of(source, (low, high))[0] - np.interp(values, (low, high), (0, 255))).max() < 0.501


@pytest.mark.parametrize("pixel_range", [None, "per_file", (0, 65535)])
def test_fractions_keep_their_meaning_for_a_model_of_photos(pixel_range):
    assert (pixels_of(torch.from_numpy(RAMP).float(), pixel_range)[0] == np.arange(256).reshape(16, 16)).all()


def test_normalised_values_are_refused_by_a_model_of_photos():
    with pytest.raises(UsageError, match="the predictor normalises them"):
        pixels_of(torch.from_numpy(4 * RAMP - 2), None)


def test_bands_are_chosen_from_an_array_as_from_a_file():
    values = np.random.default_rng(0).integers(0, 256, (5, 6, 4), np.uint8)
    for given in values, values[..., [3, 1]]:
        assert (pixels_of(given, None, 2, (4, 2)) == values[..., [3, 1]].transpose(2, 0, 1)).all()


def test_a_run_continues_with_the_range_that_it_measured():
    run = trained_on((300 + 100 * RAMP).astype("f4"), (400 + 100 * RAMP).astype("f4"), "data.val_fraction=0")
    write("set/b/0.tif", (400 + 200 * RAMP).astype("f4"))
    cli("resume", run, "trainer.steps=2", "--accept", "data")
    assert load(run)["data"]["preprocessing"]["pixel_range"] == (300, 500)
