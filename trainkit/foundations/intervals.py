"""Lengths with a unit: `2epochs`, `500steps`, `10min`."""

import re
from dataclasses import dataclass
from typing import Annotated

from trainkit.foundations.arguments import Must

_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_PATTERN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(epoch|step|second|sec|s|minute|min|hour|h)s?\s*")


@dataclass(frozen=True)
class Interval:
    amount: float
    unit: str
    """`epoch`, `step` or `second`."""

    @staticmethod
    def parse(text: str) -> "Interval":
        match = _PATTERN.fullmatch(text)
        if match is None or (match[2] == "step" and "." in match[1]):
            raise ValueError(f"{text!r} is not an interval")
        amount, unit = float(match[1]), match[2]
        return Interval(amount * _SECONDS[unit], "second") if unit in _SECONDS else Interval(amount, unit)

    def steps(self, steps_per_epoch: int) -> int:
        """The length in steps. Any length above zero is at least one step."""
        exact = self.amount * (steps_per_epoch if self.unit == "epoch" else 1)
        return max(1, round(exact)) if exact else 0


def _written(example: str, *units: str, allow_zero: bool = False) -> Must:
    def holds(text: str) -> bool:
        try:
            interval = Interval.parse(text)
        except ValueError:
            return False
        return interval.unit in units and (allow_zero or interval.amount > 0)

    return Must(f"written like {example}", holds)


Length = Annotated[str, _written("2epochs or 500steps", "epoch", "step", allow_zero=True)]
Every = Annotated[str, _written("2epochs or 500steps", "epoch", "step")]
EveryOrClock = Annotated[str, _written("2epochs, 500steps or 10min", "epoch", "step", "second")]
Clock = Annotated[str, _written("90s, 30min or 4h", "second")]
