"""A whole project in one file: a data set, a model, a loss and a hook."""

import torch
from torch import nn

import trainkit


class Spirals(torch.utils.data.Dataset):
    classes = ("left", "right")

    def __init__(self, count: int, noise: float = 0.0):
        self.angles = torch.linspace(1, 7, count)
        self.targets = torch.arange(count) % 2
        self.noise = noise

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        angle, target = self.angles[index], self.targets[index]
        point = torch.stack([angle.cos(), angle.sin()]) * angle / 4 * (2 * target - 1)
        return point + self.noise * torch.randn(2), target  # trainkit seeds each sample


@trainkit.register("model", "spiral_net")
class SpiralNet(nn.Sequential):
    def __init__(self, num_classes: int, width: int = 32):  # num_classes comes from the data
        super().__init__(
            nn.Linear(2, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, num_classes)
        )


def focal_loss(logits, target, gamma: float = 2.0):
    loss = nn.functional.cross_entropy(logits, target, reduction="none")
    return ((1 - (-loss).exp()) ** gamma * loss).mean()


class StopWhenGoodEnough(trainkit.Hook):
    def __init__(self, accuracy: float, times: int = 2):
        self.accuracy, self.times, self.reached = accuracy, times, 0

    def after_eval(self, trainer):
        self.reached += trainer.metrics["val/accuracy"] >= self.accuracy
        if self.reached >= self.times:
            trainer.stop("good enough")

    def state_dict(self):
        return {"reached": self.reached}

    def load_state_dict(self, state):
        self.reached = state["reached"]
