"""The store, and the pixels and features in it. test_nodes.py has ranks and trials that share it."""

import dataclasses
import os
import pickle
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.data.shards.making import make_tars
from tests.support import Process, make_photos, make_scans, write_image
from trainkit.data.cache import Entry, key_for, open_cache
from trainkit.data.features.cache import FeatureCache
from trainkit.data.files.folder import Folder
from trainkit.data.files.masks import Masks
from trainkit.data.image.store import ImageFiles
from trainkit.data.shards.images import Shards


def store_of(root="photos", source=Folder, **options):
    return source(root=root, **{"image_size": 16, "cache_dir": "cache"} | options).load().train.store


def everything_in(store):
    readable = [file for file in range(len(store.files.images)) if file not in store.scan.problems]
    pixels = [None if part is None else (part.shape, part.tobytes()) for file in readable for part in store.get(file)]
    facts = dataclasses.asdict(store.scan)
    return pixels, list(facts.pop("problems").items()), {name: array.tobytes() for name, array in facts.items()}


def taken(pattern="*"):
    return sum(path.stat().st_size for path in Path("cache").rglob(pattern) if path.is_file())


def entry(name, size=1000):
    return Entry(key_for("test", name), size, lambda path: path.write_bytes(name.encode() * size))


def present(cache, names):
    return "".join(name for name in names if cache.has(entry(name).key))


def add_photos(numbers, kind="u1"):
    for number in numbers:
        values = np.random.default_rng(number).integers(0, 250, (8 + number % 5, 9)).astype(kind)
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(f"photos/{number % 2}/{number * 37 % 1000}-{number}.png")


@pytest.fixture
def decoded(monkeypatch):
    names = []

    def decode(files, index, real=ImageFiles.decode):
        names.append(files.images[index])
        return real(files, index)

    monkeypatch.setattr(ImageFiles, "decode", decode)
    return names


def test_the_least_recently_used_goes_first_unless_it_is_in_use():
    cache = open_cache("cache", 4500e-9)
    mapped = cache.mapped(entry("a"))
    with cache.pinned(entry("b")):
        for age, name in enumerate("bcd"):
            cache.open(entry(name)).close()
            os.utime(cache.folder / f"{entry(name).key}.entry", (age, age))
        os.utime(mapped.path, (0, 0))
        cache.open(entry("c")).close()
        cache.open(entry("e")).close()
        assert present(cache, "abcde") == "abce" and taken() <= 4500
        assert present(open_cache("cache", 1e-9), "abcde") == "ab"
    assert pickle.loads(pickle.dumps(mapped)).array.tobytes() == b"a" * 1000
    del mapped
    open_cache("cache", 1e-9)
    assert not list(cache.folder.iterdir())


def test_a_killed_writer_leaves_nothing_behind():
    code = """
import os, signal
from trainkit.data.cache import Entry, key_for, open_cache, scratch_beside
def write(path):
    path.write_text("half")
    scratch_beside(path).write_text("more")
    os.kill(os.getpid(), signal.SIGKILL)
open_cache("cache", 1).open(Entry(key_for("test", "a"), 10, write))
"""
    Process(sys.executable, "-c", code).ends_with(-signal.SIGKILL)
    assert taken() > 0
    assert not list(open_cache("cache", 1).folder.iterdir())


def test_earlier_releases_files_are_removed_and_the_users_are_not():
    h16, h20, h24 = "a" * 16, "b" * 20, "c" * 24
    old = [f"photos-{h16}/{h20}/pixels.bin", f"photos-{h16}/{h20}/pixels.lock", f"features/{h20}/{h24}.npz"]
    old += [f"text/train-{h16}/{name}" for name in ("tokens", "index.json", "lock")]
    old += [f"shards/{h24}.shard", f"shards/locks/{h24}.pin", f"shard-index/{h24}.npz", f"old-{h16}/{h16}/survey.npz"]
    own = ["notes.txt", "entries/a.entry", "entries/b.lock", "entries/c.partial", "shards/000.tar", "shards/a.shard"]
    own += ["features/mine/a.npz", "text/mine/tokens", f"photos-{h16}/{h20}/notes.txt", "datasets/a/pixels.bin"]
    for name in old + own:
        Path("cache", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cache", name).write_bytes(bytes(100))
    open_cache("cache", 1e-9)
    assert {str(path.relative_to("cache")) for path in Path("cache").rglob("*") if path.is_file()} == set(own)


def test_one_limit_holds_for_all_sets_and_kinds(decoded):
    for seed, root in enumerate("abc"):
        make_photos(root, seed=seed)
    limit = 2.5 * store_of("a", cache_dir="other").size + 20_000
    for root in "abac":
        assert store_of(root, cache_limit_gb=limit / 1e9).blocks and taken() <= limit
    decoded.clear()
    store_of("a", cache_limit_gb=limit / 1e9)
    assert not decoded
    store_of("b", cache_limit_gb=limit / 1e9)
    assert decoded

    features = FeatureCache(open_cache("cache", limit / 1e9), key_for("features"), np.ones(100, np.float32), 0)
    features.features(np.arange(2000), lambda rows: np.ones((len(rows), 100), np.float32))
    assert limit / 2 < taken("features-*") <= taken() <= limit
    make_tars("tars/train", (16, 16))
    Shards(root="tars", image_size=8, cache_dir="cache", cache_limit_gb=2e-5).load()
    assert 0 < taken("index-*") <= taken() <= 20_000


def test_a_set_that_does_not_fit_beside_a_live_one_is_decoded_each_epoch():
    make_photos("a"), make_photos("b")
    limit = 1.5 * store_of("a").size + 20_000
    live = store_of("a", cache_limit_gb=limit / 1e9)
    assert not store_of("b", cache_limit_gb=limit / 1e9).blocks and taken() <= limit
    assert not pickle.loads(pickle.dumps(live)).blocks[0].is_lost
    del live
    assert store_of("b", cache_limit_gb=limit / 1e9).blocks


def test_the_cache_changes_nothing_but_speed(decoded, capsys):
    make_photos("photos")
    cached, plain, too_large = store_of(), store_of(cache=False), store_of(cache_limit_gb=1e-6, cache_dir="other")
    assert cached.blocks and not plain.blocks and not too_large.blocks
    assert "decoded each epoch" in capsys.readouterr().out
    assert everything_in(cached) == everything_in(plain) == everything_in(too_large)
    assert len(pickle.dumps(cached)) < cached.size / 4
    decoded.clear()
    assert everything_in(store_of()) == everything_in(pickle.loads(pickle.dumps(cached))) and not decoded


@pytest.mark.parametrize(("kind", "passes"), [("u1", 1), ("u2", 2)])
def test_only_added_and_changed_photos_are_decoded(decoded, kind, passes):
    def decodings():
        decoded.clear()
        store = store_of(skip_unreadable=True)
        assert taken("*-pixels-*.entry") == store.size and len(store.blocks) <= 4
        return len(decoded) / passes

    add_photos(range(200), kind)
    Path("photos/0/5-broken.png").write_bytes(b"broken")
    decodings()
    for start in 200, 230:  # the second doubles the number of blocks
        add_photos(range(start, start + 30), kind)
        assert decodings() == 30
    paths = sorted(Path("photos").glob("1/*.png"))
    for path in paths[2:]:
        path.unlink()
    assert decodings() == 0
    shutil.copy(paths[0], paths[1])
    assert decodings() == 1
    assert everything_in(store_of(skip_unreadable=True)) == everything_in(store_of(skip_unreadable=True, cache=False))


def test_masks_stay_with_their_images(decoded):
    root = make_scans("scans", count=130)
    store_of(root, Masks)
    mask = sorted(root.glob("masks/*"))[7]
    write_image(mask, np.zeros(np.shape(Image.open(mask))))
    decoded.clear()
    store = store_of(root, Masks)
    assert len(decoded) == 1 and len(store.blocks) == 2
    for file in range(130):
        alone = store.files.decode(file)
        assert np.array_equal(store.get(file)[0], alone.image) and np.array_equal(store.get(file)[1], alone.mask.codes)
        assert store.scan.mask_entries[store.scan.mask_entries[:, 0] == file, 3].tolist() == list(alone.mask.counts)
    assert (np.diff(store.scan.mask_entries[:, 0]) >= 0).all()


@pytest.mark.parametrize("pattern", ["*-pixels-*.entry", "*-scan-*.entry", "*-pixels-*.crc"])
@pytest.mark.parametrize("damage", [lambda old: old[:5] + bytes([old[5] ^ 1]) + old[6:], lambda old: b""])
def test_a_damaged_cache_is_rebuilt(pattern, damage, capsys):
    make_photos("photos")
    expected = everything_in(store_of())
    (path,) = Path("cache").rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert everything_in(store_of()) == expected
    assert capsys.readouterr().out.count("is damaged") == 1
    assert store_of().blocks and "is damaged" not in capsys.readouterr().out


def test_a_moved_folder_keeps_its_identity():
    def identity(root):
        return Folder(root=str(root), image_size=16).load().identity()

    assert identity(make_photos("photos")) == identity(shutil.copytree("photos", "moved"))


def test_a_chunk_of_features_that_another_trial_computes_is_left_to_it():
    contents = np.arange(300)[::-1].copy()
    own, others, started, finished = [], [], threading.Event(), threading.Event()

    def features(record):
        def compute(rows):
            record.append(rows[0])
            started.set()
            if len(own) == 2:
                finished.set()
            assert record is own or finished.wait(30)
            return contents[rows, None].astype(np.float32)

        cache = FeatureCache(open_cache("cache", 1), key_for("features"), np.ones(1, np.float32), 0)
        return cache.features(contents, compute)

    other = threading.Thread(target=features, args=[others])
    other.start()
    assert started.wait(30)
    assert features(own)[:, 0].tolist() == contents.tolist()
    other.join()
    assert (own, others) == ([128, 256], [0])
