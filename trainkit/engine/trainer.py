"""`Trainer`: what users construct, and what hooks see."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trainkit.data.bundle import Data
from trainkit.data.feed import Feed
from trainkit.data.split import Part
from trainkit.engine import devices, preparation, rehearsal, state, wrapping
from trainkit.engine.evaluation import evaluate
from trainkit.engine.hook import Callback, Hook, Hooks
from trainkit.engine.loop import Loop
from trainkit.engine.optimizer_state import OptimizerState
from trainkit.engine.origin import Origin
from trainkit.engine.progress import Progress
from trainkit.engine.recorder import Recorder
from trainkit.engine.scalars import Scalars
from trainkit.foundations import group, process, terminal
from trainkit.foundations.errors import Interrupted, PeerFailed, UsageError
from trainkit.foundations.seeds import globals_preserved
from trainkit.metrics.base import Record
from trainkit.optim.groups import OptimizerRecipe, named_parameters
from trainkit.optim.schedule import Schedule
from trainkit.runs.formats import Snapshots
from trainkit.runs.monitor import Monitor
from trainkit.tasks.base import Task
from trainkit.tasks.classification import Classification

T = TypeVar("T")


class Trainer:
    """Trains a model, on one process or under torchrun.

    Args:
        task: What to compute on a batch. By default, classification.
        optimizer: A torch optimizer or a recipe for one. By default, SGD.
        schedule: By default, a constant rate.
        hooks: Added to `console`, `tensorboard` and `best`; `{"tensorboard": None}` removes one.
        run_dir: The run's folder. If it holds a run, `fit` continues it. By default, a new one in `runs/`.
        settings: `epochs` or `steps`, and any other field of `Settings`.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Data,
        *,
        task: Task | None = None,
        optimizer: torch.optim.Optimizer | OptimizerRecipe | None = None,
        schedule: Schedule | None = None,
        hooks: Mapping[str, Hook | None] | Sequence[Hook] = (),
        run_dir: str | Path | None = None,
        **settings: Any,
    ) -> None:
        for name, value, kind in ("data", data, Data), ("task", task, Task), ("schedule", schedule, Schedule):
            if not isinstance(value, kind) and (value is not None or kind is Data):
                raise UsageError(f"{name} must be a trainkit {kind.__name__}, not {type(value).__name__}.")
        self.settings = preparation.settings_from(settings)
        self.origin = Origin()
        self.device = devices.pick(self.settings.device)
        self.precision = devices.precision_on(self.device, self.settings.precision)
        self.eval_precision = self.precision if self.settings.eval_autocast else "fp32"
        self.group = group.join()
        self.rank, self.world_size = self.group.rank, self.group.size

        self.data, self.feed = data, Feed(data, self.settings.seed, self.device, self.group)
        self.steps_per_epoch, self.total_steps = preparation.run_length(self.settings, self.feed)
        self.model = preparation.placed(model, self.settings, self.device, self.world_size)
        self.task = (task or Classification(data.info.classes)).to(self.device)
        self.group.copy_from_main(named_parameters(self.model, self.task).values())
        self.optimizer, self.frozen = preparation.optimizer_for(optimizer, self.model, self.task, data.batch_size)
        self.optimizer_state = OptimizerState(self.optimizer, named_parameters(self.model, self.task))
        self.schedule = schedule or Schedule()
        self.schedule.bind(self.optimizer, self.total_steps, self.steps_per_epoch)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")
        self.hooks = Hooks(hooks)

        self.progress, self.scalars = Progress(), Scalars(self.group, self.steps_per_epoch, self.device.type == "cpu")
        self.recorder = Recorder(self, Path(run_dir).expanduser().absolute() if run_dir else None)
        self.monitor = Monitor(self.task.monitor, "min")
        self.averaged: dict[str, nn.Module] = {}
        """Further models to evaluate and save: `ema` is logged as `val_ema/…`."""
        self.epoch, self.skipped, self.split, self.channels_last = 1, False, "train", False
        self.batch: Any = None
        self.parts: list[Part] = []
        self.record = Record()
        self.logged: dict[str, float] = {}
        self.images: dict[str, Tensor] = {}
        self.requested_stop: str | None = None
        self._loop: Loop | None = None
        self._is_set_up = False

    def fit(self) -> dict[str, float]:
        """Train, or continue the run in `run_dir`. Returns the latest value of each metric.

        A stop signal or the time limit saves the run and raises `Interrupted`.
        """
        signals, started = process.StopRequest(), time.time()
        with ExitStack() as stack:
            stack.enter_context(globals_preserved())
            stack.enter_context(devices.configured(self.device, self.settings))
            stack.callback(self.recorder.close)
            stack.callback(self.feed.close)
            try:
                self._set_up()
                stack.callback(self.emit, "close")
                if stored := self.recorder.reopen():
                    state.restore(self, stored)
                del stored
                self.rehearse()
                stack.enter_context(process.handling_signals(signals))
                self.recorder.begin()
                self._train(signals, started)
            except Interrupted:
                if self.rank == 0 and self.recorder.has_begun:
                    self.recorder.write_summary("interrupted")
                raise
            except Exception as error:
                first = self.group.first_failure(error)
                self.recorder.record_failure(first, is_origin=not isinstance(first, PeerFailed))
                if first is error:
                    raise
                raise first from None
            finally:
                self._loop = None
        return dict(self.metrics)

    def evaluate(self, split: str = "val") -> dict[str, float]:
        """The metrics of the model as it is now, on `val` or `test`. Nothing is logged or saved."""
        if split not in self.data.splits():
            raise UsageError(f"The data has no {split} split. It has: {', '.join(self.data.splits())}.")
        with globals_preserved(), devices.configured(self.device, self.settings):
            results = evaluate(self, split, self.evaluated_models(split))
        if self._loop is None:
            self.feed.close()
        return {f"{name}/{key}": value for name, result in results.items() for key, value in result.scalars.items()}

    def on(self, event: str, callback: Callback, replace: bool = False) -> None:
        """Call `callback(trainer)` at one of `Hook`'s events, beside or instead of what is there."""
        self.hooks.add(event, callback, replace)

    def stop(self, reason: str) -> None:
        """End the run on all ranks within one more step, with final weights. One rank may call it alone."""
        self.requested_stop = self.requested_stop or str(reason)

    def log(self, values: Mapping[str, Any]) -> None:
        """Add numbers to the next line of metrics.jsonl, and to `metrics` at once. Rank 0's are kept."""
        numbers = {name: float(value) for name, value in values.items()}
        self.progress.unlogged |= numbers
        self.progress.metrics |= numbers

    def log_image(self, name: str, image: Tensor) -> None:
        """Show a C×H×W picture (uint8, or floats from 0 to 1) in TensorBoard, at the next log."""
        self.images[name] = image.detach().cpu()

    def save_weights(self, name: str, model: nn.Module | None = None) -> None:
        """Write `weights/<name>.pt`, from rank 0."""
        self.recorder.save_weights(name, self.model if model is None else model)

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def metrics(self) -> Mapping[str, float]:
        return self.progress.metrics

    @property
    def indices(self) -> list[int]:
        """This rank's samples in the current step."""
        return [index for part in self.parts for index in part.indices.tolist()]

    @property
    def run_dir(self) -> Path:
        if self.recorder.folder is None:
            raise UsageError("The run folder does not exist before `before_train`.")
        return self.recorder.folder.path

    # What follows is for the engine and the built-in hooks.

    @property
    def is_ending(self) -> bool:
        return self.progress.step >= self.total_steps or self.progress.stop_reason is not None

    @property
    def eval_batch_size(self) -> int:
        whole = self.data.batch_size
        return self.settings.eval_batch_size or min(self.progress.micro_batch_size or whole, whole)

    def evaluated_models(self, prefix: str = "val") -> dict[str, nn.Module]:
        return {prefix: self.model, **{f"{prefix}_{name}": model for name, model in self.averaged.items()}}

    def emit(self, event: str) -> None:
        for callback in self.hooks.callbacks[event]:
            callback(self)

    def prepared(self, batch: Any, split: str) -> Any:
        self.batch, self.split = batch, split
        self.emit("prepare_batch")
        return self.batch

    def interruptibly(self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, and raise `Interrupted` on all ranks once one is told to stop. Collective."""
        return self.group.in_lockstep(items, self._loop.raise_if_interrupted if self._loop else lambda: None)

    def rehearse(self) -> None:
        """Find every mistake that can be found without training. Writes nothing. Collective."""
        self._set_up()
        for module in self.model, self.task:
            module.train()
        for module in self.frozen:
            module.eval()
        if self.settings.compile:
            wrapping.compile_backend(self.settings.compile)
        self.feed.check_streams()
        self.channels_last = rehearsal.choose_layout(self)
        self.progress.micro_batch_size = rehearsal.choose_micro_batch_size(self)
        if self.settings.sync_bn and self.world_size > 1:
            rehearsal.check_sync_bn(self)
        self.monitor = rehearsal.choose_monitor(self)

    def _set_up(self) -> None:
        if not self._is_set_up:
            self._is_set_up = True
            self.emit("setup")

    def _train(self, signals: process.StopRequest, started: float) -> None:
        trains = not self.progress.finished
        if trains:
            self.emit("before_train")
            Snapshots().check(self.hooks.state_dict(), "hooks")
            self._loop = Loop(self, signals, started)
            self._loop.run()
        else:
            terminal.say(f"The run in {terminal.short_path(self.run_dir)} has already ended; nothing to train.")
        if self.rank == 0:
            self.recorder.write_summary("early_stopped" if self.progress.stop_reason else "finished")
        if trains:
            self.emit("after_train")
