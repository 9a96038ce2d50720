from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from trainkit.foundations.arguments import NonNegative
from trainkit.foundations.errors import UsageError

ClassWeights = Sequence[NonNegative] | Literal["balanced", "sqrt"] | None


def weight_tensor(weights: ClassWeights, classes: Sequence[str] | None, counts: Sequence[int] | None) -> Tensor | None:
    """`balanced` is inverse frequency, as in scikit-learn; `sqrt` is its square root."""
    if weights is None:
        return None
    if not isinstance(weights, str):
        if classes and len(weights) != len(classes):
            raise UsageError(f"task.class_weights has {len(weights)} numbers for {len(classes)} classes.")
        return torch.tensor(weights, dtype=torch.float32)
    if counts is None:
        raise UsageError(f"task.class_weights={weights} needs class counts, which this data lacks. Give a list.")
    present = torch.tensor(counts, dtype=torch.float64)
    inverse = torch.where(present > 0, present.sum() / (present.count_nonzero() * present), 1)
    return (inverse if weights == "balanced" else inverse.sqrt()).float()
