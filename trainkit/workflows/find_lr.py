"""`trainkit find-lr`: raises the rate step by step, and sees where the loss turns."""

import math
from pathlib import Path

import numpy as np

from trainkit.config.job import Job
from trainkit.foundations import output_files, row_files, terminal
from trainkit.foundations.errors import TrainingError, UsageError
from trainkit.workflows import dry_run

_SMOOTHING = 0.8
_DIVERGED = 1.0  # times the first loss's size, above it
_SAFETY = 10
_FEWEST_STEPS = 10


def find_lr(job: Job, lowest: float, highest: float, steps: int, output: Path) -> float:
    if not 0 < lowest < highest or steps < _FEWEST_STEPS:
        raise UsageError(f"Give 0 < --min-lr < --max-lr, and at least {_FEWEST_STEPS} --steps.")
    row_files.check_destination(output, "--output", (".png", ".svg", ".pdf"))
    rates = np.geomspace(lowest, highest, steps).tolist()
    losses = _smoothed_losses(job, rates)
    bottom = int(np.argmin(losses)) if losses else 0
    suggestion = float(f"{rates[bottom] / _SAFETY:.1g}")
    _plot(rates[: len(losses)], losses, suggestion, output)
    terminal.say(f"The plot is in {output}")
    if bottom < _FEWEST_STEPS // 2:
        raise TrainingError("The loss never fell. Try a lower --min-lr, or look at the data with `check`.")
    if bottom == steps - 1:
        terminal.warn("The loss was still falling at --max-lr, so a higher rate may do better.")
    terminal.say(f"The loss was lowest at a rate of {rates[bottom]:.2g}. Start from a tenth of that:")
    terminal.say(f"  optimizer.lr={suggestion:g}", "bold green")
    return suggestion


def _smoothed_losses(job: Job, rates: list[float]) -> list[float]:
    configured = job.config["optimizer"].get("lr")
    with dry_run.unstarted(job) as trainer:
        if not configured:
            raise UsageError("find-lr scales optimizer.lr, which must be set and above 0.")
        results = dry_run.steps(trainer, len(rates))
        average = 0.0
        losses: list[float] = []
        for rate in terminal.with_progress(rates, len(rates), "Trying rates"):
            for optimization in trainer.learner.optimizations:
                optimization.schedule.set_factor(rate / configured)
            average = _SMOOTHING * average + (1 - _SMOOTHING) * next(results).loss()
            if not math.isfinite(average):
                break
            losses.append(average / (1 - _SMOOTHING ** (len(losses) + 1)))
            if losses[-1] > losses[0] + _DIVERGED * abs(losses[0]):
                break
    return losses


def _plot(rates: list[float], losses: list[float], suggestion: float, output: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(rates, losses)
    axes.axvline(suggestion, color="tab:green", linestyle="--", label=f"optimizer.lr={suggestion:g}")
    axes.set(xlabel="learning rate", ylabel="training loss, smoothed")
    if losses and (drop := losses[0] - min(losses)) > 0:
        axes.set_ylim(min(losses) - 0.1 * drop, losses[0] + 0.5 * drop)
    axes.grid(alpha=0.3)
    axes.legend()
    with output_files.replacing(output) as temporary:
        figure.savefig(temporary, format=output.suffix[1:].lower(), dpi=120)
