"""Shards behind a URL, through the bounded cache."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.data.shards.making import make_tars, served
from tests.support import Process, assert_same, assert_same_run, load, rows, torchrun, train
from trainkit import UsageError
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition
from trainkit.data.shards.images import Shards
from trainkit.data.split import Request
from trainkit.foundations.group import Group

pytest.importorskip("fsspec")
SHARD_COUNT, WINDOW = 12, 3
INDEX_BYTES = SHARD_COUNT * 3000
NAMES = [f"train/{number:03}.tar" for number in range(SHARD_COUNT)]


@pytest.fixture
def server():
    make_tars("site/train", [16] * SHARD_COUNT, side=12)
    make_tars("site/val", (5, 16, 2), first=1000, side=12)
    with served(Path("site").absolute()) as started:
        started.shard_bytes = Path("site/train/000.tar").stat().st_size
        yield started


def remote(server, shards_in_cache, workers=0, **options):
    limit = (shards_in_cache * server.shard_bytes + INDEX_BYTES) / 1e9
    root = f"{server.url}/train/{{000..011}}.tar"
    data = Shards(
        root=root, image_size=8, val_fraction=0, window=WINDOW, cache_dir="cache", cache_limit_gb=limit
    ).load()
    vars(data).update(batch_size=8, workers=workers, **options)
    return data


def cached():
    return sorted(Path("cache/entries").glob("shard-*.entry"))


def drop_copies():
    for path in cached():
        path.unlink()


def epochs(data, count, after_step=lambda: None):
    loader = loaders_for(data, 0, torch.device("cpu"), Group())["train"]
    try:
        steps = loader.steps(range(count * loader.steps_per_epoch), BatchPartition())
        return torch.cat([after_step() or parts[0].batch[0] for parts in steps])
    finally:
        loader.close()


@pytest.mark.parametrize(("room", "workers", "most_held"), [(3, 0, 4), (6, 0, 6), (3, 2, 7), (9, 2, 9), (1, 0, 2)])
def test_a_small_cache_changes_no_batch_and_fetches_a_shard_once_an_epoch(server, room, workers, most_held, capsys):
    local = Shards(root="site/train", image_size=8, val_fraction=0, window=WINDOW).load()
    local.batch_size = 8
    data = remote(server, room, workers)
    assert server.downloads == dict.fromkeys(NAMES, 1)
    assert ("fetched again and again" in " ".join(capsys.readouterr().out.split())) == (room < WINDOW)
    drop_copies()
    server.downloads.clear()
    held = []
    assert torch.equal(epochs(data, 1, lambda: held.append(len(cached()))), epochs(local, 1))
    assert room < WINDOW or server.downloads == dict.fromkeys(NAMES, 1)
    assert max(held) <= most_held and len(cached()) <= room
    server.downloads.clear()
    assert torch.equal(epochs(data, 2), epochs(local, 2))
    assert room < WINDOW or max(server.downloads.values()) <= 2


def test_coming_shards_are_fetched_ahead_and_a_large_cache_fetches_nothing_twice(server):
    data = remote(server, 100)
    epochs(data, 2)
    assert server.downloads == dict.fromkeys(NAMES, 1)
    drop_copies()
    loader = loaders_for(data, 0, torch.device("cpu"), Group())["train"]
    steps = loader.steps(range(24), BatchPartition())
    next(steps)
    deadline = time.monotonic() + 30
    while len(cached()) < 2 * WINDOW and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(cached()) == 2 * WINDOW
    loader.close()


def test_faults_of_the_copy_and_the_store_are_mended_and_those_of_the_shard_named(server):
    data = remote(server, 100)
    request = Request(np.arange(16), np.arange(16, dtype=np.uint64))
    sound = data.train.read(request)
    for copy in cached():
        copy.write_bytes(bytes(server.shard_bytes))
    server.failures = 1
    assert_same(data.train.read(request), sound)
    assert len(cached()) == SHARD_COUNT

    drop_copies()
    shutil.copy("site/train/001.tar", "site/train/000.tar")
    with pytest.raises(UsageError, match=r"train/000\.tar was changed or damaged"):
        data.train.read(request)
    shutil.copy("site/val/000.tar", "site/train/000.tar")
    with pytest.raises(UsageError, match=r"train/000\.tar changed during the run"):
        data.train.read(request)
    Path("site/train/000.tar").unlink()
    with pytest.raises(UsageError, match=r"train/000\.tar is gone"):
        data.train.read(request)


def test_two_ranks_share_the_cache_and_a_killed_run_continues_on_any_number(server):
    limit = 8 * server.shard_bytes / 1e9
    common = ["data=shards", "data.image_size=8", "data.batch_size=10", f"data.window={WINDOW}", "model=mlp"]
    common += ["model.dropout=0.0", "trainer.epochs=2", "trainer.micro_batch_size=3", "checkpoint.every=3steps"]
    common += ["log.every=1steps", "trainer.threads=1", "data.color_jitter=0.2"]
    afar = [*common, f"data.root={server.url}", f"data.cache_limit_gb={limit:.9f}", "data.workers=1"]

    def on_two(run):
        return Process(*torchrun(2), "-m", "trainkit", "train", *afar, "data.cache_dir=cache", f"run.dir={run}")

    on_two("unbroken").ends_with(0)
    assert max(server.downloads[name] for name in NAMES) <= 3  # for the index, and in each epoch

    job = on_two("broken").until(lambda: any(Path("broken/checkpoints").glob("step-*.pt")))
    job.kill()
    job.popen.wait()
    assert json.loads(Path("broken/summary.json").read_text())["status"] == "running"
    shutil.copytree("broken", "alone")
    on_two("broken").ends_with(0)
    assert_same_run("broken", "unbroken")

    train(*afar, "data.workers=0", "data.cache_dir=another-machine", "run.dir=alone")
    local = train(*common, "data.root=site", "run.dir=local")
    for run in "alone", "unbroken":
        assert_same(load(run)["model"], load(local)["model"], tolerance=1e-5)
        assert rows(run)[-1]["val/accuracy"] == rows(local)[-1]["val/accuracy"]


def test_an_object_store_holds_the_shards_and_their_index(s3):
    url = s3.url()
    s3.fs.put(str(make_tars("set/train").parent), f"{url}/set", recursive=True)
    options = {"image_size": 8, "index_dir": f"{url}/index"}
    expected = epochs(Shards(root="set", image_size=8).load(), 1)
    for root in "set", "set/", "set/train/{000..005}.tar", "set/train/*.tar":
        assert torch.equal(epochs(Shards(root=f"{url}/{root}", cache_dir="cache", **options).load(), 1), expected)
    assert len(s3.fs.ls(f"{url}/index")) == len(cached()) == 6
    Shards(root=f"{url}/set", cache_dir="another-machine", **options).load()
    assert not list(Path("another-machine/entries").glob("shard-*.entry"))
    with pytest.raises(UsageError, match=r"lacks 006\.tar"):
        Shards(root=f"{url}/set/train/{{000..006}}.tar").load()
