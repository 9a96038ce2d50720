"""Runs a model that scores each token on texts of any length, in overlapping windows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainkit.data.split import Indices
from trainkit.data.text.lengths import groups_by_length
from trainkit.data.text.samples import stacked
from trainkit.data.text.tagging import backend_of
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.foundations.nested import to_device

_OVERLAP = 1 / 3
_MOST_TOKENS_IN_A_PASS = 1 << 15


class SlidingWindows(NamedTuple):
    length: int
    opening: int
    closing: int
    """How many tokens the tokenizer adds before and after a text. Each window has them."""

    @staticmethod
    def of(text: Tokenization) -> "SlidingWindows":
        added, opening = backend_of(text.tokenizer).num_special_tokens_to_add(False), len(text.tokenizer.opening)
        if text.max_length <= added:
            raise UsageError(f"data.max_length must be above {added}, as the tokenizer adds tokens.")
        return SlidingWindows(text.max_length, opening, added - opening)

    def scores(self, model: Any, input_ids: Tensor, lengths: Indices, single_pass: bool = False) -> Tensor:
        """A row for each token of the texts, end to end. It is from the window in which the token is most central."""
        device = input_ids.device
        windows = [
            (row * input_ids.shape[1] + places, is_kept)
            for row, length in enumerate(lengths.tolist())
            for places, is_kept in self._windows(length)
        ]
        groups = [np.arange(len(windows))]
        if not single_pass:
            most = max(_MOST_TOKENS_IN_A_PASS // self.length, 1)
            groups = groups_by_length(np.array([len(places) for places, _ in windows]), device)
            groups = [part for group in groups for part in np.array_split(group, math.ceil(len(group) / most))]
        scores, origins = [], []
        for group in groups:
            places, is_kept = (stacked([windows[one][part] for one in group], -1).numpy() for part in (0, 1))
            plan = np.maximum(places, 0), (places >= 0).astype(np.int64), np.flatnonzero(is_kept > 0)
            sources, mask, kept = (to_device(torch.from_numpy(one), device) for one in plan)
            output = call_model(model, {"input_ids": input_ids.flatten()[sources], "attention_mask": mask})
            scores.append(scores_of(output).flatten(0, 1)[kept])
            origins.append(places[is_kept > 0])
        return torch.cat(scores)[to_device(torch.from_numpy(np.concatenate(origins).argsort()), device)]

    def _windows(self, length: int) -> Iterator[tuple[Indices, Any]]:
        """The places of each one's tokens in the text, and which of them take their scores from it."""
        room, end = min(length, self.length) - self.opening - self.closing, length - self.closing
        beyond = max(length - self.length, 0)
        count = 1 + math.ceil(beyond / max(int(room * (1 - _OVERLAP)), 1))
        starts = self.opening + np.linspace(0, beyond, count).round().astype(np.int64)
        cuts = [0, *((starts[:-1] + room + starts[1:]) // 2), length]
        for start, low, high in zip(starts, cuts, cuts[1:], strict=False):
            places = np.r_[: self.opening, start : start + room, end:length].astype(np.int64)
            yield places, (low <= places) & (places < high)
