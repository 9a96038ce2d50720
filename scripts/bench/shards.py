"""The rows on shards: reading them, against the webdataset package; the index's memory; and resuming."""

import io
import random
import tarfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from bench.clock import quietly
from bench.loading import BATCH, BATCHES, MEAN, SIZE, STD, rate
from trainkit.data.loaders import loaders_for
from trainkit.data.order import BatchPartition
from trainkit.data.shards.images import Shards
from trainkit.data.shards.text import LabelledTextShards
from trainkit.data.text.tokenizers import Characters, Tokenization
from trainkit.foundations.group import Group

SHARD_SAMPLES = 10_000
LETTERS = Tokenization(Characters("0123456789"), max_length=16)


def photo_tars(options):
    paths = sorted(Path(options.photos).glob("*/*.jpg"))
    random.Random(0).shuffle(paths)
    classes = sorted({path.parent.name for path in paths})
    samples = [{"jpg": path.read_bytes(), "cls": b"%d" % classes.index(path.parent.name)} for path in paths]
    return against_webdataset(options, "photos", samples, SIZE)


def small_tars(options):
    """Decoding costs little here, so the reader's own work shows."""
    samples = [{"jpg": noise(number, 32), "cls": b"%d" % (number % 10)} for number in range(4000)]
    return against_webdataset(options, "small", samples, 32)


def against_webdataset(options, folder, samples, size):
    import webdataset

    tars = [str(write_tar(Path(folder, f"{shard}.tar"), samples[shard::8])) for shard in range(8)]

    def theirs():
        steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        augment = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
        # Its buffer fills while it yields, and a large one would be timed reading samples that are not counted.
        shuffled = webdataset.WebDataset(tars, shardshuffle=8).shuffle(100, initial=100)
        batches = shuffled.decode("pil").to_tuple("jpg", "cls").map_tuple(augment, None).batched(BATCH)
        return ((images.to(options.device), labels) for images, labels in batches)

    def ours(**settings):
        data = Shards(root=folder, image_size=size, crop_area=(0.08, 1), val_fraction=0, **settings).load()
        data.batch_size = BATCH
        loader = loaders_for(data, 0, torch.device(options.device), Group())["train"]
        return (parts[0].batch for parts in loader.steps(range(BATCHES + 1), BatchPartition()))

    contenders = {"webdataset": theirs, "trainkit": ours, "trainkit, resolution=null": partial(ours, resolution=None)}
    return "images a second", {name: partial(rate, batches, options.device) for name, batches in contenders.items()}


def index_memory(options):
    def bytes_a_sample(source, at_the_peak):
        tracemalloc.start()
        with quietly():
            data = source.load()
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return (peak if at_the_peak else held) / (len(data.train) + len(data.val))

    contenders = {}
    for name, source in large_sets(options).items():
        contenders[name] = partial(bytes_a_sample, source, False)
        contenders[f"{name}, peak while loading"] = partial(bytes_a_sample, source, True)
    return "bytes a sample", contenders


def resume(options):
    def seconds(source, samples_done):
        """All that a resumed run does for its data: it loads it, checks that it is the same, and reads on."""
        began = time.perf_counter()
        with quietly(threads=1):
            data = source.load()
            data.identity()
            loader = loaders_for(data, 0, torch.device("cpu"), Group())["train"]
            next(loader.steps(range(samples_done // data.batch_size, loader.steps_per_epoch), BatchPartition()))
        spent = time.perf_counter() - began
        loader.close()
        return spent

    sets = large_sets(options).items()
    contenders = {
        f"{name}, {done:,} in": partial(seconds, one, done) for name, one in sets for done in (0, options.samples)
    }
    return "seconds to the next batch", contenders


def large_sets(options):
    """A tenth more than `--samples`. Indexing so many would take long, so every shard is a link to one file."""
    if not Path("large").exists():
        # Validation has samples of its own, since its copies would be left out of training.
        numbers = range(2 * SHARD_SAMPLES)
        samples = [{"jpg": noise(n, 8), "txt": b"%d" % n, "cls": b"%d" % (n % 1000)} for n in numbers]
        write_tar(Path("large/val/0.tar"), samples[SHARD_SAMPLES:])
        shard = write_tar(Path("linked.tar"), samples[:SHARD_SAMPLES]).absolute()
        Path("large/train").mkdir()
        for number in range(options.samples * 11 // 10 // SHARD_SAMPLES):
            Path(f"large/train/{number:05}.tar").symlink_to(shard)
    sources = {
        "images": Shards(root="large", image_size=8),
        "texts": LabelledTextShards(root="large", expected_text=LETTERS),
    }
    with quietly():
        for source in sources.values():
            source.load()
    return sources


def noise(seed, side):
    content = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)).save(content, "JPEG")
    return content.getvalue()


def write_tar(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for number, sample in enumerate(samples):
            for extension, content in sample.items():
                header = tarfile.TarInfo(f"{number:06}.{extension}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))
    return path
