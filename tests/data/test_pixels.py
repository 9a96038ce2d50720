import base64
import dataclasses
import importlib.util
import io
import itertools
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support import SHARED, make_photos, make_scans, needs_shared, train
from trainkit import UsageError
from trainkit.data.files.folder import Folder
from trainkit.data.files.masks import Masks
from trainkit.data.image.decoding import Unreadable
from trainkit.data.image.pixels import decode_pixels
from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing

# Stored 96 wide and 64 high, red on the left and blue on the right, to be shown a quarter turn clockwise.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAA"
    "AERAAAIAAQAAAAABxQABAAAAAAAAAG8AAgAAAAACNAABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZl"
    "AgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH/"
    "/wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNj"
    "b2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUA"
    "AAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAJttZGF0AAAAaygBrwng40ibUR///ei+//9uY9D/WtWB5k8//vGaK/w87j/2S02Ey4fJZOV/Ojuv"
    "Te0nzRSwog/J8Q6wmjufKTh5V2knc1aPLM2m9Z3kreVIqdWJ2HL1t7GsOSpPpq+sn/OxgSVkFu3pm5VPAAAABkV4aWYAAE1NACoAAAAIAAEBEgAD"
    "AAAAAQAGAAAAAAAA"
)
RAMP = np.linspace(0, 1, 1600).reshape(40, 40)


def preprocessing(channels=3, pixel_range=None, bands=None):
    return Preprocessing(channels, (0,) * channels, (1,) * channels, pixel_range=pixel_range, bands=bands)


def as_tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def as_deep_png(values):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, bands = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def write_set(first, second, **options):
    for name, values in ("a", first), ("b", second):
        Path("set", name).mkdir(parents=True, exist_ok=True)
        for number in range(3):
            Path("set", name, f"{number}.tif").write_bytes(as_tiff(np.roll(values, number, 0), **options))


def load(**options):
    return Folder(root="set", **{"image_size": 16, "resolution": None} | options).load()


def without(monkeypatch, module):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == module else find(name, *rest))


@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
def test_every_layout_of_tiff_gives_its_values(kind):
    low = -100 if kind[0] != "u" else 3_000_000_000 * (kind == "u4")
    layouts = [(1, "minisblack"), (2, "minisblack"), (3, "minisblack"), (3, "rgb"), (4, "rgb"), (7, "minisblack")]
    storage = itertools.product(layouts, "<>", [None, "lzw"], ["contig", "separate", "pages"], [None, (16, 16)])
    for (bands, photometric), order, compression, planes, tile in storage:
        if planes == "pages" and photometric == "rgb":
            continue
        levels = np.random.default_rng(0).integers(0, 220, (20, 18, bands))
        values = (levels + low).astype(kind)
        stored = values if planes == "contig" else values.transpose(2, 0, 1)
        options = {"byteorder": order, "compression": compression, "tile": tile, "photometric": photometric}
        options["planarconfig"] = None if planes == "pages" or bands == 1 else planes
        found = decode_pixels(as_tiff(stored.squeeze(), **options), preprocessing(bands, (low, low + 255), "all"))
        assert np.array_equal(found, levels), (bands, planes, options)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_deep_png_keeps_its_low_bytes(bands):
    levels = np.random.default_rng(0).integers(0, 256, (5, 6, bands))
    assert (decode_pixels(as_deep_png(levels * 3), preprocessing(bands, (0, 765), "all")) == levels).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_bands_are_turned_upright_as_pillow_turns_grey(orientation):
    grey = np.arange(30, dtype=np.uint8).reshape(5, 6)
    turned = {"extratags": [(274, "H", 1, orientation)], "photometric": "minisblack"}
    expected = np.array(Image.open(io.BytesIO(as_tiff(grey, **turned))))
    content = as_tiff(np.dstack([grey] * 5), planarconfig="contig", **turned)
    assert (decode_pixels(content, preprocessing(1, bands=(5,)))[..., 0] == expected).all()


def test_an_array_saved_with_its_bands_last_and_a_big_tiff():
    values = np.random.default_rng(0).integers(0, 256, (20, 18, 6), np.uint8)
    assert (decode_pixels(as_tiff(values), preprocessing(6, bands="all")) == values).all()
    for order in "<>":
        content = as_tiff(values, bigtiff=True, byteorder=order, photometric="minisblack", planarconfig="contig")
        assert (decode_pixels(content, preprocessing(2, bands=(6, 1))) == values[..., [5, 0]]).all()


@pytest.mark.parametrize(
    ("first", "second", "kind", "expected"),
    [
        (0.9 * RAMP, 1.1 * RAMP, "f4", (0, 1.1)),
        (RAMP - 22, RAMP - 20, "f4", (-22, -19)),
        (4095 * RAMP, 2000 * RAMP, "u2", (0, 4095)),
        (3000 * RAMP - 1000, 900 * RAMP, "i2", (-1000, 2000)),
        (1e6 * RAMP, 2e6 * RAMP, "i4", (0, 2e6)),
        (0.8 * RAMP, 0.5 * RAMP, "f4", (0, 1)),
        (200 * RAMP, 100 * RAMP, "f4", (0, 255)),
        (50000 * RAMP, 20000 * RAMP, "u2", (0, 65535)),
    ],
)
@pytest.mark.parametrize("cache", [True, False])
def test_one_scale_for_the_set(first, second, kind, expected, cache, capsys):
    write_set(first.astype(kind), second.astype(kind))
    for _ in "cold", "warm":
        data = load(cache=cache)
        stored = DataInfo.from_dict(data.info.to_dict()).preprocessing
        assert stored.pixel_range == pytest.approx(expected)
        for file, name in (0, "a/0.tif"), (3, "b/0.tif"):
            pixels = data.train.store.get(file)[0]
            assert np.abs(pixels[..., 0] - np.interp(tifffile.imread(f"set/{name}"), expected, (0, 255))).max() < 0.501
            assert (decode_pixels(Path("set", name).read_bytes(), stored) == pixels).all()
            assert (decode_pixels(Image.open(f"set/{name}").copy(), stored) == pixels).all()
        output = capsys.readouterr().out
        assert (
            f"{np.dtype(kind).name} image(s), {expected[0]:g} is black and {expected[1]:g} is white" in output
            and "Warning" not in output
        )


@pytest.mark.parametrize("marker", [np.nan, -np.inf, -9999, -3.4028235e38, 12345])
def test_missing_data_is_black_and_does_not_set_the_scale(marker):
    values = (500 + 100 * RAMP).astype("f4")
    write_set(values, np.where(RAMP < 0.5, marker, values).astype("f4"), extratags=[(42113, "s", 0, "12345")])
    data = load()
    assert data.info.preprocessing.pixel_range == (500, 600)
    assert not data.train.store.get(3)[0][:20].any()


@pytest.mark.parametrize(
    ("values", "markers", "expected"),
    [
        (RAMP.astype("f4"), [-999], (0, 1)),
        (RAMP.astype("f4"), [-999, -998, 1e6], (0, 1)),
        ((300 + 100 * RAMP).astype("u2"), [65535], (300, 400)),
        ((30000 + 100 * RAMP).astype("u2"), [0], (30000, 30100)),
    ],
)
def test_an_unlisted_marker_is_named_and_does_not_set_the_scale(values, markers, expected, capsys):
    marked = values.copy()
    marked[10:22] = np.resize(markers, (12, 40))
    write_set(marked, marked)
    Path("set/b/empty.tif").write_bytes(as_tiff(np.full_like(values, markers[0])))
    assert load().info.preprocessing.pixel_range == expected
    output = capsys.readouterr().out
    assert f"Pixels of {markers[0]}" in output and output.count("Warning") == 1
    load(pixel_range=expected)
    assert "Warning" not in capsys.readouterr().out


def test_a_background_that_costs_no_contrast_stays_on_the_scale():
    write_set(*(np.where(RAMP < 0.5, 0, level + 40 * RAMP).astype("u2") for level in (1000, 3000)))
    assert load().info.preprocessing.pixel_range == (0, 3040)


def test_hot_pixels_and_lost_contrast_are_pointed_out(capsys):
    values = (1000 * RAMP).astype("u2")
    hot = values.copy()
    hot[0, 0] = 65535
    write_set(values, hot)
    assert load().info.preprocessing.pixel_range[1] <= 1000
    assert "go from 0 to 65535, so some are clipped" in capsys.readouterr().out
    load(pixel_range=[0, 65535])
    assert "keeps only 4 of 255 levels" in capsys.readouterr().out


def test_a_trained_model_keeps_its_scale_on_other_data(capsys):
    write_set((4000 * RAMP).astype("u2"), (3000 * RAMP).astype("u2"))
    trained = load()
    known = trained.info
    assert load(saved_info=known).train.store.blocks[0].stamp == trained.train.store.blocks[0].stamp
    write_set((9000 * RAMP).astype("u2"), (3000 * RAMP).astype("u2"))
    assert load(saved_info=known).info.preprocessing.pixel_range == (0, 4000)
    assert "some are clipped" in capsys.readouterr().out


def test_a_scale_that_cannot_apply_is_refused():
    make_photos("set")
    with pytest.raises(UsageError, match="these have 8 bits"):
        load(pixel_range=[0, 100])
    stored = load().info.preprocessing
    assert decode_pixels(as_tiff(np.full((4, 4), 0.2, "f4")), stored).max() == 51
    with pytest.raises(Unreadable, match="trained on 8-bit images"):
        decode_pixels(as_tiff(np.full((4, 4), 1.1, "f4")), stored)


def test_per_file_guesses_a_scale_for_each_file():
    plain = Preprocessing(1, (0,), (1,), pixel_range="per_file", bands="first")
    found = [decode_pixels(as_tiff(np.full((2, 5, 5), value, "f4")), plain).max() for value in (0.9, 1.1, 2570)]
    assert found == [230, 1, 10]


def test_an_opened_image_keeps_the_bits_that_pillow_would_drop():
    Path("deep.png").write_bytes(as_deep_png(np.full((4, 4, 3), 100)))
    assert (decode_pixels(Image.open("deep.png"), preprocessing(3, (0, 255))) == 100).all()


@needs_shared
def test_the_oddities_look_as_pillow_shows_them():
    for path in (SHARED / "oddities").glob("*/*.[jp][pn]g"):
        shown = decode_pixels(path.read_bytes(), preprocessing(3, "per_file", "first"))
        assert (decode_pixels(path.read_bytes(), preprocessing()) == shown).all(), path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"photometric": "rgb", "extrasamples": [0]}, "it has 4 bands; use them with data.bands"),
        ({"photometric": "rgb"}, "it has 4 bands, of which the last is called alpha"),
        ({"photometric": "minisblack"}, "it has 4 pages"),
    ],
)
def test_further_bands_are_used_or_refused_by_name(options, message):
    values = np.random.default_rng(0).integers(0, 256, (20, 20, 4), np.uint8)
    stored = values.transpose(2, 0, 1) if "pages" in message else values
    write_set(stored, stored, **options)
    with pytest.raises(UsageError, match=rf"a/0\.tif: {message}"):
        load()
    assert (load(bands="all").train.store.get(0)[0] == values).all()
    assert (load(bands=[4, 2]).train.store.get(0)[0] == values[..., [3, 1]]).all()
    assert load(bands="first").info.input_shape == (3, 16, 16)
    with pytest.raises(UsageError, match="asks for band 5"):
        load(bands=[5])


def test_previews_are_not_pages_and_alpha_is_still_transparency():
    values = np.zeros((32, 32, 4), np.uint8)
    values[:16, :, 3] = 255
    with tifffile.TiffWriter("pyramid.tif") as file:
        file.write(values, photometric="rgb")
        file.write(values[::2, ::2], photometric="rgb")
        file.write(values[:5, :30], photometric="rgb", subfiletype=1)
    pixels = decode_pixels(Path("pyramid.tif").read_bytes(), preprocessing())
    assert (pixels[:16] == 0).all() and (pixels[16:] == 255).all()


def test_five_bands_train():
    values = np.random.default_rng(0).integers(0, 4000, (40, 40, 5), np.uint16)
    write_set(values, values // 2, photometric="minisblack", planarconfig="contig")
    options = ["data.bands=all", "data.image_size=16", "data.color_jitter=0.2", "trainer.steps=2"]
    assert (train("data=folder", "data.root=set", *options) / "report.html").exists()


def test_an_animation_is_named(capsys):
    make_photos("set")
    Image.new("L", (20, 20)).save("set/red/moving.gif", save_all=True, append_images=[Image.new("L", (20, 20), 99)])
    load()
    assert "first frame of 1 animation(s) is used: red/moving.gif" in capsys.readouterr().out


def test_masks_in_tiff():
    make_scans("scans", (0, 3))
    for path in list(Path("scans/masks").iterdir()):
        values = np.array(Image.open(path)).astype(np.int64)
        path.write_bytes(as_tiff(values))
    assert Masks(root="scans").load().info.classes == ["0", "3"]
    path.write_bytes(as_tiff(np.stack([values, values])))
    with pytest.raises(UsageError, match="several pages or bands"):
        Masks(root="scans").load()


def test_heic_is_read_upright_or_passed_over(monkeypatch):
    pytest.importorskip("pi_heif")
    pixels = decode_pixels(HEIC, preprocessing()).astype(int)
    assert pixels.shape == (96, 64, 3)
    assert np.abs(pixels[[10, 80], 30] - [(255, 0, 0), (0, 0, 255)]).max() < 8
    make_photos("set")
    Path("set/red/phone.HEIC").write_bytes(HEIC)
    assert len(load(val_fraction=0).train) == 31
    without(monkeypatch, "pi_heif")
    assert len(load(val_fraction=0, heic=False).train) == 30
    with pytest.raises(UsageError, match="pip install pi-heif"):
        load(skip_unreadable=True, cache_dir="cold")


@pytest.mark.parametrize("compression", ["tiff_lzw", "jpeg"])
@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr", "CMYK"])
def test_an_ordinary_tiff_looks_as_pillow_shows_it(mode, compression):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    Image.fromarray(noise).convert(mode).save("a.tif", compression=compression)
    assert (decode_pixels(Path("a.tif").read_bytes(), preprocessing()) == Image.open("a.tif").convert("RGB")).all()


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_or_oversized_tiff_is_unreadable():
    content = as_tiff(np.ones((20, 20, 5), "f4"), photometric="minisblack", planarconfig="contig")
    chosen = dataclasses.replace(preprocessing(5, (0, 1)), bands="all")
    for length in range(0, 600, 7):
        with pytest.raises(Unreadable):
            decode_pixels(content[:length], chosen)
    with pytest.raises(Unreadable, match="more than 300 pixels"):
        decode_pixels(content, chosen, max_pixels=300)
