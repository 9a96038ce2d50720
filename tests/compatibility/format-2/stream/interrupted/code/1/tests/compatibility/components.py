"""A user's own code, which stored configs name by import path. Changing it invalidates the stored runs."""

import torch
from torch import nn
from torch.utils.data import IterableDataset


class Points(IterableDataset):
    """Noisy points in a new order on each pass, with a position to resume from."""

    classes = ("x", "y", "z")

    def __init__(self, count):
        unit = torch.rand(count, 4, generator=torch.Generator().manual_seed(count))
        self.points = 20 * unit - 10  # large enough for gradients to overflow in fp16 at first
        self.epoch = 0
        self.position = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = torch.randperm(len(self.points), generator=torch.Generator().manual_seed(self.epoch))
        while self.position < len(order):
            point = self.points[order[self.position]]
            self.position += 1
            yield point + torch.rand(4), int(point[:3].argmax())
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Segmenter(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(
            nn.Conv2d(3, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
            nn.GELU(),
            nn.Dropout2d(0.1),
            nn.Conv2d(4, num_classes, 1),
        )
