import cProfile
import pstats
from pathlib import Path
from typing import Any

import torch

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt
from trainkit.runs.own_code.locating import is_users_file


class Profiler(Hook):
    """Records a few steps on rank 0, and saves profile.json.

    It prints the top operators, the user's own functions, and the time spent waiting for data.

    Args:
        skip: How many steps to skip first, while caches fill and kernels are chosen.
        steps: How many steps to record.
        rows: How many operators and functions to print.
    """

    def __init__(self, skip: PositiveInt = 5, steps: PositiveInt = 5, rows: PositiveInt = 12) -> None:
        self._skip, self._steps, self._rows = skip, steps, rows
        self._profile: Any = None

    def before_train(self, trainer: Trainer) -> None:
        self._start = min(trainer.step + self._skip, trainer.total_steps - 1)
        self._start_if_due(trainer)

    def after_step(self, trainer: Trainer) -> None:
        if trainer.step == self._start + self._steps:
            self._report(trainer)
        self._start_if_due(trainer)

    def before_finish(self, trainer: Trainer) -> None:
        self._report(trainer)

    def close(self, trainer: Trainer) -> None:
        if self._profile is not None:
            self._functions.disable()
            self._profile.stop()

    def _start_if_due(self, trainer: Trainer) -> None:
        if trainer.rank == 0 and trainer.step == self._start:
            kinds = torch.profiler.ProfilerActivity
            activities = [kinds.CPU, kinds.CUDA] if trainer.device.type == "cuda" else [kinds.CPU]
            self._profile = torch.profiler.profile(activities=activities, acc_events=True)
            self._profile.start()
            self._seconds_before = dict(trainer.progress.seconds)
            self._functions = cProfile.Profile()
            self._functions.enable()

    def _report(self, trainer: Trainer) -> None:
        profile, self._profile = self._profile, None
        if profile is None:
            return
        self._functions.disable()
        profile.stop()
        path, steps = trainer.run_dir / "profile.json", max(trainer.step - self._start, 1)
        profile.export_chrome_trace(str(path))
        clock = "self_device_time_total" if trainer.device.type == "cuda" else "self_cpu_time_total"
        events = [event for event in profile.key_averages() if event.device_type.name == "CPU"]
        operators = sorted(((getattr(event, clock), event.key, event.count) for event in events), reverse=True)
        total = sum(time for time, _, _ in operators) or 1
        rows = [
            (name[:60], f"{time / total:.1%}", f"{time / steps / 1000:.3f}", f"{calls / steps:g}")
            for time, name, calls in operators[: self._rows]
        ]
        terminal.say(
            f"Top operators in steps {self._start + 1} to {trainer.step} (trace: {terminal.short_path(path)})",
            "bold",
        )
        terminal.say(terminal.table(rows, ["operator", "share", "ms a step", "calls a step"]))
        self._show_functions(steps)
        data, compute = (trainer.progress.seconds[name] - self._seconds_before[name] for name in ("data", "compute"))
        share = data / (data + compute or 1)
        terminal.say(f"Waiting for data: {1000 * data / steps:.3f} ms a step, which is {share:.1%} of the steps' time.")

    def _show_functions(self, steps: int) -> None:
        """Those in loader workers are not seen."""
        measured: Any = pstats.Stats(self._functions)
        own = [
            (seconds, f"{name} ({Path(file).name}:{line})", calls)
            for (file, line, name), (_, calls, _, seconds, _) in measured.stats.items()
            if is_users_file(file)
        ]
        rows = [
            (name, f"{1000 * seconds / steps:.3f}", f"{calls / steps:g}")
            for seconds, name, calls in sorted(own, reverse=True)[: self._rows]
        ]
        if rows:
            terminal.say(terminal.table(rows, ["your function, with what it calls", "ms a step", "calls a step"]))
