"""What the real processes of test_nodes.py run. Each notes the files that it listed, looked at and decoded."""

import hashlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from trainkit.data import cache as caching
from trainkit.data.files.folder import Folder
from trainkit.data.image import scan
from trainkit.data.image.cache import ImageCache
from trainkit.foundations import group
from trainkit.foundations.errors import UsageError

FILES, BLOCKS = 512, 8
HOME = Path.cwd()
ON_EACH_NODE = "/proc/self/cwd/photos"
"""One path, which leads to another folder from another working directory."""


def make_set(root, kind="u1"):
    for number in range(FILES):
        values = np.random.default_rng(number).integers(0, 250, (8 + number % 5, 9)).astype(kind)
        path = Path(root, f"class{number % 2}", f"{number:03}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values if kind == "u1" else values * 10).save(path)


def pixel_files(folder="cache"):
    return sorted(Path(folder).rglob("*-pixels-*.entry"))


def pixels_of(data):
    store = data.train.store
    digest = hashlib.sha256(json.dumps(data.identity()).encode())
    for file in range(FILES):
        digest.update(store.get(file)[0].tobytes())
    return digest.hexdigest()


def observed(load, before_decoding=lambda count: None):
    counts = Counter(listed=0, stats=0, decoded=0, verified=0)
    decoded, sampling = [], []

    def counting(owner, name, key, counts_for=lambda *_: True):
        real = getattr(owner, name)

        def counted(*arguments, **keywords):
            counts[key] += bool(counts_for(*arguments))
            return real(*arguments, **keywords)

        return mock.patch.object(owner, name, counted)

    def examine(files, index, real=scan._examine):
        if not sampling:
            before_decoding(len(decoded))
            decoded.append(index)  # threads may append to a list, but not add to a number
        return real(files, index)

    def sample(images, real=ImageCache._sample):
        sampling.append(True)
        try:
            return real(images)
        finally:
            sampling.clear()

    with (
        mock.patch.object(ImageCache, "_sample", sample),
        counting(Folder, "list_files", "listed"),
        counting(os, "stat", "stats", lambda path, *_: str(path).endswith(".png")),
        counting(caching, "_checksum", "verified", lambda file: "-pixels-" in file.name),
        mock.patch.object(scan, "_examine", examine),
    ):
        try:
            data = load()
        except UsageError as error:
            return {"error": str(error)}
    return {**counts, "decoded": len(decoded), "pixels": pixels_of(data), "cached": bool(data.train.store.blocks)}


def meeting(name, me, count):
    """Holds each process at its first file until all have one, so that a fast one cannot take all the work."""

    def wait(_decoded):
        (HOME / f"{name}.arrived{me}").touch()
        while not all((HOME / f"{name}.arrived{other}").exists() for other in range(count)):
            time.sleep(0.01)

    return wait


def as_ranks():
    """Four ranks: one node, or two nodes of two."""
    ranks = group.join()
    tempfile.tempdir = str(HOME)
    node = ranks.rank // 2
    seen = {}

    def start(name, cache, nodes=2, cwd=".", root="photos", all_decode=False, **options):
        os.environ["GROUP_RANK"] = str(node if nodes == 2 else 0)
        os.chdir(HOME / cwd)
        source = Folder(root=root, cache_dir=str(HOME / cache), image_size=8, **options)
        hold = [meeting(name, ranks.rank, ranks.size)] if all_decode else []
        seen[name] = ranks.gather(observed(lambda: source.load_on(ranks), *hold))

    def cold_and_warm(name, cache, **options):
        start(f"{name}, cold", cache, all_decode=True, **options)
        start(f"{name}, warm", cache, **options)

    def zero_some_pixels():
        with pixel_files(HOME / "one")[0].open("r+b") as file:
            file.write(bytes(50))

    cold_and_warm("one node", "one", nodes=1)
    ranks.on_main(zero_some_pixels)
    start("damaged", "one", nodes=1)
    cold_and_warm("shared files, shared cache", "shared")
    cold_and_warm("shared files, own caches", f"own{node}")
    copies = {"cwd": f"node{node}", "root": ON_EACH_NODE}
    cold_and_warm("copies, shared cache", "for-copies", **copies)
    cold_and_warm("16 bits", "deep", root="deep-photos")
    cold_and_warm("too large", "small", cache_limit_gb=200e-6)
    start("one node cannot write", "photos/class0/000.png" if node else "writable")

    second = HOME / "node1" / "photos"
    for name, change in {
        "other content": lambda: shutil.copy(second / "class1/001.png", second / "class1/301.png"),
        "damaged file": lambda: (second / "class0/002.png").write_bytes(b""),
        "missing file": lambda: (second / "class1/007.png").unlink(),
        "missing folder": lambda: shutil.rmtree(second),
    }.items():
        ranks.on_main(change)
        start(name, "for-copies", **copies)

    os.chdir(HOME)
    alone = Folder(root="photos", cache_dir="one", image_size=8)
    seen["on one rank only"] = ranks.gather(observed(alone.load) if ranks.rank == 1 else None)
    if ranks.rank == 0:
        Path("seen.json").write_text(json.dumps(seen))


def as_trial(me, killed_after):
    """One of two processes that know nothing of each other. The first is killed in the middle of a block."""
    wait = meeting("trials", me, 2)

    def before_decoding(decoded):
        wait(decoded)
        if me == 0 and decoded >= killed_after:
            os.kill(os.getpid(), signal.SIGKILL)
        while me == 1 and not Path("go on").exists():
            time.sleep(0.01)

    seen = observed(Folder(root="photos", cache_dir="cache", image_size=8).load, before_decoding)
    Path("seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    as_trial(*map(int, sys.argv[1:])) if sys.argv[1:] else as_ranks()
