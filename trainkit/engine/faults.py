"""Explaining non-finite values, and keeping them out of saved files."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from trainkit.engine.scalars import NonFinite, StepResult
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainingError, listing
from trainkit.foundations.nested import tensors_in

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

_ADVICE = "Try a lower optimizer.lr, a warm-up or trainer.clip_norm"


def explain(fault: NonFinite, trainer: "Trainer") -> TrainingError:
    split = trainer.data.train
    terminal.record(f"Samples of step {fault.step}: {', '.join(map(split.name, fault.indices))}")
    if unsound := _samples_with_non_finite_values(fault, trainer):
        cause = f"These samples hold NaN or infinity: {listing(map(split.name, unsound))}. Correct them"
    else:
        cause = f"Samples: {listing(map(split.name, fault.indices))} (all are in train.log).\n{_ADVICE}"
    return TrainingError(
        f"The {fault.what} is not finite at step {fault.step}; nothing from that step on was saved.\n"
        f"{cause}, or set trainer.on_nonfinite=skip to drop such steps."
    )


def count_skip(result: StepResult, trainer: "Trainer") -> None:
    progress = trainer.progress
    progress.skipped_steps += result.outcome in ("overflow", "dropped")
    progress.faults_in_a_row = progress.faults_in_a_row + 1 if result.outcome == "dropped" else 0
    if progress.faults_in_a_row == 1:
        terminal.warn(f"Step {result.step} gave a non-finite loss or gradient, and was skipped.")
    if progress.faults_in_a_row >= trainer.settings.max_skipped:
        raise TrainingError(
            f"Giving up at step {result.step}: {progress.faults_in_a_row} steps in a row were not finite "
            f"(trainer.max_skipped). {_ADVICE}."
        )


def non_finite_tensors(module: nn.Module) -> set[str]:
    floats = {n: t for n, t in module.state_dict().items() if isinstance(t, Tensor) and t.is_floating_point()}
    sums = torch.stack([tensor.sum(dtype=torch.float32) for tensor in floats.values()] or [torch.zeros(())])
    return {name for name, finite in zip(floats, sums.isfinite().tolist(), strict=False) if not finite}


def refuse_non_finite(module: nn.Module, allowed: set[str], step: int) -> None:
    """An update can overflow although its gradient was finite. `allowed` are masks and the like."""
    if spoiled := non_finite_tensors(module) - allowed:
        raise TrainingError(
            f"After step {step}, {listing(sorted(spoiled), most=3)} are not finite, and were not saved. {_ADVICE}."
        )


def _samples_with_non_finite_values(fault: NonFinite, trainer: "Trainer") -> list[int]:
    if trainer.feed.order is None:
        return []
    batch = trainer.feed.order.batch(fault.step - 1)
    return [
        int(batch.indices[row])
        for row in np.flatnonzero(np.isin(batch.indices, fault.indices))
        if not all(t.isfinite().all() for t in tensors_in(trainer.data.train.read(batch.cut(slice(row, row + 1)))))
    ]
