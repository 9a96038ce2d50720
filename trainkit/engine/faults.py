"""Explaining non-finite values, and keeping them out of saved files."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from trainkit.data.loaders import Loader
from trainkit.engine.averages import NonFinite
from trainkit.engine.progress import Progress
from trainkit.engine.results import read_numbers
from trainkit.foundations import dtensors, terminal
from trainkit.foundations.errors import TrainingError, listing

_ADVICE = "Try a lower optimizer.lr, a warm-up or trainer.clip_norm"


def explain(fault: NonFinite, loader: Loader) -> TrainingError:
    names = list(map(loader.sample_name, fault.indices))
    terminal.record(f"Samples of step {fault.step}: {', '.join(names)}")
    if unsound := loader.non_finite_samples(fault.step - 1, fault.indices):
        cause = f"These samples hold NaN or infinity: {listing(map(loader.sample_name, unsound))}. Correct them"
    else:
        cause = f"Samples: {listing(names)} (all are in train.log).\n{_ADVICE}"
    return TrainingError(
        f"The {fault.what} is not finite at step {fault.step}; nothing from that step on was saved.\n"
        f"{cause}, or set trainer.on_nonfinite=skip to drop such steps."
    )


def report_dropped_step(progress: Progress, most_in_a_row: int) -> None:
    if progress.faults_in_a_row == 1:
        terminal.warn(f"Step {progress.step} gave a non-finite loss or gradient, and was skipped.")
    if progress.faults_in_a_row >= most_in_a_row:
        raise TrainingError(
            f"Giving up at step {progress.step}: {progress.faults_in_a_row} steps in a row were not finite "
            f"(trainer.max_skipped). {_ADVICE}."
        )


def non_finite_tensors(state: Mapping[str, Any]) -> set[str]:
    floats = {name: value for name, value in state.items() if isinstance(value, Tensor) and value.is_floating_point()}
    are_finite = read_numbers([dtensors.local(t).sum(dtype=torch.float32).isfinite() for t in floats.values()])
    return {name for name, is_finite in zip(floats, are_finite, strict=True) if not is_finite}


def refuse_non_finite(found: set[str], allowed: Collection[str], step: int) -> None:
    """An update can overflow although its gradient was finite. `allowed` are masks and the like."""
    if spoiled := found.difference(allowed):
        raise TrainingError(
            f"After step {step}, {listing(sorted(spoiled), most=3)} are not finite, and were not saved. {_ADVICE}."
        )
