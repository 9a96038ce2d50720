import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations.arguments import BelowOne, PositiveInt
from trainkit.foundations.errors import UsageError

_ROTARY_BASE = 1000


class GPT(nn.Module):
    """A decoder-only transformer. It maps N×T tokens to N×T×V scores for the token that follows each.

    Args:
        layers: The number of transformer blocks.
        heads: The number of attention heads in each block.
        width: The length of a token's vector.
        dropout: The dropout probability on the embeddings and on each block's output.
        classic: GPT-2's design: learned positions, GELU and tied embeddings. Otherwise it has rotary positions,
            normalised queries and keys, squared ReLU and token shift, and learns much faster.
    """

    def __init__(
        self,
        vocab_size: int,
        context_length: int,
        layers: PositiveInt = 3,
        heads: PositiveInt = 4,
        width: PositiveInt = 128,
        dropout: BelowOne = 0.0,
        classic: bool = False,
    ) -> None:
        super().__init__()
        if width % (2 * heads):
            raise UsageError(f"model.width must be a multiple of {2 * heads}, which is twice model.heads.")
        self.context_length = context_length
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(context_length, width) if classic else None
        self.dropout = nn.Dropout(dropout)
        blocks = [Block(width, heads, context_length, dropout, classic) for _ in range(layers)]
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(width, bias=False)
        self.head = nn.Linear(width, vocab_size, bias=False)

        outputs: list[Tensor] = [layer.weight for block in blocks for layer in (block.attention.out, block.down)]
        if classic:
            self.head.weight = self.tokens.weight
            for parameter in self.parameters():
                if parameter.ndim == 2:
                    nn.init.normal_(parameter, std=0.02)
            for matrix in outputs:
                nn.init.normal_(matrix, std=0.02 / math.sqrt(2 * layers))
        else:  # each block starts as the identity, and the first guess is uniform
            for matrix in *outputs, self.head.weight:
                nn.init.zeros_(matrix)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Padding is on the right, where no real token attends to it. So the mask is not needed."""
        if input_ids.shape[1] > self.context_length:
            raise UsageError(f"This model takes {self.context_length} tokens at once. Lower data.max_length.")
        x = self.tokens(input_ids)
        if self.positions is not None:
            x = x + self.positions(torch.arange(x.shape[1], device=x.device))
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, context_length: int, dropout: float, classic: bool) -> None:
        super().__init__()
        self.before_attention = nn.LayerNorm(width, bias=False) if classic else ShiftedNorm(width)
        self.attention = Attention(width, heads, context_length, is_rotary=not classic)
        self.before_mlp = nn.LayerNorm(width, bias=False) if classic else ShiftedNorm(width)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.activation: Any = F.gelu if classic else squared_relu
        self.down = nn.Linear(4 * width, width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.before_attention(x)))
        return x + self.dropout(self.down(self.activation(self.up(self.before_mlp(x)))))


class Attention(nn.Module):
    turns: Tensor | None

    def __init__(self, width: int, heads: int, context_length: int, is_rotary: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        speeds = _ROTARY_BASE ** -torch.linspace(0, 1, width // heads // 2)
        angles = torch.outer(torch.arange(context_length), speeds).repeat(1, 2)
        signs = torch.tensor([-1, 1]).repeat_interleave(len(speeds))
        turns = torch.stack([angles.cos(), angles.sin() * signs])[:, :, None]
        self.register_buffer("turns", turns if is_rotary else None, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)  # each (N, T, heads, size)
        if self.turns is not None:
            cos, sin = self.turns[:, : x.shape[1]]
            query, key = (rotated(normalised(one), cos, sin).type_as(value) for one in (query, key))
        query, key, value = (one.transpose(1, 2) for one in (query, key, value))
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class ShiftedNorm(nn.Module):
    """Normalises, and then takes a learned share of each channel from the token before (RWKV's token shift)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.linspace(0, 0.8, width))

    def forward(self, x: Tensor) -> Tensor:
        x = normalised(x)
        return torch.lerp(x, F.pad(x, (0, 0, 1, -1)), self.share.type_as(x))


def normalised(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Channels i and i + size/2 are a point in a plane, which turns further with each position."""
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)


def squared_relu(x: Tensor) -> Tensor:
    return F.relu(x).square()
