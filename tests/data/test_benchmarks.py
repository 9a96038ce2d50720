import functools
import gzip
import hashlib
import pickle
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from torchvision import datasets

from tests.support import summary, train
from trainkit import UsageError
from trainkit.data import benchmarks


@pytest.fixture
def server(monkeypatch):
    """Serves ./served on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory="served")) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}/"
        http.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def write_idx(folder):
    for part, count in ("train", 50), ("t10k", 20):
        pixels = np.random.default_rng(0).integers(0, 256, (count, 28, 28))
        for kind, array in ("images-idx3", pixels), ("labels-idx1", np.arange(count) % 10):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(folder, f"{part}-{kind}-ubyte.gz").write_bytes(
                gzip.compress(header + array.astype(np.uint8).tobytes())
            )
    return [(path.name, md5(path)) for path in Path(folder).iterdir()]


def write_cifar(source, monkeypatch):
    folder = Path("staging", source.base_folder)
    folder.mkdir(parents=True)
    for name in "train_list", "test_list":
        (folder / name).write_bytes(
            pickle.dumps({"data": np.arange(20 * 3072).astype(np.uint8).reshape(20, -1), "labels": [0, 1] * 10})
        )
        monkeypatch.setattr(source, name, [[name, md5(folder / name)]])
    (folder / "meta").write_bytes(pickle.dumps({"names": ["a", "b"]}))
    monkeypatch.setattr(source, "meta", {"filename": "meta", "key": "names", "md5": md5(folder / "meta")})
    with tarfile.open(Path("served", source.filename), "w:gz") as archive:
        archive.add(folder, source.base_folder)
    monkeypatch.setattr(source, "tgz_md5", md5(Path("served", source.filename)))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST"), ("cifar10", "CIFAR10"), ("cifar100", "CIFAR100")],
)
def test_a_failed_download_says_what_to_do_and_the_next_one_works(name, kind, server, monkeypatch):
    source = getattr(datasets, kind)
    monkeypatch.setattr(source, *(("url", server + source.filename) if "cifar" in name else ("mirrors", [server])))
    with pytest.raises(UsageError, match=rf"(?s)Could not download {kind}.*set data\.root"):
        train(f"data={name}")
    write_cifar(source, monkeypatch) if "cifar" in name else monkeypatch.setattr(
        source, "resources", write_idx("served")
    )
    assert summary(train(f"data={name}", "trainer.steps=2"))["status"] == "finished"
    Path("served").rename("gone")
    assert len(getattr(benchmarks, name)().val) == 20


def test_gzipped_files_are_read_where_they_lie():
    Path("debian").mkdir()
    before = write_idx("debian")
    whole, cut = benchmarks.fashion_mnist("debian"), benchmarks.fashion_mnist("debian", val_fraction=0.2)
    assert whole.identity()["sizes"] == {"train": 50, "val": 20}
    assert cut.identity()["sizes"] == {"train": 40, "val": 10, "test": 20}
    assert [(path.name, md5(path)) for path in Path("debian").iterdir()] == before
    Path("debian/t10k-images-idx3-ubyte.gz").write_bytes(b"junk")
    with pytest.raises(UsageError, match=r"t10k-images-idx3-ubyte\.gz is not a whole IDX file"):
        benchmarks.fashion_mnist("debian")
