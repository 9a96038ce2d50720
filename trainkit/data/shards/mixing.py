"""Notices shards that are sorted by class, which a window of a few cannot mix."""

import numpy as np

from trainkit.data.split import Indices
from trainkit.foundations import terminal

_FEWEST_PAIRS_TO_JUDGE = 30


def point_out_sorted_classes(classes: Indices, bounds: Indices, window: int) -> None:
    """Compares how often two samples of one shard share a class with how often any two do."""
    counts = [np.bincount(part) for part in np.split(classes, bounds[1:-1]) if len(part)]
    alike_within = sum(_pairs(of_shard) for of_shard in counts)
    if len(counts) < 2 or alike_within < _FEWEST_PAIRS_TO_JUDGE:
        return
    within = alike_within / _pairs(np.diff(bounds))
    overall = _pairs(np.bincount(classes)) / _pairs(np.array([len(classes)]))
    if within <= min(1.5 * overall, (1 + overall) / 2):
        return
    if len(counts) <= window:
        terminal.say("The shards are sorted by class. That does no harm, since one window holds them all.")
    else:
        terminal.warn(
            f"The shards are sorted by class, and only {window} of {len(counts):,} are shuffled together, so a batch "
            "sees few of the classes. Write the shards in shuffled order, or raise data.window."
        )


def _pairs(counts: Indices) -> float:
    return float((counts * (counts - 1.0)).sum() / 2)
