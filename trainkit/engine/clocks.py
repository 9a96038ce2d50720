"""When things are due, and how long they take."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from trainkit.engine import devices
from trainkit.engine.bottlenecks import Bottlenecks
from trainkit.engine.flops import Work
from trainkit.engine.progress import Progress
from trainkit.foundations.intervals import Interval


class Timer:
    """Due every so many steps, epochs or seconds; never, for None."""

    def __init__(self, every: str | None, steps_per_epoch: int) -> None:
        interval = Interval.parse(every or "0steps")
        self._seconds = interval.amount if interval.unit == "second" else 0
        self._steps = 0 if self._seconds else interval.steps(steps_per_epoch)
        self.restart()

    def restart(self) -> None:
        self._since = time.monotonic()

    def is_due(self, step: int) -> bool:
        if self._seconds:
            return time.monotonic() - self._since >= self._seconds
        return self._steps > 0 and step % self._steps == 0


class Stopwatch:
    """Books the run's time by phase, and measures its speed."""

    def __init__(self, progress: Progress, device: torch.device, bottlenecks: Bottlenecks, work: Work | None) -> None:
        self._work = work
        self._progress = progress
        self._bottlenecks = bottlenecks
        self._device = device
        self._first_step = progress.step
        self._started = self._booked_until = time.perf_counter()
        self._start_window()

    def count_step(self, samples: int, data_seconds: float, compute_seconds: float) -> None:
        self._progress.count_seconds("data", data_seconds)
        self._progress.count_seconds("compute", compute_seconds)
        self._book_total()
        self._window_samples += samples
        self._bottlenecks.count_step(data_seconds, compute_seconds)

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """For waiting until the device has done the steps that it was given."""
        start = time.perf_counter()
        with self.timing("compute"):
            yield
        self._bottlenecks.count_device_wait(time.perf_counter() - start)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._progress.count_seconds(phase, time.perf_counter() - start)
            self._book_total()

    @contextmanager
    def before_the_steps(self) -> Iterator[None]:
        """For passes that are made only once, and so say nothing of the time that is left."""
        with self.timing("evaluation"):
            yield
        self._started = time.perf_counter()

    def logged_values(self, averages: Mapping[str, float]) -> dict[str, float]:
        """Of the steps since the last call. Each `train/NAME_per_sample` among the `averages` gives a speed."""
        progress = self._progress
        steps = progress.step - self._window_step
        if not steps:
            return {}
        data = progress.seconds["data"] - self._window_seconds["data"]
        compute = progress.seconds["compute"] - self._window_seconds["compute"]
        pace = (time.perf_counter() - self._started) / (progress.step - self._first_step)
        values = {
            "time/step": (data + compute) / steps,
            "time/data": data / steps,
            "time/samples_per_second": self._window_samples / (data + compute),
            "time/eta": pace * (progress.total_steps - progress.step),
            "memory/peak_mb": devices.peak_memory(self._device) / 1e6,
        }
        if self._work:
            values |= self._work.logged_values(values["time/samples_per_second"])
        for name, count in averages.items():
            if unit := re.fullmatch(r"train/(\w+)_per_sample", name):
                values[f"time/{unit[1]}_per_second"] = count * values["time/samples_per_second"]
        self._start_window()
        return values

    def _book_total(self) -> None:
        now = time.perf_counter()
        self._progress.count_seconds("total", now - self._booked_until)
        self._booked_until = now

    def _start_window(self) -> None:
        self._window_step = self._progress.step
        self._window_seconds = dict(self._progress.seconds)
        self._window_samples = 0
