"""Small components, written as a user would write them."""

import os
import random
import signal
import time
from dataclasses import dataclass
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


class PixelNet(nn.Conv2d):
    def __init__(self, num_classes: int):
        super().__init__(3, num_classes, 1)


class Gan(trainkit.Task):
    """For `net`, which turns 4 numbers into 3. The generator's update comes every second step."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))

    def updates(self, model):
        return [trainkit.Update("critic", self.critic, self.judge), trainkit.Update("generator", model, self.fool, 2)]

    def judge(self, model, batch):
        real = batch[0][:, :3]
        return F.softplus(-self.critic(real)).mean() + F.softplus(self.critic(model(batch[0]))).mean()

    def fool(self, model, batch):
        return F.softplus(-self.critic(model(batch[0]))).mean()

    eval_step = fool


class Sentences(Dataset):
    """Rows of 3 to 8 tokens, whose class is the first token's."""

    classes = ("even", "odd")

    def __init__(self, count=40):
        generator = torch.Generator().manual_seed(count)
        self.rows = [torch.randint(1, 20, (3 + number % 6,), generator=generator) for number in range(count)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index], int(self.rows[index][0]) % 2


@dataclass(frozen=True)
class Tokens:
    ids: torch.Tensor
    mask: torch.Tensor


def collate_tokens(samples):
    ids = nn.utils.rnn.pad_sequence([row for row, _ in samples], batch_first=True)
    return Tokens(ids, ids > 0), torch.tensor([label for _, label in samples])


def collate_dict(samples):
    tokens, labels = collate_tokens(samples)
    return {"ids": tokens.ids, "mask": tokens.mask, "labels": labels}


def collate_ids(samples):
    tokens, labels = collate_tokens(samples)
    return tokens.ids, labels


@dataclass
class Scored:
    logits: torch.Tensor
    pooled: torch.Tensor


class TokenNet(nn.Module):
    """Takes `Tokens`, its fields as keywords, or the ids alone."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.head = nn.Linear(8, 2)

    def forward(self, ids, mask=None):
        if isinstance(ids, Tokens):
            ids, mask = ids.ids, ids.mask
        weights = (ids > 0 if mask is None else mask).float()[..., None]
        pooled = (self.embedding(ids) * weights).sum(1) / weights.sum(1)
        return Scored(self.head(pooled), pooled)


class TokenTask(trainkit.Task):
    def train_step(self, model, batch):
        return F.cross_entropy(model(batch[0]).logits, batch[1])


def partly_ignored(count):
    """Two targets for each sample. From the seventh on, every fourth sample has only one that counts."""
    targets = torch.stack([torch.arange(count) % 3, torch.arange(count) % 2], dim=1)
    targets[6::4, 1] = -100
    return targets


class CountsOnlyWhenNeeded(trainkit.Task):
    """Its loss is a mean over pairs of targets, so None is the right count for a batch that lacks none."""

    def train_step(self, model, batch):
        return F.cross_entropy(model(batch[0])[..., None].expand(-1, -1, 2), batch[1])

    def count_targets(self, model, batch):
        return None if (batch[1] >= 0).all() else (batch[1] >= 0).sum() / 2


class Pairs(trainkit.Task):
    """Pulls samples of one class together, at a learned temperature. It also has an ordinary loss of its own."""

    def __init__(self):
        super().__init__()
        self.sharpness = nn.Parameter(torch.ones(()))

    def train_step(self, model, batch):
        embeddings = model(batch[0])
        return {"embeddings": embeddings, "labels": batch[1], "loss": {"size": 0.1 * embeddings.square().mean()}}

    def whole_batch_loss(self, outputs):
        similarities = self.sharpness * outputs["embeddings"] @ outputs["embeddings"].T
        alike = (outputs["labels"][:, None] == outputs["labels"]).float()
        by_position = torch.linspace(1, 2, len(alike), device=alike.device)  # so that the order matters
        pairs = (by_position * F.binary_cross_entropy_with_logits(similarities, alike, reduction="none")).mean()
        return {"loss": {"pairs": pairs}, "samples": len(alike)}


def every_other(seed, epoch, size):
    return np.random.default_rng([seed, epoch]).permutation(np.arange(epoch % 2, size, 2))
