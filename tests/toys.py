"""Small components, written as a user would write them."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import Dataset, IterableDataset, TensorDataset, get_worker_info

import trainkit


def points(count=50, seed=0):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(count, 4, generator=generator)
    return TensorDataset(inputs, inputs[:, :3].argmax(1))


def net(seed=0, noisy=False):
    torch.manual_seed(seed)
    extras = [nn.BatchNorm1d(8), nn.Dropout(0.3)] if noisy else []
    return nn.Sequential(nn.Linear(4, 8), *extras, nn.Tanh(), nn.Linear(8, 3))


class Noisy(Dataset):
    """Draws from all three global generators."""

    classes = ("a", "b", "c")

    def __init__(self, count=50, poisoned=None):
        self.inputs, self.targets = points(count).tensors
        self.poisoned, self._read = poisoned, []

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        self._read.append(index)
        noise = torch.randn(4) + float(np.random.rand()) + random.random()
        return self.inputs[index] + (float("nan") if index == self.poisoned else 0.1) * noise, self.targets[index]


class Counting(IterableDataset):
    """The first input of each sample is its position."""

    def __init__(self, length=37, shards_itself=False):
        self.length, self.shards_itself, self.position = length, shards_itself, 0

    def __iter__(self):
        worker = get_worker_info() if self.shards_itself else None
        while self.position < self.length:
            self.position += 1
            if worker is None or self.position % worker.num_workers == worker.id:
                yield torch.cat([torch.tensor([self.position - 1.0]), torch.randn(3)]), self.position % 3
        self.position = 0


class ResumableCounting(Counting):
    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Broken(nn.Module):
    def __init__(self):
        raise KeyError("my own mistake")


class SelfTraining(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net()

    def training_step(self, batch):
        logits = self.net(batch[0])
        return F.cross_entropy(logits, batch[1]), {"spread": logits.abs().mean()}

    def validation_step(self, batch):
        return {"accuracy": (self.net(batch[0]).argmax(1) == batch[1]).float().mean()}


class TemperedLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, prediction, target):
        return F.cross_entropy(prediction / self.temperature, target)


class Watch(trainkit.Hook):
    def __init__(self):
        self.indices, self.gradients, self.batches = [], [], []

    def before_step(self, trainer):
        self.indices.append(trainer.indices)
        self.batches.append([part.batch for part in trainer.events.current.parts])

    def after_backward(self, trainer):
        self.gradients.append([p.grad.clone() for p in trainer.model.parameters() if p.grad is not None])


class Tally(trainkit.Hook):
    """State that depends on every step and on randomness."""

    logs = ("tally",)

    def __init__(self):
        self.total = 0.0

    def after_step(self, trainer):
        self.total += random.random()

    def before_epoch(self, trainer):
        self.total += random.random()

    def after_eval(self, trainer):
        trainer.log({"tally": self.total})

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Crash(Exception):
    pass


class Mishap(trainkit.Hook):
    """Happens once, while the file `armed` exists in the working directory."""

    def __init__(self, kind="signal", step=3, rank=0, event="after_step", only_in=""):
        self.kind, self.step, self.rank, self.event, self.only_in = kind, step, rank, event, only_in

    def setup(self, trainer):
        trainer.on(self.event, self._strike)

    def _strike(self, trainer):
        armed = Path("armed")
        if (trainer.step, trainer.rank) != (self.step, self.rank) or self.kind == "none" or not armed.exists():
            return
        if not trainer.run_dir.name.startswith(self.only_in):
            return
        if self.kind in ("signal", "crash", "kill", "wait"):
            armed.unlink()
        if self.kind in ("crash", "raise"):
            raise Crash("the mishap")
        if self.kind == "exit":
            os._exit(3)
        if self.kind == "wait":  # until the test has sent its signal
            Path("waiting").write_text(str(os.getpid()))
            while Path("waiting").exists():
                time.sleep(0.02)
        else:
            os.kill(os.getpid(), signal.SIGKILL if self.kind == "kill" else signal.SIGTERM)


def arm():
    Path("armed").touch()
