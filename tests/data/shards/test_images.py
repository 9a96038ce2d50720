"""Images from shards behave as those from a folder do."""

import csv
import io
import os
import pickle
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import trainkit
from tests.data.shards.making import everything, make_tars, png, said, write_parquet, write_tar
from tests.support import assert_same, cli, load, make_photos, rows, train
from trainkit import UsageError
from trainkit.config.overrides import normalise
from trainkit.data.files.folder import Folder
from trainkit.data.readers.locating import expanded, find_shards
from trainkit.data.shards.image_index import ImageIndexer
from trainkit.data.shards.images import Shards

CLASSES = ["blue", "green", "red"]
SMALL = ["data.image_size=16", "data.batch_size=8", "trainer.epochs=2", "trainer.precision=fp32", "model=mlp"]


def shards(root="tars", **options):
    return Shards(root=str(root), **{"image_size": 16, "val_fraction": 0} | options).load()


def pack(form, photos):
    """The folder's files in its order, as three uneven shards."""
    paths = sorted(photos.glob("*/*.png"))
    for number, part in enumerate((paths[:13], paths[13:17], paths[17:])):
        labels = [CLASSES.index(path.parent.name) for path in part]
        if form == "parquet":
            images = [{"bytes": path.read_bytes(), "path": path.name} for path in part]
            write_parquet(f"set/data/train-{number}-of-3.parquet", {"image": images, "label": labels}, CLASSES)
            continue
        members = []
        for path in part:
            key = f"{path.parent.name}/{path.stem}"
            label = (f"{key}.json", {"label": path.parent.name}) if form == "tar" else (f"{key}.cls", path.parent.name)
            members += [(f"{key}.png", path.read_bytes()), label, (f"{key}.txt", "A caption.")]
        write_tar(f"set/{number}.{form}", members, "w" if form == "tar" else "w:gz")


@pytest.mark.parametrize("form", ["tar", "tar.gz", "parquet"])
def test_splits_pixels_and_augmentation_are_the_folders(form):
    pack(form, make_photos("photos"))
    options = {"image_size": 16, "val_fraction": 0.3, "color_jitter": 0.3, "erase": 0.5}
    ours, folder = shards("set", **options), Folder(root="photos", **options).load()
    assert ours.info == folder.info
    assert_same(everything(ours.train), everything(folder.train))
    assert_same(everything(pickle.loads(pickle.dumps(ours.val))), everything(folder.val))


def test_a_run_is_the_folders_and_every_command_takes_it(capsys):
    pack("tar", make_photos("photos"))
    common = [*SMALL, "data.shuffle=false", "optimizer.lr=1e-4"]  # it leaves mistakes for the report
    run = train("data=shards", "data.root=set", *common, "run.dir=ours")
    reference = train("data=folder", "data.root=photos", *common, "run.dir=theirs")
    assert rows(run) == rows(reference)
    assert_same(load(run)["model"], load(reference)["model"])

    cli("eval", run, "--save", "each.csv")
    with Path("each.csv").open() as file:
        assert all(row["path"].split("#")[1].startswith(row["actual"]) for row in csv.DictReader(file))
    assert trainkit.load(run)("photos/red/0.png") == trainkit.load(reference)("photos/red/0.png")
    cli("report", run)
    assert ".tar#" in (run / "report.html").read_text()


def test_the_webdataset_package_writes_and_reads_the_same_samples():
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter("shard-%02d.tar", maxcount=5, verbose=0) as writer:
        for number in range(24):
            writer.write({"__key__": f"a.b/{number}", "png": png(number), "cls": number % 12, "json": {"n": number}})
    theirs = list(webdataset.WebDataset("shard-{00..04}.tar", shardshuffle=False).decode("rgb8"))
    data = shards("shard-{00..04}.tar", resolution=None)
    assert data.info.classes == [str(number) for number in range(12)]
    assert data.train.labels().tolist() == [sample["cls"] for sample in theirs]
    assert [data.train.name(n).split("#")[1] for n in range(24)] == [f"{one['__key__']}.png" for one in theirs]
    assert all((a == b["png"]).all() for a, b in zip(data.train.store.images(np.arange(24)), theirs, strict=True))


def test_tars_as_people_pack_them():
    Path("loose").mkdir()
    for number, label in enumerate([b"0\r\n", b"\xef\xbb\xbf1", "0\r\n".encode("utf-16"), b" 1 \n"]):
        Path(f"loose/{number}.PNG").write_bytes(png(number))
        Path(f"loose/{number}.cls").write_bytes(label)
    os.link("loose/0.PNG", "loose/4.PNG")
    os.link("loose/0.cls", "loose/4.cls")
    Path("loose/._0.PNG").write_bytes(b"a resource fork")
    Path("loose/README").write_text("Photos.")
    names = sorted((path.name for path in Path("loose").iterdir()), key=lambda name: name[::-1].lower())
    subprocess.run(["tar", "cf", "first", "-C", "loose", *(f"./{name}" for name in names)], check=True)
    second = write_tar("second", [("0.png", png(9)), ("0.cls", "1")])
    Path("both.tar").write_bytes(Path("first").read_bytes() + second.read_bytes())
    assert shards("both.tar").train.labels().tolist() == [0, 1, 0, 1, 0, 1]


def test_labels_in_their_several_forms():
    def labelled(labels, **options):
        members = [member for n, one in enumerate(labels) for member in ((f"{n}.png", png(n)), (f"{n}.json", one))]
        data = shards(write_tar("one.tar", members), **options)
        return data.info.classes, everything(data.train)[1].tolist()

    assert labelled([{"label": 10}, {"label": 2.0}, {"label": "9"}]) == (["2", "9", "10"], [2, 0, 1])
    assert labelled([{"label": 1}, {"label": 0}], classes=["dog", "cat"]) == (["dog", "cat"], [1, 0])
    assert labelled([{"label": 1}, {"label": 2}], classes=[2, 1]) == (["2", "1"], [1, 0])
    assert labelled([{"label": "a\xa0b "}, {"label": "a b"}, {"label": "c"}]) == (["a b", "c"], [0, 0, 1])
    assert labelled([{"kind": "b"}, {"kind": "a"}], label_column="kind") == (["a", "b"], [1, 0])
    assert labelled([{"labels": ["x", "y"]}, {"labels": []}]) == (["x", "y"], [[1, 1], [0, 0]])
    assert labelled([{"labels": [0, 1, 1]}, {"labels": [1, 0, 0]}]) == (["0", "1", "2"], [[0, 1, 1], [1, 0, 0]])
    assert labelled([{"kind": 1}], require_classes=False)[0] is None
    with pytest.raises(UsageError, match=r"no labels\. Their columns are kind, png"):
        labelled([{"kind": 1}])
    with pytest.raises(UsageError, match=r"'Cat' \(one\.tar#0\.png\) and 'cat' \(one\.tar#1\.png\)"):
        labelled([{"label": "Cat"}, {"label": "cat"}])
    with pytest.raises(UsageError, match=r"one\.tar#1\.png is of the class '2'"):
        labelled([{"label": 1}, {"label": 2}], classes=["dog", "cat"])


def test_a_hugging_face_repository(capsys):
    for split, labels in ("train", [2, 0, 1, 0]), ("validation", [1]), ("test", [-1, -1]), ("unsupervised", [-1]):
        images = [{"bytes": png(len(split) * 9 + n), "path": None} for n in range(len(labels))]
        columns = {"img": images, "label": labels}
        write_parquet(f"repo/plain/{split}-00000-of-00001.parquet", columns, ["zebra", "crane", "crane"])
    data = shards("repo")
    assert data.info.classes == ["zebra", "crane", "crane (2)"] and data.info.has_own_val and data.test is None
    assert (data.train.labels().tolist(), data.val.name(0)) == (
        [2, 0, 1, 0],
        "plain/validation-00000-of-00001.parquet#0",
    )
    assert "Passed over the test split" in (text := said(capsys)) and "unsupervised" in text
    Path("repo/other").symlink_to("plain")
    with pytest.raises(UsageError, match="several data sets: other, plain"):
        shards("repo")


def test_folders_patterns_and_splits():
    assert list(expanded("{a,b}-{08..10}")) == ["a-08", "a-09", "a-10", "b-08", "b-09", "b-10"]
    assert list(expanded("{9..10}{x}")) == ["9{x}", "10{x}"]
    for name in "Train/a-test-0", "Train/deeper/1", "valid/0", "flat/cats-train-0", "flat/cats_dev_0", "Train/.hidden":
        write_tar(f"set/{name}.tar", [])

    def found(root):
        return {shard.name: shard.split for shard in find_shards(root)}

    assert found("set/flat") == found("set/flat/*.tar") == {"cats-train-0.tar": "train", "cats_dev_0.tar": "val"}
    assert found("set/{Train,valid}") == {
        "Train/a-test-0.tar": "train",
        "Train/deeper/1.tar": "train",
        "valid/0.tar": "val",
    }
    assert found("set/valid/0.tar") == found("set/valid/") == {"0.tar": None}
    with pytest.raises(UsageError, match=r"lacks 1\.tar, 2\.tar"):
        found("set/valid/{0..2}.tar")
    with pytest.raises(UsageError, match=r"no \.tar or \.parquet files"):
        found("nowhere")
    Path("set/valid/0.parquet").touch()
    assert found("set/valid") == {"0.tar": None}
    Path("set/spark.parquet").mkdir()
    Path("set/spark.parquet/part-0.parquet").touch()
    for pattern in "spark.parquet", "sp*":
        assert found(f"file://{Path.cwd()}/set/{pattern}") == {"spark.parquet/part-0.parquet": None}
    Path("set/valid/1.tar.zst").touch()
    with pytest.raises(UsageError, match=r"1\.tar\.zst is compressed"):
        found("set/valid")


def test_patterns_pass_the_command_line_whole_or_are_refused():
    assert normalise(["data.root=a/{x,y}.tar,b"], multirun=True) == ["data.root='a/{x,y}.tar','b'"]
    for as_the_shell_expands in ("0.tar", "1.tar"), ("s3://b/train", "s3://b/val"):
        with pytest.raises(UsageError, match="Put the pattern in quotes"):
            normalise(["data=shards", *(f"data.root={root}" for root in as_the_shell_expands)], multirun=False)


def test_bad_samples_are_named_or_skipped_and_check_lists_them(capsys):
    make_tars("tars/train", (9, 8))
    bad = [("torn.png", png(1)[:200]), ("torn.cls", "0"), ("lonely.cls", "1"), ("bare.png", png(77))]
    write_tar("tars/train/002.tar", [*bad, ("odd.png", png(78)), ("odd.json", "{")])
    write_tar("tars/val/0.tar", [("copy.png", png(4, 1)), ("copy.cls", "2")])
    with pytest.raises(UsageError) as refusal:
        shards()
    for line in "torn.png: it is damaged", "lonely: it has no image", "bare.png: it has no label", "odd: its .json":
        assert f"train/002.tar#{line}" in str(refusal.value)
    assert len(shards(skip_unreadable=True).train) == 16  # without the copy of a validation image
    with pytest.raises(UsageError, match="would stop"):
        cli("check", "data=shards", "data.root=tars", "data.keep_copies=true", *SMALL)
    assert said(capsys).count("train/000.tar#00004.png (train) = val/0.tar#copy.png (val)") == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda whole, edge: whole[: edge + 700],
        lambda whole, edge: whole[:edge],
        lambda whole, edge: whole[:edge] + b"?" * 512 + whole[edge + 512 :],
        lambda whole, edge: whole[:edge] + bytes(2 << 20),
        lambda whole, edge: b"",
        lambda whole, edge: b"version https://git-lfs.github.com/spec/v1",
    ],
)
def test_a_damaged_tar_is_named(spoil):
    path = make_tars("tars") / "002.tar"
    whole = path.read_bytes()
    path.write_bytes(spoil(whole, whole.index(b"00023.png")))
    with pytest.raises(UsageError, match=r"002\.tar: the shard is damaged"):
        shards()
    assert len(shards(skip_unreadable=True).train) == 57 - 15


@pytest.mark.parametrize("form", ["tar.gz", "parquet"])
def test_a_damaged_packed_shard_is_named(form):
    pack(form, make_photos("photos"))
    path = sorted(Path("set").rglob(f"*.{form}"))[1]
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UsageError, match=f"{path.name}: the shard is damaged"):
        shards("set")


def test_a_shard_that_changes_is_named_in_the_run_and_on_resume():
    root = make_tars("tars")
    command = ["data=shards", "data.root=tars", *SMALL[:2], "model=mlp", "data.val_fraction=0", "run.dir=run"]
    train(*command, "trainer.epochs=1")
    data = shards()
    make_tars("other", (3,), first=900).joinpath("000.tar").replace(root / "003.tar")
    with pytest.raises(UsageError, match=r"003\.tar was changed or damaged"):
        everything(data.train)
    with pytest.raises(UsageError, match=r"These shards differ, or are new or gone: 003\.tar\."):
        train(*command, "trainer.epochs=2")


def test_sorted_shards_get_a_warning(capsys):
    for shard in range(4):
        members = [member for n in range(8) for member in ((f"{n}.png", png(8 * shard + n)), (f"{n}.cls", shard // 2))]
        write_tar(f"sorted/{shard}.tar", members)
    shards("sorted", window=2)
    assert "sorted by class, and only 2 of 4" in said(capsys)
    shards(make_tars("tars"), window=2)
    assert "sorted" not in said(capsys)


def test_deep_images_get_the_folders_range():
    members = []
    for number in range(6):
        buffer = io.BytesIO()
        Image.fromarray(np.random.default_rng(number).integers(0, 4000, (20, 20)).astype(np.uint16)).save(buffer, "PNG")
        Path(f"photos/{number // 3}").mkdir(parents=True, exist_ok=True)
        Path(f"photos/{number // 3}/{number}.png").write_bytes(buffer.getvalue())
        members += [(f"{number}.png", buffer.getvalue()), (f"{number}.cls", number // 3)]
    ours = shards(write_tar("deep.tar", members), bands="all")
    folder = Folder(root="photos", image_size=16, val_fraction=0, bands="all").load()
    assert ours.info == folder.info and ours.info.preprocessing.pixel_range[1] < 4000
    assert torch.equal(everything(ours.train)[0], everything(folder.train)[0])


def test_each_shard_is_indexed_once_for_any_model_and_machine(monkeypatch):
    indexed = []
    build = ImageIndexer.__call__
    monkeypatch.setattr(ImageIndexer, "__call__", lambda self, shard: indexed.append(shard.name) or build(self, shard))
    root = make_tars("tars")
    first = shards(cache_dir="one")
    shards(cache_dir="one", image_size=24, saved_info=first.info, index_dir="kept")
    shards(cache_dir="another machine", index_dir="kept")
    assert len(indexed) == 6
    next(Path("one/entries").glob("index-*.entry")).write_bytes(b"torn")
    os.utime(root / "001.tar")
    assert shards(cache_dir="one").train.fingerprint() == first.train.fingerprint()
    assert 7 <= len(indexed) <= 8


def test_the_index_takes_under_50_bytes_a_sample():
    make_tars("one", (500,), side=2)
    Path("tars").mkdir()
    for number in range(200):
        Path(f"tars/{number}.tar").symlink_to("../one/000.tar")
    shards("one")
    tracemalloc.start()
    data = shards(val_fraction=0.2)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held / (len(data.train) + len(data.val)) < 50
