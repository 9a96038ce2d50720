import os
import sys
import time
from collections.abc import Mapping
from typing import Any, Literal

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.hooks import overview

_REDRAW_SECONDS = 0.25
_PIPED_LINE_SECONDS = 10
_MOST_VALUES_IN_A_LINE = 5


class Console(Hook):
    """Prints the summary at the start, a progress bar, a line for each evaluation, and the results.

    Args:
        verbosity: `quiet` shows only the results; `verbose` adds every value at every log step.
    """

    def __init__(self, verbosity: Literal["quiet", "normal", "verbose"] = "normal") -> None:
        self._verbosity = verbosity
        self._bar: Progress | None = None
        self._shown = 0.0

    def before_train(self, trainer: Trainer) -> None:
        if trainer.rank != 0 or self._verbosity == "quiet":
            return
        terminal.say(terminal.table(overview.start(trainer)))
        terminal.say()
        if terminal.console().is_terminal:
            label = TextColumn("{task.description}", markup=False, style="bold")
            status = TextColumn("{task.fields[status]}", markup=False, table_column=Column(no_wrap=True))
            # Redrawn from the loop: a drawing thread would compete with it, and hold locks across a fork.
            self._bar = Progress(
                label,
                BarColumn(None),
                status,
                console=terminal.console(),
                auto_refresh=False,
                transient=True,
                expand=True,
            )
            self._task = self._bar.add_task("starting", total=trainer.total_steps, completed=trainer.step, status="")
            self._bar.start()
            self._breakpoint, sys.breakpointhook = sys.breakpointhook, self._stop_for_the_debugger

    def after_step(self, trainer: Trainer) -> None:
        if self._bar is not None and time.monotonic() - self._shown > _REDRAW_SECONDS:
            self._draw(trainer, _epoch(trainer))

    def after_eval_step(self, trainer: Trainer) -> None:
        if self._bar is not None and time.monotonic() - self._shown > _REDRAW_SECONDS:
            self._draw(trainer, "evaluating")

    def on_log(self, trainer: Trainer) -> None:
        if trainer.rank != 0 or self._verbosity == "quiet":
            return
        if self._verbosity == "verbose":
            terminal.say(_line(trainer, trainer.logged))
        elif "train/epoch_loss" in trainer.logged:
            terminal.say(_line(trainer, _headline(trainer)))
        elif self._bar is None and "lr" in trainer.logged and time.monotonic() - self._shown > _PIPED_LINE_SECONDS:
            self._shown = time.monotonic()
            terminal.say(f"{_place(trainer)}  {_status(trainer)}")

    def after_train(self, trainer: Trainer) -> None:
        self._remove_bar()
        reason, seconds = trainer.progress.stop_reason, terminal.duration(trainer.progress.seconds["total"])
        terminal.say()
        ending = (
            f"Stopped early at step {trainer.step}, after {seconds}: {reason}" if reason else f"Finished in {seconds}"
        )
        terminal.say(ending, "bold green")
        terminal.say(terminal.table(overview.results(trainer)))

    def close(self, trainer: Trainer) -> None:
        self._remove_bar()

    def _remove_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
            sys.breakpointhook = self._breakpoint

    def _stop_for_the_debugger(self, *arguments: Any, **options: Any) -> Any:
        """`breakpoint()`. The bar stays away, as the user may step through the loop."""
        if os.environ.get("PYTHONBREAKPOINT") == "0":
            return None
        self._remove_bar()
        if os.environ.get("PYTHONBREAKPOINT") or sys.breakpointhook is not sys.__breakpointhook__:
            return sys.breakpointhook(*arguments, **options)
        import pdb

        return pdb.Pdb().set_trace(sys._getframe(1))  # pdb.set_trace would stop here, and not in the user's step

    def _draw(self, trainer: Trainer, label: str) -> None:
        assert self._bar is not None
        self._bar.update(self._task, description=label, completed=trainer.step, status=_status(trainer), refresh=True)
        self._shown = time.monotonic()


def _epoch(trainer: Trainer) -> str:
    epochs = trainer.progress.total_epochs
    return f"epoch {trainer.epoch:>{len(str(epochs))}}/{epochs}"


def _place(trainer: Trainer) -> str:
    return f"{_epoch(trainer)}  step {trainer.step:>{len(str(trainer.total_steps))}}"


def _status(trainer: Trainer) -> str:
    metrics = trainer.metrics
    if "time/eta" not in metrics:
        return ""
    unit = "tokens" if "time/tokens_per_second" in metrics else "samples"
    speed = metrics[f"time/{unit}_per_second"]
    return (
        f"loss {terminal.number(metrics.get('train/loss'))}  lr {metrics['lr']:.2g}  "
        f"{speed:,.{0 if speed >= 10 else 2}f} {unit}/s  ETA {terminal.duration(metrics['time/eta'])}"
    )


def _headline(trainer: Trainer) -> dict[str, float]:
    """The losses and the monitored metric of each model, and others while there is room."""
    logged = trainer.logged
    names = ["val/loss", *(trainer.monitor.on(split).metric for split in trainer.learner.evaluated_models("val"))]
    names += [name for name in logged if name.startswith("val/") and name.count("/") == 1]
    chosen = [name for name in dict.fromkeys(names) if name in logged and name != "train/epoch_loss"]
    room = (
        _MOST_VALUES_IN_A_LINE if terminal.console().width > 120 else 1 + len(trainer.learner.evaluated_models("val"))
    )
    return {"loss": logged["train/epoch_loss"], **{name: logged[name] for name in chosen[:room]}}


def _line(trainer: Trainer, values: Mapping[str, float]) -> Text:
    line = terminal.text(_place(trainer))
    improved = [best["metric"] for best in trainer.progress.best.values() if best["step"] == trainer.step]
    for name, value in values.items():
        line.append(terminal.text(f"  {name} ", "dim"))
        line.append(terminal.number(value), "bold green" if name in improved else "")
    return line.append(" *", "bold green") if improved else line
