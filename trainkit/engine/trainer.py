"""`Trainer`: what users construct, and what hooks see. It builds the engine's parts, none of which knows it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.bundle import Data
from trainkit.data.loaders import loaders_for
from trainkit.data.overfitting import with_few_batches
from trainkit.engine import devices
from trainkit.engine.averages import TrainingAverages
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.events import Callback, Events
from trainkit.engine.hook_set import HookSet, Listener
from trainkit.engine.interface import Interface
from trainkit.engine.learner import Learner
from trainkit.engine.optimization import GivenOptimizer, GivenSchedule
from trainkit.engine.parallel import DataParallel, Parallel
from trainkit.engine.progress import Progress
from trainkit.engine.session import Session
from trainkit.engine.settings import Settings
from trainkit.engine.stopping import Stopping
from trainkit.foundations import dtensors, env_vars, group, pulse
from trainkit.foundations.errors import UsageError
from trainkit.foundations.read_only import read_only
from trainkit.metrics.base import Record
from trainkit.metrics.sections import Table
from trainkit.optim.schedule import Schedule
from trainkit.runs.claim import FolderClaim
from trainkit.runs.monitor import Monitor
from trainkit.tasks.base import Task
from trainkit.tasks.classification import Classification

_STREAM_EPOCH_STEPS = 1000
"""A stream has no length, so this stands in wherever a setting counts epochs."""


class Trainer:
    """Trains a model, on one process or under torchrun or srun.

    Args:
        task: What to compute on a batch. By default, classification.
        optimizer: A torch optimizer or an `OptimizerRecipe`. By default, SGD. For a task with several updates, a dict
            may give one for each by name, with `default` for the others.
        schedule: A `Schedule`, or a dict of them by update. By default, the learning rate is constant.
        hooks: Hooks to add to `console`, `tensorboard` and `best`. `{"tensorboard": None}` removes one.
        run_dir: The run's folder. If it holds a run, `fit` continues it. By default, a new one in `runs/`.
        settings: `epochs` or `steps`, `seed`, and the other config keys of the trainer. `trainer.precision` is
            `precision` here, and `eval.every` is `eval_every`.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Data,
        *,
        task: Task | None = None,
        optimizer: GivenOptimizer = None,
        schedule: GivenSchedule = None,
        hooks: Mapping[str, Listener | None] | Sequence[Listener] = (),
        run_dir: str | Path | None = None,
        **settings: Any,
    ) -> None:
        _check_arguments(model, data, task, schedule)
        task = Classification(data.info.classes, data.info.class_counts) if task is None else task
        self.settings = Settings.of(settings)
        if self.settings.overfit_batches:
            data = with_few_batches(data, self.settings.overfit_batches)
        self.data = data
        self.device = devices.pick(self.settings.device)
        self.group = group.join(self.settings.timeout)
        devices.refuse_shared_gpu(self.device, self.group)
        self.rank = self.group.rank
        self.world_size = self.group.size

        self.hooks = HookSet(hooks)
        self.events = Events(self)
        self.hooks.subscribe_to(self.events)
        self.loaders = loaders_for(data, self.settings.seed, self.device, self.group, self.settings.threads)
        self.progress = _progress_for(self.settings, self.loaders["train"].steps_per_epoch)
        self.stopping = Stopping(self.group, self.progress)
        self.averages = TrainingAverages(self.group, self.progress.steps_per_epoch)
        parallel = _parallel_for(self.device, self.group, self.settings)
        task.attach_to(self, model)
        self.learner = Learner(
            model,
            task,
            optimizer=optimizer,
            schedule=schedule,
            batch_size=data.batch_size,
            settings=self.settings,
            parallel=parallel,
            progress=self.progress,
            events=self.events,
        )
        self.evaluator = Evaluator(
            task=task,
            device=self.device,
            precision=self.learner.precision if self.settings.eval_autocast else "fp32",
            global_batch_size=data.batch_size,
            settings=self.settings,
            group=self.group,
            parallel=parallel,
            progress=self.progress,
            events=self.events,
            stopping=self.stopping,
        )
        self.session = Session(
            settings=self.settings,
            data=data,
            parallel=parallel,
            progress=self.progress,
            events=self.events,
            hooks=self.hooks,
            loaders=self.loaders,
            learner=self.learner,
            evaluator=self.evaluator,
            interface=Interface(data, task, None if parallel.is_sharded else self.learner.model),
            averages=self.averages,
            stopping=self.stopping,
            claim=FolderClaim(Path(run_dir).expanduser().absolute() if run_dir else None, self.group),
        )

    def fit(self) -> dict[str, float]:
        """Train, or continue the run in `run_dir`. Returns the latest value of each metric.

        A stop signal or the time limit saves the run and raises `Interrupted`.
        """
        self.session.fit()
        return dict(self.metrics)

    def evaluate(self, split: str = "val") -> dict[str, float]:
        """The metrics of the model as it is now, on `val` or `test`. Nothing is logged or saved."""
        if split not in self.loaders:
            raise UsageError(f"The data has no {split} split. It has: {', '.join(self.loaders)}.")
        with self.session.evaluating():
            results = self.evaluator.evaluate(self.loaders[split], self.learner.evaluated_models(split))
        return {f"{name}/{key}": value for name, result in results.items() for key, value in result.scalars.items()}

    def on(self, event: str, callback: Callback, replace: bool = False) -> None:
        """Call `callback(trainer)` at one of `Hook`'s events, beside or instead of what is there."""
        self.events.add(event, callback, replace=replace)

    def stop(self, reason: str) -> None:
        """End the run on all ranks within one more step, with final weights. One rank may call it alone."""
        self.stopping.request(str(reason))

    def log(self, values: Mapping[str, Any]) -> None:
        """Add numbers to the next line of metrics.jsonl, and to `metrics` at once. Rank 0's are kept."""
        pulse.tick()
        if sharded := [name for name, value in values.items() if dtensors.is_sharded(value)]:
            raise UsageError(
                f"{sharded[0]} is only this rank's part of a value. Log its .full_tensor(), on every rank."
            )
        self.progress.log({name: float(value) for name, value in values.items()})

    def log_image(self, name: str, image: Tensor) -> None:
        """Show a C×H×W picture (uint8, or floats from 0 to 1) in TensorBoard, at the next log."""
        self.events.current.images[name] = image.detach().clone()

    def log_histogram(self, name: str, values: Tensor) -> None:
        """Show a histogram in TensorBoard. Of each name, only the latest before a log step is shown."""
        self.events.current.histograms[name] = values.detach().clone()

    def log_text(self, name: str, text: str) -> None:
        """Show a text in TensorBoard, at the next log step."""
        self.events.current.texts[name] = Table(name, {name: [str(text)]})

    def save_weights(self, name: str, model: nn.Module | None = None) -> None:
        """Write `weights/<name>.pt`, from rank 0."""
        self.session.save_weights(name, self.model if model is None else model)

    def gathered(self) -> AbstractContextManager[None]:
        """Under FSDP, a context in which a hook can call any method of the model, without gradients.

        One rank may enter it alone. Without FSDP it does nothing.
        """
        return self.learner.parallel.gathered(self.model, *self.learner.averaged.values())

    @property
    def config(self) -> Mapping[str, Any]:
        """The run's resolved config, read-only. Empty for a trainer that was built in Python."""
        stored = self.session.origin.config
        return read_only({name: one if name == "run" else env_vars.filled(one) for name, one in stored.items()})

    @property
    def run_dir(self) -> Path:
        """The run's folder. It exists from `before_train` on."""
        return self.session.run_dir

    @property
    def model(self) -> nn.Module:
        """The model itself, never a DDP or compile wrapper."""
        return self.learner.model

    @property
    def task(self) -> Task:
        """The task."""
        return self.learner.task

    @property
    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """The optimizers, by the name of their update."""
        return {one.update.name: one.optimizer for one in self.learner.optimizations}

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        """The optimizer of the current update, or else the first one."""
        return self.optimizers[self.update] if self.update else self.learner.optimizations[0].optimizer

    @property
    def update(self) -> str | None:
        """The name of the update under way."""
        return self.events.current.update

    @property
    def monitor(self) -> Monitor:
        """The monitored metric and its mode."""
        return self.session.monitor

    @property
    def step(self) -> int:
        """How many optimizer steps are done."""
        return self.progress.step

    @property
    def epoch(self) -> int:
        """The current epoch."""
        return self.progress.epoch

    @property
    def total_steps(self) -> int:
        """The length of the run, in steps."""
        return self.progress.total_steps

    @property
    def steps_per_epoch(self) -> int:
        """The length of an epoch, in steps."""
        return self.progress.steps_per_epoch

    @property
    def metrics(self) -> Mapping[str, float]:
        """The latest value of every metric."""
        return self.progress.metrics

    @property
    def logged(self) -> Mapping[str, float]:
        """In `on_log`, the values that were just written."""
        return self.events.current.logged

    @property
    def indices(self) -> list[int]:
        """This rank's samples in the current step."""
        return [index for part in self.events.current.parts for index in part.indices.tolist()]

    @property
    def batch_index(self) -> int:
        """The number of the batch under way, within its epoch or its evaluation."""
        index = self.events.current.eval_batch_index
        return self.step % self.steps_per_epoch if index is None else index

    @property
    def skipped(self) -> bool:
        """Whether this step's update was dropped."""
        return self.events.current.skipped

    @property
    def split(self) -> str:
        """The split that the current batch is from."""
        return self.events.current.split

    @property
    def record(self) -> Record:
        """In `after_eval_step`, the batch and its outputs."""
        return self.events.current.record

    @property
    def batch(self) -> Any:
        """In `prepare_batch`, the batch. Assign to it to replace it."""
        return self.events.current.batch

    @batch.setter
    def batch(self, batch: Any) -> None:
        self.events.current.batch = batch


def _check_arguments(model: object, data: object, task: object, schedule: object) -> None:
    schedules = schedule.values() if isinstance(schedule, Mapping) else [schedule]
    typed = [("data", data, Data), ("task", task, Task), *(("schedule", one, Schedule) for one in schedules)]
    for name, value, kind in typed:
        if not isinstance(value, kind) and (value is not None or kind is Data):
            raise UsageError(f"{name} must be a trainkit {kind.__name__}, not {type(value).__name__}.")
    if not isinstance(model, nn.Module):
        raise UsageError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    for name, module in ("model", model), ("task", task):
        if isinstance(module, nn.Module) and any(map(nn.parameter.is_lazy, module.parameters())):
            raise UsageError(f"The {name} has lazy layers without a size yet. Call it once when you build it.")
    if isinstance(data, Data) and data.train is None:
        raise UsageError("There are no training samples. Check data.root, or with data=custom, data.train.")


def _parallel_for(device: torch.device, ranks: group.Group, settings: Settings) -> Parallel:
    if ranks.size == 1:
        return Parallel(device, ranks)
    if settings.parallel == "fsdp":
        from trainkit.engine.sharding.fsdp import FullySharded

        return FullySharded(device, ranks)
    return DataParallel(device, ranks)


def _progress_for(settings: Settings, steps_per_epoch: int | None) -> Progress:
    if steps_per_epoch is None and settings.steps is None:
        raise UsageError("The training data is a stream, which has no epochs. Set trainer.steps.")
    per_epoch = steps_per_epoch or _STREAM_EPOCH_STEPS
    return Progress(total_steps=settings.steps or (settings.epochs or 0) * per_epoch, steps_per_epoch=per_epoch)
