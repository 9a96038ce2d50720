"""Training steps outside any run, for `check` and `find-lr`. Nothing is written."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager

from trainkit.assembly.blueprint import BeforeModel
from trainkit.config.job import Job
from trainkit.engine.results import StepResult
from trainkit.engine.trainer import Trainer
from trainkit.foundations import process
from trainkit.foundations.errors import UsageError
from trainkit.workflows import code_of_job
from trainkit.workflows.continuation import Plan
from trainkit.workflows.train import assemble


@contextmanager
def unstarted(job: Job, before_model: BeforeModel | None = None) -> Iterator[Trainer]:
    """A checked trainer on one process. What several would share becomes micro-batches."""
    if process.world_size() > 1:
        raise UsageError("This command works on one process. Run it without torchrun.")
    config = copy.deepcopy(job.config)
    trainer_keys = config["trainer"]
    batch_size = config["data"].get("batch_size")
    if (
        trainer_keys.get("processes", 1) != 1
        and not trainer_keys.get("micro_batch_size")
        and isinstance(batch_size, int)
    ):
        trainer_keys["micro_batch_size"] = max(1, math.ceil(batch_size / trainer_keys["processes"]))
    with code_of_job.in_use(job):
        trainer = assemble(Plan(dataclasses.replace(job, config=config)), before_model)
        with trainer.session.dry_run():
            yield trainer


def steps(trainer: Trainer, count: int) -> Iterator[StepResult]:
    """Take real steps, at whatever rates the optimizers have when each is asked for."""
    loader = trainer.loaders["train"]
    progress = trainer.progress
    if trainer.session.precomputed.missing():
        coming = loader.steps(range(count), progress.partition())
        trainer.session.precomputed.fill("train", (part for parts in coming for part in parts))
    with trainer.learner.training():
        for parts in loader.steps(range(count), progress.partition()):
            result = trainer.learner.step(parts, loader.batch_size(progress.step))
            progress.count_step(result.outcome, trainer.learner.rates())
            yield result
