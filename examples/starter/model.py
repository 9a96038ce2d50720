"""The model: any torch.nn.Module. Its arguments are the keys under `model` in conf/config.yaml."""

from torch import nn


class Forecaster(nn.Module):
    def __init__(self, past: int, horizon: int, width: int = 64):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(past, width), nn.GELU(), nn.Linear(width, horizon))

    def forward(self, history):
        return self.layers(history)
