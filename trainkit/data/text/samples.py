"""One tokenised sample, and a batch of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.info import IGNORED

Tokens = Sequence[int] | NDArray[Any]
TYPE_IDS = "token_type_ids"


@dataclass
class Sample:
    tokens: Tokens
    length: int
    """Before it was cut."""
    loss_mask: Sequence[bool] | NDArray[Any] | None = None
    """For a chat, whether each token counts in the loss."""
    text: str = ""
    """What is kept of the original, for the report."""
    per_token: Mapping[str, Tokens] = field(default_factory=dict)
    """Further arrays with a value for each token."""
    identity: str = ""
    """Rows in which it is equal are duplicates, and stay in one split. Only its hash is kept."""
    row: int | None = None
    """Its place in the table, where a row may give several samples."""


def padded(rows: Sequence[Tokens], pad_id: int, type_ids: Sequence[Tokens] | None = None) -> dict[str, torch.Tensor]:
    """A model's input, padded on the right. `type_ids` tell the two texts of a pair apart."""
    mask = stacked([np.ones(len(row)) for row in rows], 0)
    return {"input_ids": stacked(rows, pad_id), "attention_mask": mask} | (
        {TYPE_IDS: stacked(type_ids, 0)} if type_ids else {}
    )


def stacked(rows: Sequence[Tokens], fill: int) -> torch.Tensor:
    lengths = np.array([len(row) for row in rows])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    values = np.full(is_real.shape, fill, np.int64)
    values[is_real] = np.concatenate(rows)
    return torch.from_numpy(values)


def labelled_batch(samples: Sequence[Sample], targets: NDArray[Any], pad_id: int, are_pairs: bool) -> dict[str, Any]:
    """`meta` stays on the host, so that a task can plan by the lengths without waiting for the device."""
    type_ids = [sample.per_token[TYPE_IDS] for sample in samples] if are_pairs else None
    return {
        "input": padded([sample.tokens for sample in samples], pad_id, type_ids),
        "target": torch.from_numpy(targets),
        "meta": {"length": np.array([len(one.tokens) for one in samples]), "text": [one.text for one in samples]},
    }


def next_token_batch(samples: Sequence[Sample], pad_id: int) -> dict[str, Any]:
    """Each place's `target` is the token after it, or `IGNORED` if that is not scored."""
    inputs = padded([sample.tokens[:-1] for sample in samples], pad_id)
    target = np.full(inputs["input_ids"].shape, IGNORED, np.int64)
    for row, sample in zip(target, samples, strict=True):
        following = np.asarray(sample.tokens[1:], np.int64)
        row[: len(following)] = (
            following if sample.loss_mask is None else np.where(sample.loss_mask[1:], following, IGNORED)
        )
    lengths = np.array([len(sample.tokens) - 1 for sample in samples])
    meta = {"length": lengths, "loss_mask": target >= 0, "text": [sample.text for sample in samples]}
    return {"input": inputs, "target": torch.from_numpy(target), "meta": meta}
