"""Training steps outside any run, for `check` and `find-lr`. Nothing is written."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager

from trainkit.config.job import Job
from trainkit.data.order import Division
from trainkit.engine import devices
from trainkit.engine.scalars import StepResult
from trainkit.engine.step import Stepper
from trainkit.engine.trainer import Trainer
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError
from trainkit.workflows.continuation import Plan
from trainkit.workflows.train import assemble


@contextmanager
def unstarted(job: Job) -> Iterator[Trainer]:
    """A rehearsed trainer on one process. What several would share becomes micro-batches."""
    if process.world_size() > 1:
        raise UsageError("This command works on one process. Run it without torchrun.")
    config = copy.deepcopy(job.config)
    trainer_keys, batch_size = config["trainer"], config["data"].get("batch_size")
    if (
        trainer_keys.get("processes", 1) != 1
        and not trainer_keys.get("micro_batch_size")
        and isinstance(batch_size, int)
    ):
        trainer_keys["micro_batch_size"] = max(1, math.ceil(batch_size / trainer_keys["processes"]))
    trainer = assemble(Plan(dataclasses.replace(job, config=config)))
    with closing(trainer.feed), devices.configured(trainer.device, trainer.settings):
        trainer.rehearse()
        trainer.hooks.keep_only("prepare_batch", "optimizer_step")
        yield trainer


def steps(trainer: Trainer, count: int) -> Iterator[StepResult]:
    """Take steps at whatever rates the optimizer has when each is asked for."""
    stepper = Stepper(trainer)
    for parts in trainer.feed.training(range(count), Division(micro_batch_size=trainer.progress.micro_batch_size)):
        trainer.parts = parts
        result = stepper(parts, trainer.feed.batch_size(trainer.step))
        trainer.progress.step = result.step
        yield result


def loss_of(result: StepResult) -> float:
    return sum(float(loss) for part in result.parts for loss in part.losses.values())
