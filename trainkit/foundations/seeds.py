"""Randomness as a function of where the run is, never of what was drawn before.

A seed is a hash of coordinates such as (seed, purpose, epoch, position). Any step can then be
recomputed without replaying the ones before it, which is what makes resume exact.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Seeds = NDArray[np.uint64]

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


class Purpose(IntEnum):
    """Keeps the streams apart. The values are part of every stored run: never change one."""

    BUILD = 1
    ORDER = 2
    SAMPLE = 3
    STEP = 4
    EVALUATION = 5
    CALIBRATION = 6
    HOOKS = 7
    WHOLE_BATCH = 8


def _mix(x: Any) -> Any:
    """The SplitMix64 finaliser, for an int or a uint64 array."""
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def derive(*coordinates: int, start: int = 0) -> int:
    """`derive(b, start=derive(a))` is `derive(a, b)`."""
    state = start
    for coordinate in coordinates:
        state = _mix((state + _GOLDEN + coordinate) & _MASK)
    return state


def spread(seed: int, positions: NDArray[Any]) -> Seeds:
    """One seed for each position."""
    return _mix((positions.astype(np.uint64) + 1) * _GOLDEN + seed)


def permutation(seed: int, count: int) -> NDArray[np.int64]:
    """Sorting by a hash gives the same order under every release of NumPy and torch."""
    return np.argsort(spread(seed, np.arange(count)), kind="stable")


def uniform(seeds: Seeds, use: int, count: int) -> NDArray[np.float64]:
    """`count` rows of numbers in [0, 1), one column for each seed. Each `use` gives other numbers."""
    offsets = (np.arange(count, dtype=np.uint64) + (use << 16)) * _GOLDEN
    return (_mix(offsets[:, None] + seeds) >> 11) * 2.0**-53


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    """Seed torch, NumPy and `random`. `torch.manual_seed` would cost as much as a small step."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed >> 32)
    random.seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def has_drawn_since_seeding(device: torch.device) -> bool:
    """Whether torch's generator, on the CPU or a GPU, has moved on from its seed."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    return any(
        not torch.equal(one.get_state(), torch.Generator(one.device).manual_seed(one.initial_seed()).get_state())
        for one in generators
    )


@contextmanager
def globals_preserved() -> Iterator[None]:
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
