"""The row that times reading and augmenting JPEG files, on one core."""

import time
from functools import partial
from itertools import islice

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from bench.clock import quietly
from trainkit.data.files.folder import Folder
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition
from trainkit.foundations.group import Group

SIZE, BATCH, BATCHES = 160, 32, 30
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def rate(batches, device):
    with quietly(threads=1):
        batches = iter(batches())
        next(batches)
        start = time.perf_counter()
        count = sum(len(images) for images, _ in islice(batches, BATCHES))
        if device == "cuda":
            torch.cuda.synchronize()
        return count / (time.perf_counter() - start)


def jpeg_folder(options):
    def image_folder():
        steps = [transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        steps.append(transforms.Normalize(MEAN, STD))
        loader = DataLoader(datasets.ImageFolder(options.photos, transforms.Compose(steps)), BATCH, shuffle=True)
        return ((images.to(options.device), labels) for images, labels in loader)

    def trainkit(cache):
        data = Folder(root=options.photos, image_size=SIZE, crop_area=(0.08, 1), val_fraction=0, cache=cache).load()
        data.batch_size = BATCH
        loader = loaders_for(data, 0, torch.device(options.device), Group())["train"]
        return (parts[0].batch for parts in loader.steps(range(BATCHES + 1), BatchPartition()))

    return "images a second", {
        "ImageFolder": partial(rate, image_folder, options.device),
        "trainkit": partial(rate, partial(trainkit, True), options.device),
        "trainkit, cache off": partial(rate, partial(trainkit, False), options.device),
    }
