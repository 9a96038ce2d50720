"""Cross-entropy over a large vocabulary, a few tokens at a time. All the logits of a long batch take gigabytes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from trainkit.foundations.model_calls import LOGITS_AT_ONCE


# Each number of chunks would need its own graph.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def token_losses(head: Callable[[Tensor], Tensor], states: Tensor, targets: Tensor, vocab_size: int) -> Tensor:
    """`head` maps K×H `states` to K×V logits. With several chunks, the backward pass computes each one's again."""

    def losses(states: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(head(states).float(), targets, reduction="none")

    size = max(1, LOGITS_AT_ONCE // vocab_size)
    if len(targets) <= size:
        return losses(states, targets)
    chunks = zip(states.split(size), targets.split(size), strict=True)
    return torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks])
