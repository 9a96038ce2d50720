"""Reads the standard data sets from disk, and downloads them through torchvision when they are absent."""

import gzip
import importlib.util
import math
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError

DOWNLOADABLE = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
"""torchvision's class for each built-in source that has one."""
_IDX_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
Labelled = tuple[NDArray[np.uint8], NDArray[Any]]


@dataclass(frozen=True)
class Archive:
    """Images as N×C×H×W."""

    train: Labelled
    test: Labelled | None
    classes: list[str]


def read_digits() -> Archive:
    # Importing scikit-learn takes a second; reading its file does not.
    spec = importlib.util.find_spec("sklearn")
    path = Path(spec.origin if spec and spec.origin else "").parent / "datasets/data/digits.csv.gz"
    if path.exists():
        table = np.loadtxt(path, delimiter=",")
    else:
        from sklearn.datasets import load_digits

        table = np.column_stack(load_digits(return_X_y=True))
    images = (table[:, :-1] * 255 / 16).round().astype(np.uint8).reshape(-1, 1, 8, 8)
    return Archive((images, table[:, -1]), None, list("0123456789"))


def read_idx_set(name: str, root: Path, classes: list[str]) -> Archive:
    """`name` is torchvision's class. Files that are already there are read in place; nothing is written."""
    paths = _find_idx_files(name, root)
    if paths is None:
        with _downloading(name, root, f"its four IDX files ({_IDX_FILES[0]}.gz and so on)") as source:
            if _find_idx_files(name, root) is None:  # unless another rank was first
                staging = root / f".{name}-download"
                source(staging, download=True)
                shutil.rmtree(root / name / "raw", ignore_errors=True)
                (root / name).mkdir(exist_ok=True)
                (staging / name / "raw").rename(root / name / "raw")
                shutil.rmtree(staging)
        paths = _find_idx_files(name, root)
        assert paths is not None
    train_images, train_labels, test_images, test_labels = map(_read_idx, paths)
    if len(train_images) != len(train_labels) or len(test_images) != len(test_labels):
        raise UsageError(f"The images and labels in {paths[0].parent} differ in number. Fetch them again.")
    return Archive((train_images[:, None], train_labels), (test_images[:, None], test_labels), classes)


def read_cifar(name: str, root: Path) -> Archive:
    from torchvision import datasets

    source = getattr(datasets, name)
    try:
        train = source(root)
    except RuntimeError:
        with _downloading(name, root, source.filename):
            train = source(root, download=True)
    parts = [(part.data.transpose(0, 3, 1, 2), np.array(part.targets)) for part in (train, source(root, train=False))]
    return Archive(parts[0], parts[1], train.classes)


def would_download(source: str, root: Path) -> bool:
    """Whether reading the set that `DOWNLOADABLE` calls `source` would write to `root`."""
    name = DOWNLOADABLE[source]
    if not name.startswith("CIFAR"):
        return _find_idx_files(name, root) is None
    from torchvision import datasets

    cifar = getattr(datasets, name)
    batches = [*cifar.train_list, *cifar.test_list, (cifar.meta["filename"], cifar.meta["md5"])]
    return not all(datasets.utils.check_integrity(root / cifar.base_folder / file, md5) for file, md5 in batches)


@contextmanager
def _downloading(name: str, root: Path, needed: str) -> Iterator[Any]:
    from torchvision import datasets

    terminal.say(f"{name} is not in {root}; downloading it.")
    try:
        with files.locked(root / f".{name}.lock"):
            yield getattr(datasets, name)
    except (OSError, RuntimeError, HTTPException) as error:
        cause = " ".join(str(error).split())[:200]
        raise UsageError(
            f"Could not download {name}: {cause}\n"
            f"Check the network, or put {needed} in {root}, or set data.root to a folder that has them."
        ) from None


def _find_idx_files(name: str, root: Path) -> list[Path] | None:
    for folder in root, root / name / "raw", root / "raw":
        found = [[path for path in (folder / file, folder / f"{file}.gz") if path.is_file()] for file in _IDX_FILES]
        if all(found):
            return [paths[0] for paths in found]
    return None


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        return np.frombuffer(content, np.uint8, count=math.prod(shape), offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, OverflowError, zlib.error) as error:
        raise UsageError(f"{path} is not a whole IDX file ({error}). Delete it or fetch it again.") from None
