"""Rows that time training steps."""

import itertools
import statistics
import time
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import models, transforms

from bench import peers
from bench.clock import Timed, quietly
from trainkit import Data, Trainer
from trainkit.data import archives, benchmarks
from trainkit.data.split import Split
from trainkit.hooks import EMA
from trainkit.models.cnn import CNN
from trainkit.optim import OptimizerRecipe

LOOP_STEPS, FASHION_STEPS, FASHION_BATCH = 510, 50, 128


def chosen_peers(options):
    return {name: getattr(peers, name) for name in options.peers.split(",") if name}


def with_trainkit(model, optimizer, data, device, **settings):
    """Its default hooks and guards are on."""
    Trainer(model, data, optimizer=optimizer, steps=model.steps, device=device, **settings).fit()


class Ready(list):
    dataset = ()


class ReadySplit(Split):
    def __init__(self, batches):
        self._batches, self._next = batches, itertools.cycle(batches).__next__

    def __len__(self):
        return len(self._batches) * len(self._batches[0][1])

    def read(self, request):
        return self._next()

    def fingerprint(self):
        return ""


def loop_cost(options):
    batches = Ready((torch.randn(32, 64), torch.randint(10, (32,))) for _ in range(LOOP_STEPS))
    batches = Ready(tuple(tensor.to(options.device) for tensor in batch) for batch in batches)

    def run(train, data=lambda: batches):
        model = Timed(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)), LOOP_STEPS).to(options.device)
        with quietly(threads=1):
            train(model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), data(), options.device)
        return model.seconds_a_step() * 1e6

    contenders = {"bare loop": partial(run, peers.bare)}
    contenders["trainkit"] = partial(run, with_trainkit, lambda: Data(ReadySplit(batches), batch_size=32))
    return "µs a step", contenders | {name: partial(run, peer) for name, peer in chosen_peers(options).items()}


class PerSample(Dataset):
    """What torchvision's FashionMNIST class does with the usual transforms."""

    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        steps = [transforms.RandomCrop(28, padding=1), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        self.transform = transforms.Compose([*steps, transforms.Normalize(0.286, 0.353)])

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index, 0])), int(self.labels[index])


def batched_by_hand(images, labels, size=FASHION_BATCH):
    for rows in torch.randperm(len(labels), device=images.device).split(size):
        windows = F.pad(images[rows], [1] * 4).unfold(2, 28, 1).unfold(3, 28, 1)
        top, left = torch.randint(3, (2, len(rows)), device=images.device)
        batch = windows[torch.arange(len(rows), device=images.device), :, top, left]
        batch = torch.where(torch.rand(len(rows), 1, 1, 1, device=images.device) < 0.5, batch.flip(-1), batch)
        yield (batch / 255 - 0.286) / 0.353, labels[rows]


def fashion_model(steps, device, tuned=True):
    model = Timed(CNN((1, 28, 28), 10), steps).to(device)
    if tuned:
        model.to(memory_format=torch.channels_last)
    return model, torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True, fused=tuned or None)


def fashion(options):
    steps = FASHION_STEPS if options.device == "cpu" else 400
    data = benchmarks.fashion_mnist(options.fashion)
    images, labels = (
        array[: steps * FASHION_BATCH]
        for array in archives.read_idx_set("FashionMNIST", Path(options.fashion), []).train
    )
    resident = torch.tensor(images, device=options.device), torch.tensor(labels, device=options.device).long()
    on_gpu = options.device != "cpu"

    def run(train, source, tuned=True):
        model, optimizer = fashion_model(steps, options.device, tuned)
        with quietly():
            train(model, optimizer, source(), options.device)
        return FASHION_BATCH / model.seconds_a_step()

    def loader():
        return DataLoader(
            PerSample(images, labels), FASHION_BATCH, shuffle=True, num_workers=8 * on_gpu, pin_memory=on_gpu
        )

    contenders = {
        "hand loop, no data work": partial(run, peers.bare, lambda: [next(batched_by_hand(*resident))] * steps),
        "hand loop, batched and tuned": partial(run, peers.bare, lambda: batched_by_hand(*resident)),
        "trainkit": partial(run, with_trainkit, lambda: Data(data.train, batch_size=FASHION_BATCH)),
    }
    for name, peer in chosen_peers(options).items():
        contenders[f"{name}, as documented"] = partial(run, peer, loader, tuned=False)
        contenders[f"{name}, tuned"] = partial(run, peer, loader)
    return "images a second", contenders


def muon(options):
    train = benchmarks.fashion_mnist(options.fashion, crop_padding=0).train

    def run(name):
        model = Timed(CNN((1, 28, 28), 10, dropout=0), FASHION_STEPS)
        with quietly():
            data = Data(train, batch_size=FASHION_BATCH)
            with_trainkit(model, OptimizerRecipe(name), data, options.device, precision="auto")
        return 1e3 * model.seconds_a_step()

    return "ms for a step of fashion_fast", {name: partial(run, name) for name in ("sgd", "muon")}


def checkpoint_stall(options):
    def trained(**settings):
        data = Data(TensorDataset(torch.randn(2, 3, 32, 32), torch.arange(2)))
        return Trainer(models.resnet50(), data, hooks=[EMA()], device=options.device, **settings)

    def plain():
        trainer = trained(steps=1)
        with quietly():
            trainer.fit()
        parts = {"model": trainer.model, "ema": trainer.learner.averaged["ema"], "optimizer": trainer.optimizer}
        start = time.perf_counter()
        torch.save({name: part.state_dict() for name, part in parts.items()}, "plain.pt")
        return 1e3 * (time.perf_counter() - start)

    def in_background():
        """From the end of one step to the start of the next, with time between saves for the write to end."""
        trainer, ends, stalls = trained(steps=5, checkpoint_every="1steps", eval_every=None, log_every="9steps"), [], []
        trainer.on("after_step", lambda _: (trainer.session.checkpointer.wait(), ends.append(time.perf_counter())))
        trainer.on("before_step", lambda _: stalls.extend(time.perf_counter() - end for end in ends[-1:]))
        with quietly():
            trainer.fit()
        return 1e3 * statistics.median(stalls)

    return "ms of stall", {"torch.save": plain, "trainkit": in_background}
