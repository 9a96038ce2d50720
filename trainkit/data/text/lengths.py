"""Two ways to waste little on padding. Both only rearrange a micro-batch, and plan on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Lengths = NDArray[np.int64]

_TOKENS_LIKE_A_PASS = {"cpu": 100, "accelerator": 8000}
"""A further forward and backward pass costs about as much as this many tokens in one."""
_WIDTH_THAT_DOUBLES_THE_COST = 2000
"""Attention's share grows with a row's width. In a row this wide, it matches that of the dense layers."""


def groups_by_length(lengths: Lengths, device: torch.device) -> list[NDArray[np.int64]]:
    """The samples, shortest first, in the groups that cost least when each is padded on its own."""
    order = np.argsort(lengths, kind="stable")
    cost_of_a_pass = _TOKENS_LIKE_A_PASS["cpu" if device.type == "cpu" else "accelerator"]
    # For each number of samples: their least cost, and where their last group then starts.
    costs = np.zeros(len(order) + 1)
    starts = np.zeros(len(order) + 1, np.int64)
    for end, width in enumerate(lengths[order], start=1):
        by_start = costs[:end] + cost_of_a_pass + width * (end - np.arange(end))
        starts[end] = by_start.argmin()
        costs[end] = by_start.min()
    groups = []
    end = len(order)
    while end:
        groups.append(order[starts[end] : end])
        end = starts[end]
    return groups[::-1]


class Packing(NamedTuple):
    sources: NDArray[np.int64]
    """For each place in the packed rows, the place in the padded batch that it takes its token from."""
    positions: NDArray[np.int64]
    """They start again from 0 with each sample, and with the padding after the last."""
    places: NDArray[np.int64]
    """For each place in the padded batch, its place in the packed rows."""


def packed(lengths: Lengths, widest: int | None = None) -> Packing | None:
    """Several samples end to end in each row, of at most `widest` tokens. None where that would save nothing."""
    fewest = math.ceil(lengths.sum() / max(_WIDTH_THAT_DOUBLES_THE_COST, lengths.max()))
    counts = np.unique(np.geomspace(min(fewest, len(lengths)), len(lengths), 12).round().astype(int))
    ways = [_dealt(lengths, count) for count in counts[::-1]]
    ways = [rows for rows in ways if widest is None or _width(lengths, rows) <= widest]
    rows = min(ways, key=lambda rows: _cost(lengths, rows), default=[])
    if len(rows) in (0, len(lengths)):
        return None
    padded_width = lengths.max()
    width = _width(lengths, rows)
    sources = np.zeros((len(rows), width), np.int64)
    positions = np.zeros_like(sources)
    places = np.zeros((len(lengths), padded_width), np.int64)
    for number, row in enumerate(rows):
        start = 0
        for sample in row:
            steps = np.arange(lengths[sample])
            sources[number, start + steps] = sample * padded_width + steps
            positions[number, start + steps] = steps
            places[sample, steps] = number * width + start + steps
            start += len(steps)
        positions[number, start:] = np.arange(width - start) % padded_width
    return Packing(sources, positions, places)


def _dealt(lengths: Lengths, count: int) -> list[list[int]]:
    """Longest first, each to the row that is shortest so far."""
    rows: list[list[int]] = [[] for _ in range(count)]
    widths = np.zeros(count, np.int64)
    for sample in np.argsort(-lengths, kind="stable").tolist():
        shortest = widths.argmin()
        rows[shortest].append(sample)
        widths[shortest] += lengths[sample]
    return rows


def _width(lengths: Lengths, rows: Sequence[list[int]]) -> int:
    return max(lengths[row].sum() for row in rows)


def _cost(lengths: Lengths, rows: Sequence[list[int]]) -> float:
    width = _width(lengths, rows)
    return float(len(rows) * width * (1 + width / _WIDTH_THAT_DOUBLES_THE_COST))
