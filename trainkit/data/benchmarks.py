"""The standard small image sets, held in memory."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from trainkit.data import archives
from trainkit.data.archives import Archive, Labelled
from trainkit.data.augment import Augment
from trainkit.data.bundle import Data
from trainkit.data.holdout import Holdout
from trainkit.data.in_memory import InMemoryImages
from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.arguments import BelowOne, Count, Fraction, PositiveInt

_GARMENTS = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
_SAMPLES_FOR_STATISTICS = 2000


def digits(
    val_fraction: BelowOne = 0.2,
    crop_padding: Count = 0,
    erase: Fraction = 0.0,
    image_size: PositiveInt | None = None,
) -> Data:
    """1,797 handwritten digits of 8×8 pixels, from scikit-learn. Needs no download.

    Args:
        val_fraction: Share of each class that is held out for validation; 0 for none.
        crop_padding: Shift each image by up to this many pixels.
        erase: The probability of random erasing, which blanks a box in the image.
        image_size: Enlarge the images, for models that need more pixels.
    """
    return _to_data(archives.read_digits(), val_fraction, Augment(crop_padding, erase=erase), image_size)


def _downloadable(summary: str, read: Callable[[Path], Archive], padding: int, flips: bool) -> Callable[..., Data]:
    def source(
        root: str = "datasets",
        val_fraction: BelowOne = 0.0,
        crop_padding: Count = padding,
        flip: bool = flips,
        color_jitter: Fraction = 0.0,
        erase: Fraction = 0.0,
        image_size: PositiveInt | None = None,
    ) -> Data:
        """
        Args:
            root: The folder that holds the files, or that they are downloaded to.
            val_fraction: Cut `val` from the training set, and make the official test set `test`.
                With 0, the official test set is `val`.
            crop_padding: Shift each image by up to this many pixels.
            flip: Mirror half of the images.
            color_jitter: Scale brightness, contrast and saturation by 1 ± this.
            erase: The probability of random erasing, which blanks a box in the image.
            image_size: Enlarge the images, for models that need more pixels.
        """
        augment = Augment(crop_padding, flip, color_jitter=color_jitter, erase=erase)
        return _to_data(read(Path(root).expanduser()), val_fraction, augment, image_size)

    source.__doc__ = f"{summary}\n{source.__doc__}"
    return source


mnist = _downloadable(
    "MNIST: 70,000 handwritten digits of 28×28 pixels.",
    lambda root: archives.read_idx_set("MNIST", root, list("0123456789")),
    padding=1,
    flips=False,
)
fashion_mnist = _downloadable(
    "Fashion-MNIST: 70,000 garments of 28×28 pixels, in 10 classes.",
    lambda root: archives.read_idx_set("FashionMNIST", root, _GARMENTS),
    padding=1,
    flips=True,
)
cifar10 = _downloadable(
    "CIFAR-10: 60,000 photos of 32×32 pixels, in 10 classes.",
    lambda root: archives.read_cifar("CIFAR10", root),
    padding=4,
    flips=True,
)
cifar100 = _downloadable(
    "CIFAR-100: 60,000 photos of 32×32 pixels, in 100 classes.",
    lambda root: archives.read_cifar("CIFAR100", root),
    padding=4,
    flips=True,
)


def _to_data(archive: Archive, val_fraction: float, augment: Augment, image_size: int | None) -> Data:
    images, labels = archive.train
    _, channels, height, width = images.shape
    size = (image_size or height, image_size or width)
    sample = images[:_SAMPLES_FOR_STATISTICS] / 255
    mean, std = (tuple(statistic((0, 2, 3)).round(4).tolist()) for statistic in (sample.mean, sample.std))
    preprocessing = Preprocessing(channels, mean, std, size)

    def split(part: Labelled | None, augment: Augment | None = None) -> InMemoryImages | None:
        if part is None:
            return None
        pixels, targets = torch.from_numpy(part[0].copy()), torch.from_numpy(part[1].astype(np.int64))
        return InMemoryImages(pixels, targets, preprocessing, augment or Augment())

    train, val, test = archive.train, archive.test, None
    if val_fraction:
        held = Holdout(val_fraction).by_position(labels.astype(np.int64))
        train, val, test = (images[~held], labels[~held]), (images[held], labels[held]), archive.test
    info = DataInfo(archive.classes, input_shape=(channels, *size), preprocessing=preprocessing)
    return Data(split(train, augment), split(val), split(test), info=info)
