"""Each sample's nearest others, without a matrix of all pairs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.foundations import terminal

_MOST_DIMENSIONS = 128
_PAIRS_AT_ONCE = 1 << 24


class Neighbours(NamedTuple):
    similarities: Tensor
    """N×K cosines, highest first."""
    rows: Tensor


def nearest(features: Tensor, count: int) -> Neighbours:
    """The search goes through every pair, a block at a time, along the directions in which the features vary most."""
    centred = features - features.mean(0)
    if len(features) ** 2 > _PAIRS_AT_ONCE and features.shape[1] > _MOST_DIMENSIONS:
        _, directions = torch.linalg.eigh((centred.T @ centred).double())
        searched = F.normalize(centred @ directions[:, -_MOST_DIMENSIONS:].float(), dim=1)
    else:
        searched = F.normalize(centred, dim=1)
    units = F.normalize(features, dim=1, out=centred)

    count = min(count, len(features) - 1)
    found = Neighbours(torch.empty(len(features), count), torch.empty(len(features), count, dtype=torch.long))
    blocks = torch.arange(len(features)).split(max(1, min(_PAIRS_AT_ONCE // len(features), 1024)))
    for block in terminal.with_progress(blocks, len(blocks), "Finding neighbours"):
        rows = (searched[block] @ searched.T).scatter_(1, block[:, None], -torch.inf).topk(count).indices
        found.similarities[block], order = (units[rows] @ units[block, :, None])[..., 0].sort(
            descending=True, stable=True
        )
        found.rows[block] = rows.gather(1, order)
    return found
