"""The shapes of schedules. A curve gives the factor that multiplies each group's own rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from trainkit.foundations.arguments import BelowOne, Count, Fraction, Must, NonNegative, Positive


class Progress(NamedTuple):
    """How much of the run is done before the step whose rate is asked for."""

    fraction: float
    epochs: float


@dataclass
class Constant:
    """A constant learning rate."""

    def __call__(self, done: Progress) -> float:
        return 1.0


@dataclass
class Poly:
    """Polynomial decay. The factor is (1−m)(1−t)^power + m, where t is the fraction of the run done.

    Args:
        power: The exponent.
        min_factor: m, the factor at the end.
    """

    power: Positive = 0.9
    min_factor: Fraction = 0.0

    def __call__(self, done: Progress) -> float:
        return (1 - self.min_factor) * (1 - done.fraction) ** self.power + self.min_factor


@dataclass
class Linear:
    """Linear decay. The factor is (1−m)(1−t) + m, where t is the fraction of the run done.

    Args:
        min_factor: m, the factor at the end.
    """

    min_factor: Fraction = 0.0

    def __call__(self, done: Progress) -> float:
        return (1 - self.min_factor) * (1 - done.fraction) + self.min_factor


@dataclass
class Cosine:
    """Cosine decay. The factor is (1−m)(1+cos πt)/2 + m, where t is the fraction of the run done.

    Args:
        min_factor: m, the factor at the end.
    """

    min_factor: Fraction = 0.0

    def __call__(self, done: Progress) -> float:
        return _half_cosine(1.0, self.min_factor, done.fraction)


@dataclass
class RelExp:
    """Exponential decay to a final value. The factor is m^t, where t is the fraction of the run done.

    Args:
        min_factor: m, the factor at the end.
    """

    min_factor: Annotated[float, Must("a number above 0, at most 1", lambda m: 0 < m <= 1)] = 0.01

    def __call__(self, done: Progress) -> float:
        return self.min_factor**done.fraction


@dataclass
class Exp:
    """Exponential decay by epoch. The factor is gamma^(epochs done), with fractions of an epoch.

    Args:
        gamma: The factor for one epoch.
    """

    gamma: Positive = 0.95

    def __call__(self, done: Progress) -> float:
        return self.gamma**done.epochs


@dataclass
class Step:
    """Step decay. The factor is gamma^(milestones passed).

    Args:
        milestones: The epochs after which the rate falls. The milestone 30 first applies in epoch 31.
        gamma: The factor at each milestone.
    """

    milestones: Sequence[NonNegative] = (30, 60)
    gamma: Positive = 0.1

    def __call__(self, done: Progress) -> float:
        return self.gamma ** sum(done.epochs >= milestone for milestone in self.milestones)


@dataclass
class OneCycle:
    """Half a cosine up to the full rate, and another down.

    Args:
        peak: The fraction of the run at which the rate is highest.
        start_factor: The factor at the start.
        min_factor: The factor at the end.
    """

    peak: BelowOne = 0.3
    start_factor: Fraction = 0.04
    min_factor: Fraction = 0.0

    def __call__(self, done: Progress) -> float:
        if done.fraction < self.peak:
            return _half_cosine(self.start_factor, 1.0, done.fraction / self.peak)
        return _half_cosine(1.0, self.min_factor, (done.fraction - self.peak) / (1 - self.peak))


@dataclass
class Plateau:
    """Lowers the rate when the monitored metric stops improving.

    Args:
        gamma: The factor at each plateau.
        patience: Evaluations without improvement that are tolerated; the next one lowers the rate.
        min_delta: The smallest change that counts as an improvement.
        min_factor: The factor never goes below this.
    """

    gamma: BelowOne = 0.1
    patience: Count = 3
    min_delta: NonNegative = 0.0
    min_factor: Fraction = 0.0

    def __post_init__(self) -> None:
        self._best, self._waited, self._drops = -math.inf, 0, 0

    def __call__(self, done: Progress) -> float:
        return max(self.gamma**self._drops, self.min_factor)

    def observe(self, score: float) -> None:
        """`score` is the monitored value, signed so that higher is better."""
        self._waited += 1
        if score > self._best + self.min_delta:
            self._best, self._waited = score, 0
        elif self._waited > self.patience:
            self._drops, self._waited = self._drops + 1, 0

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "waited": self._waited, "drops": self._drops}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._waited, self._drops = state["best"], state["waited"], state["drops"]


def _half_cosine(start: float, end: float, fraction: float) -> float:
    return (start - end) * (1 + math.cos(math.pi * fraction)) / 2 + end
