"""Finds the special tokens of a chat template that a published model never learned. LoRA alone cannot teach them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.foundations.errors import UsageError

_COSINE_OF_TWINS = 0.999  # SmolLM2-Instruct stops well, with a row that is 0.991 from the unused ones
_ROWS_AT_ONCE = 4096


@torch.no_grad()
def untrained_tokens(network: Any, tokenizer: Any) -> list[int]:
    """All the template's special tokens, if the model does not stop at an end token or has no real row for it."""
    end_ids = getattr(tokenizer, "end_ids", None)
    if not end_ids:
        return []
    head = network.get_output_embeddings().weight
    if beyond := [one for one in end_ids if one >= len(head)]:
        raise UsageError(
            f"The chat template ends answers with {tokenizer.decode(beyond[:1])}, which the model does not have. "
            "Name another with data.chat_template."
        )
    stop_ids = tokenizer.stop_ids or [tokenizer.end_id]
    if all(one in stop_ids and (head.is_meta or _stands_out(head, one)) for one in end_ids):
        return []
    added = tokenizer.backend.get_added_tokens_decoder()
    written = [number for number, token in added.items() if token.content in tokenizer.chat_template]
    return sorted(one for one in {*end_ids, *written} if one < len(head))


def _stands_out(head: Tensor, token: int) -> bool:
    """Training moves all the rows that are never a target in the same direction, so they end up alike, or blank."""
    row = F.normalize(head[token].float(), dim=0)
    parts = head.split(_ROWS_AT_ONCE)
    return sum(int((F.normalize(part.float()) @ row > _COSINE_OF_TWINS).sum()) for part in parts) == 1
