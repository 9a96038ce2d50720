"""Estimates the memory of training a transformer from its layers' shapes, and chooses what fits.

It needs no values, so the model may be on the meta device. Tests hold it against counts on fake tensors.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from trainkit.data.split import Split
from trainkit.engine.blocks import blocks_of
from trainkit.engine.settings import Settings
from trainkit.foundations.heads import find_head
from trainkit.foundations.model_calls import LOGITS_AT_ONCE, is_decoder

_BYTES_OF_THE_PROCESS = 1.0e9  # CUDA's context, or on a CPU the interpreter and its libraries
_FRAGMENTATION = 1.1
_BYTES_OF_A_LOGIT = 12  # in fp32, with its log-softmax and its gradient
_STATES_OF_A_WEIGHT = 3  # the gradient, and Adam's two moments


class MemoryPlan(NamedTuple):
    micro_batch_tokens: int | None
    """None where no batch needs dividing."""
    activation_checkpointing: bool
    eval_batch_size: int | None
    estimated_bytes: int


@dataclass(frozen=True)
class Footprint:
    """In bytes. What belongs to activations is for each token."""

    fixed: float
    kept: float
    """What all blocks keep for the backward pass."""
    largest_block: float
    block_inputs: float
    vocab_size: int
    most_logits: float
    longest: int
    """The tokens of the longest sample."""

    @staticmethod
    def of(model: nn.Module, settings: Settings, precision: str, longest: int, ranks: int) -> "Footprint":
        blocks = blocks_of(model, settings.blocks)
        is_sharded = settings.parallel == "fsdp" and ranks > 1
        copies = _STATES_OF_A_WEIGHT + (ranks > 1 and not is_sharded)  # DDP's buckets
        state = sum(one.nbytes * (1 + copies * one.requires_grad) for one in model.parameters())
        if is_sharded:  # what lies outside the blocks stays gathered, as do two blocks at a time
            sizes = [
                sum(one.nbytes * (1 + one.requires_grad) for one in part.parameters()) for part in (model, *blocks)
            ]
            state = state // ranks + sizes[0] - sum(sizes[1:]) + 2 * max(sizes[1:], default=0)
        casts = sum(2 * one.numel() for one in model.parameters() if one.dtype == torch.float32 and precision != "fp32")
        head: Any = find_head(model)
        # Training a few rows of the embedding takes a whole copy of it, and that copy's gradient.
        has_trained_rows = any("trainable_tokens" in name for name, _ in model.named_parameters())
        rows = 3 * head.weight.nbytes if has_trained_rows else 0
        by_block = [_kept_by(block, precision, longest) for block in blocks]
        return Footprint(
            fixed=state + casts + rows,
            kept=sum(kept for kept, _ in by_block),
            largest_block=max((kept for kept, _ in by_block), default=0),
            block_inputs=sum(inputs for _, inputs in by_block),
            vocab_size=getattr(head, "out_features", 0),
            most_logits=LOGITS_AT_ONCE if is_decoder(model) and model.chunks_logits else math.inf,
            longest=longest,
        )

    def peak(self, tokens: int, checkpointing: bool) -> int:
        """The backward pass through a block needs a little more than that block has kept."""
        per_token = (self.block_inputs + self.largest_block if checkpointing else self.kept) + self.largest_block / 4
        logits = _BYTES_OF_A_LOGIT * min(tokens * self.vocab_size, self.most_logits)
        return int(_BYTES_OF_THE_PROCESS + _FRAGMENTATION * (self.fixed + tokens * per_token + logits))

    def tokens_in_a_pass(self, settings: Settings, share: int, budget: int | None) -> int:
        """At most, if a rank has `share` samples in a step."""
        samples = min(share, settings.micro_batch_size) if isinstance(settings.micro_batch_size, int) else share
        return min(samples * self.longest, max(budget, self.longest) if budget else share * self.longest)

    def plan(self, settings: Settings, share: int, memory: float) -> MemoryPlan:
        """For `share` samples in a step. Checkpointing costs a forward pass, so it is the last resort.

        If nothing fits, the plan is the smallest one.
        """
        wanted = settings.micro_batch_tokens
        whole = self.tokens_in_a_pass(settings, share, None)
        least = self.tokens_in_a_pass(settings, share, self.longest if wanted == "auto" else wanted)
        checkpointing = settings.activation_checkpointing is True
        if settings.activation_checkpointing == "auto":
            checkpointing = self.kept > self.largest_block and self.peak(least, False) > memory
        tokens = least
        if wanted == "auto":
            fitting = (n for n in range(whole, least, -self.longest) if self.peak(n, checkpointing) <= memory)
            tokens = next(fitting, least)
        if tokens == whole and not isinstance(wanted, int):
            return MemoryPlan(None, checkpointing, None, self.peak(tokens, checkpointing))
        # Evaluation keeps nothing, so it needs less than training does with checkpointing.
        limit = min(memory, self.peak(tokens, checkpointing))
        samples = next((n for n in range(share, 1, -1) if self.peak(n * self.longest, True) <= limit), 1)
        budget = wanted if isinstance(wanted, int) else tokens
        return MemoryPlan(budget, checkpointing, samples, self.peak(tokens, checkpointing))


def longest_sample(splits: Mapping[str, Any]) -> int | None:
    """In tokens. None for data that is not text."""
    lengths = [split.token_counts() if isinstance(split, Split) else None for split in splits.values()]
    return None if any(one is None for one in lengths) else max(int(one.max()) for one in lengths)  # type: ignore[union-attr]


def _kept_by(block: nn.Module, precision: str, longest: int) -> tuple[float, float]:
    """For each token: what a block keeps for the backward pass, and the size of its input."""
    size = 4 if precision == "fp32" else 2
    layers = list(_dense_layers(block))
    width = layers[0][0] if layers else 0
    # Activations, products and attention keep about one and a half times what the dense layers give out.
    outputs = 1.5 * sum(outputs for _, outputs, _ in layers)
    # Without autocast, layers that read one tensor share it. With it, each keeps a copy of its own.
    inputs = sum(inputs for inputs, _, trains in layers if trains) * (0.5 if precision == "fp32" else 1)
    norms, packing_mask = 2 * 4 * width, size * longest
    return size * (outputs + inputs) + norms + packing_mask, 4 * width


def _dense_layers(module: Any) -> Iterator[tuple[int, int, bool]]:
    """The width of each one's input and output, and whether it trains. A layer with an adapter counts once."""
    trains = any(one.requires_grad for one in module.parameters())
    if hasattr(module, "in_features"):
        yield module.in_features, module.out_features, trains
        return
    for weight in module.parameters(recurse=False):
        if weight.ndim == 2:
            yield weight.shape[0], weight.shape[1], trains
        elif weight.ndim == 3:  # a mixture's experts, of which a token meets a few
            count = getattr(getattr(module, "config", None), "num_experts_per_tok", 1)
            yield from [(weight.shape[2], weight.shape[1], trains)] * count
    for child in module.children():
        yield from _dense_layers(child)
