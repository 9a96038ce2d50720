from torch import nn


class Net(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Flatten(), nn.Linear(64, 6), nn.GELU(), nn.Linear(6, num_classes))
