"""One tokenised sample, and a batch of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.info import IGNORED

Tokens = Sequence[int] | NDArray[Any]


@dataclass
class Sample:
    tokens: Tokens
    length: int
    """Before it was cut."""
    scored: Sequence[bool] | NDArray[Any] | None = None
    """For a chat, whether each token counts in the loss."""
    text: str = ""
    """What is kept of the original, for the report."""
    labels: tuple[str, ...] = ()


def padded(rows: Sequence[Tokens], pad_id: int) -> dict[str, torch.Tensor]:
    """A model's input, padded on the right."""
    lengths = np.array([len(row) for row in rows])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(is_real.shape, pad_id, np.int64)
    ids[is_real] = np.concatenate(rows)
    return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(is_real.astype(np.int64))}


def labelled_batch(samples: Sequence[Sample], targets: NDArray[Any], pad_id: int) -> dict[str, Any]:
    """`meta` stays on the host, so that a task can plan by the lengths without waiting for the device."""
    return {
        "input": padded([sample.tokens for sample in samples], pad_id),
        "target": torch.from_numpy(targets),
        "meta": {"length": np.array([len(one.tokens) for one in samples]), "text": [one.text for one in samples]},
    }


def next_token_batch(samples: Sequence[Sample], pad_id: int) -> dict[str, Any]:
    """Each place's `target` is the token after it, or `IGNORED` if that is not scored."""
    inputs = padded([sample.tokens[:-1] for sample in samples], pad_id)
    target = np.full(inputs["input_ids"].shape, IGNORED, np.int64)
    for row, sample in zip(target, samples, strict=True):
        following = np.asarray(sample.tokens[1:], np.int64)
        row[: len(following)] = following if sample.scored is None else np.where(sample.scored[1:], following, IGNORED)
    lengths = np.array([len(sample.tokens) - 1 for sample in samples])
    return {"input": inputs, "target": torch.from_numpy(target), "meta": {"length": lengths, "scored": target >= 0}}
