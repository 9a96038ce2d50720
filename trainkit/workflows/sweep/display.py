"""A bar for the sweep and one for each running trial, and a line when a trial ends."""

import json
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from trainkit.foundations import terminal
from trainkit.runs.folder import DONE, RunFolder
from trainkit.runs.monitor import Monitor
from trainkit.runs.pause import PAUSED, pause_step
from trainkit.runs.ranking import value_of

_TAIL_BYTES = 1 << 16


class Display:
    def __init__(self, folder: Path, total: int | None, pause_at: Fraction | None = None) -> None:
        """`total` is None where a sweeper plugin decides how many trials there are."""
        self._folder, self._total, self._ended = folder, total, 0
        self._pause_at = pause_at
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[note]}", markup=False),
        )
        # Drawn from the caller's loop, and with the streams left alone: this process forks.
        self._bars = Progress(
            *columns,
            console=terminal.console(),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._tasks: dict[str, TaskID] = {}
        self._overall = self._bars.add_task("sweep", total=total, note="", visible=total is not None)

    def __enter__(self) -> "Display":
        if terminal.console().is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if terminal.console().is_terminal:
            self._bars.stop()

    def refresh(self, running: Sequence[str]) -> None:
        for name in running:
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(name, total=None, note="starting")
                if not terminal.console().is_terminal:
                    terminal.say(f"started {name}")
            run = RunFolder(self._folder / name)
            if terminal.console().is_terminal and (row := _last_row(run.metrics_file)):
                total = run.summary().get("total_steps")
                if total and self._pause_at:
                    total = pause_step(total, self._pause_at)
                note = f"step {row['step']}/{total}  loss {terminal.number(row.get('train/loss'))}"
                self._bars.update(self._tasks[name], completed=row["step"], total=total, note=note)
        self._bars.update(
            self._overall, completed=self._ended, note=f"{self._ended}/{self._total} trials", refresh=True
        )

    def ended(self, name: str, output: Path | None) -> None:
        self._ended += 1
        if name in self._tasks:
            self._bars.remove_task(self._tasks.pop(name))
        summary = RunFolder(self._folder / name).summary()
        status, start = (
            summary.get("status", "not started"),
            f"[{self._ended}/{self._total}] " if self._total else "",
        )
        if status in DONE:
            metric = summary["monitor"]["metric"]
            value, seconds = (
                terminal.number(value_of(summary, Monitor(**summary["monitor"]))),
                terminal.duration(summary.get("seconds", {}).get("total", 0.0)),
            )
            terminal.say(f"{start}{name}: {status}, {metric} {value}, {seconds}", "green")
        elif status == PAUSED:
            monitor = Monitor(**summary["monitor"])
            place = f"step {summary['step']}/{summary['total_steps']}"
            terminal.say(
                f"{start}{name}: paused at {place}, {monitor.metric} {terminal.number(value_of(summary, monitor))}"
            )
        elif status == "failed":
            terminal.say(f"{start}{name}: FAILED. {summary.get('reason')}", "bold red")
            if output:
                terminal.say(f"  Its output is in {terminal.short_path(output)}")
        else:
            terminal.say(f"{start}{name}: interrupted at step {summary.get('step', 0)}", "yellow")


def _last_row(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, IndexError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return json.loads(file.read().split(b"\n")[-2])
    return None
