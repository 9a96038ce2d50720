"""A run that was asked to stop part of the way, so that it can be compared with others."""

import math
from fractions import Fraction

PAUSED = "paused"
DROPPED = "dropped"
"""A paused trial that its sweep will not continue."""


def pause_step(total_steps: int, share: Fraction) -> int:
    return math.ceil(total_steps * share)
