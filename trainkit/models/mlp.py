import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from trainkit.foundations.arguments import BelowOne, PositiveInt


class MLP(nn.Module):
    """Dense layers on the flattened input.

    Args:
        hidden: Width of each hidden layer.
        dropout: Probability of dropping a hidden unit.
        batch_norm: Normalise each hidden layer.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: PositiveInt,
        hidden: Sequence[PositiveInt] = (128,),
        dropout: BelowOne = 0.0,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        widths = [math.prod(input_shape), *hidden]
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in pairwise(widths):
            layers.append(nn.Linear(inputs, outputs))
            if batch_norm:
                layers.append(nn.BatchNorm1d(outputs))
            layers.append(nn.ReLU())
            if dropout:
                layers.append(nn.Dropout(dropout))
        self.backbone = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs))
