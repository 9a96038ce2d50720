"""What a step leaves behind. Its numbers stay on the device, as tensors, until they are read in bulk."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from trainkit.data.split import Indices


class Outcome(Enum):
    UPDATED = auto()
    OVERFLOWED = auto()
    """The fp16 loss scale was too high. That is normal, and only costs the update."""
    DROPPED = auto()
    """Something was not finite, and `trainer.on_nonfinite` is `skip`."""
    FAILED = auto()
    """Something was not finite, and the run must stop."""


@dataclass(slots=True)
class PartResult:
    """Of one micro-batch."""

    indices: Indices
    losses: dict[str, Any]
    """Each already multiplied by the part's weight, so that they add up to the global batch's."""
    statistics: dict[str, Any]


@dataclass(slots=True)
class UpdateResult:
    name: str
    parts: list[PartResult]
    gradient_norm: Any
    outcome: Outcome


@dataclass(slots=True)
class StepResult:
    step: int
    batch_size: int
    updates: list[UpdateResult]
    outcome: Outcome
    """The worst of its updates'."""

    def loss(self) -> float:
        """This rank's share. Waits for the device."""
        return sum(float(loss) for update in self.updates for part in update.parts for loss in part.losses.values())


def for_the_log(value: Tensor, reads_at_once: bool) -> Tensor | float:
    """One that is read later is copied, in case it is a parameter or buffer that changes before then."""
    return float(value.item()) if reads_at_once else value.detach().clone()


def read_in_place(steps: Sequence[StepResult]) -> None:
    """Put numbers in place of the tensors, with one copy from the device."""
    updates = [update for step in steps for update in step.updates]
    if not any(isinstance(update.gradient_norm, Tensor) for update in updates):
        return  # they were read at once
    tables = [table for update in updates for part in update.parts for table in (part.losses, part.statistics)]
    values = [update.gradient_norm for update in updates] + [value for table in tables for value in table.values()]
    numbers = iter(read_numbers(values))
    for update in updates:
        update.gradient_norm = next(numbers)
    for table in tables:
        for name in table:
            table[name] = next(numbers)


def read_numbers(values: Sequence[Any]) -> list[float]:
    """Scalar tensors and numbers as floats. Tensors of one device and type are copied together."""
    numbers = list(values)
    positions: dict[object, list[int]] = {}
    for position, value in enumerate(values):
        if isinstance(value, Tensor):
            positions.setdefault((value.is_cpu, value.dtype), []).append(position)
    for alike in positions.values():
        for position, number in zip(alike, torch.stack([values[n] for n in alike]).tolist(), strict=True):
            numbers[position] = number
    return list(map(float, numbers))
