"""Composes the rows of metrics.jsonl."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trainkit.engine import devices, faults
from trainkit.engine.optimizer_state import group_names
from trainkit.engine.scalars import NonFinite

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer


class Logbook:
    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self._first_step, self._started = trainer.step, time.perf_counter()
        self._earlier_seconds = trainer.progress.seconds["total"]
        self._samples = 0
        self._mark = (trainer.step, self._samples, dict(trainer.progress.seconds))

    def count_step(self, samples: int, data_seconds: float, compute_seconds: float) -> None:
        seconds = self._trainer.progress.seconds
        seconds["data"] += data_seconds
        seconds["compute"] += compute_seconds
        self._samples += samples

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            seconds, now = self._trainer.progress.seconds, time.perf_counter()
            seconds[phase] += now - start
            seconds["total"] = self._earlier_seconds + now - self._started

    def read_steps(self) -> None:
        """Wait for the device, and fail if a step was not finite. Precedes any log, evaluation or save."""
        try:
            with self.timing("compute"):
                self._trainer.scalars.read()
        except NonFinite as fault:
            raise faults.explain(fault, self._trainer) from None

    def training_values(self) -> dict[str, float]:
        summaries = self._trainer.scalars.summaries()
        means = {f"train/{name}": summary.mean for name, summary in summaries.items()}
        return means | {f"train_latest/{name}": summary.latest for name, summary in summaries.items()}

    def write(self) -> None:
        """Log this step, or add to its row what has come up since. Collective."""
        trainer, progress = self._trainer, self._trainer.progress
        self.read_steps()
        values, progress.unlogged = progress.unlogged, {}
        if progress.row.get("step") != progress.step:
            values = {**self._rates(), **self.training_values(), **values, **self._costs()}
            progress.row = {"step": progress.step, "epoch": trainer.epoch}
        trainer.logged = {name: value for name, value in values.items() if name not in progress.row}
        progress.row |= trainer.logged
        progress.metrics |= trainer.logged
        trainer.recorder.log(progress.row)
        trainer.emit("on_log")
        trainer.images = {}

    def _rates(self) -> Mapping[str, float]:
        trainer, rates = self._trainer, self._trainer.progress.rates
        values = {"lr": rates[0]}
        if len(rates) > 1:
            values |= {f"lr/{name}": rate for name, rate in zip(group_names(trainer.optimizer), rates, strict=False)}
        if trainer.scaler.is_enabled():
            values["train/loss_scale"] = trainer.scaler.get_scale()
        return values

    def _costs(self) -> Mapping[str, float]:
        trainer, seconds = self._trainer, self._trainer.progress.seconds
        (step, samples, earlier), self._mark = self._mark, (trainer.step, self._samples, dict(seconds))
        if trainer.step == step:
            return {}
        data, compute = seconds["data"] - earlier["data"], seconds["compute"] - earlier["compute"]
        pace = (time.perf_counter() - self._started) / (trainer.step - self._first_step)
        return {
            "time/step": (data + compute) / (trainer.step - step),
            "time/data": data / (trainer.step - step),
            "time/samples_per_second": (self._samples - samples) / (data + compute),
            "time/eta": pace * (trainer.total_steps - trainer.step),
            "memory/peak_mb": devices.peak_memory(trainer.device) / 1e6,
        }
