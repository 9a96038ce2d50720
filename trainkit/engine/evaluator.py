"""Runs the task and some models over a loader. Each sample counts once, on any number of ranks."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from trainkit.data.loaders import Loader
from trainkit.data.order import BatchPartition
from trainkit.data.split import MicroBatch
from trainkit.engine import backend_flags, devices
from trainkit.engine.eval_accumulator import EvalAccumulator, Evaluation, Means
from trainkit.engine.events import Events
from trainkit.engine.modes import evaluating
from trainkit.engine.parallel import Parallel
from trainkit.engine.progress import Progress
from trainkit.engine.settings import Settings
from trainkit.engine.stopping import Stopping
from trainkit.foundations import out_of_memory
from trainkit.foundations.group import Group
from trainkit.foundations.nested import to_cpu
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.metrics.base import ModelMetric, Record
from trainkit.metrics.sections import Figure, Gallery, Table
from trainkit.outputs.base import Output
from trainkit.tasks.base import Task, is_scalar, split_output

Models = Mapping[str, nn.Module]
BEFORE_TRAINING = "before training"


@dataclass
class Evaluator:
    task: Task
    device: torch.device
    precision: str
    global_batch_size: int
    settings: Settings
    group: Group
    parallel: Parallel
    progress: Progress
    events: Events
    stopping: Stopping
    is_saving: bool = False
    """Whether each sample's result is wanted, as by `eval --save`."""
    tuned: Output | None = None
    """Set for data other than validation's, on which a metric must not choose its own threshold."""

    @property
    def batch_size(self) -> int:
        return self.share if self.progress.evaluates_in_shares else self.undivided_size

    @property
    def undivided_size(self) -> int:
        """The batch size that is the same on any number of ranks."""
        return self._fitting(self.global_batch_size)

    @property
    def share(self) -> int:
        """The batch size that needs no more memory than a rank's training does."""
        return self._fitting(BatchPartition(0, self.group.size).largest_share(self.global_batch_size))

    def evaluate(self, loader: Loader, models: Models, collect: Sequence[str] = ()) -> dict[str, Evaluation]:
        """Each model's results, from one pass over the data. `collect` names values to keep by sample. Collective."""
        return self._evaluate(
            loader, self._one_pass(loader, models, self.batch_size), models, collect, self.group, True
        )

    def measure(self, loader: Loader, model: nn.Module, batch_size: int | None = None) -> Evaluation:
        """For a pass that is not logged. Hooks only prepare its batches, and it generates no texts. Collective."""
        models = {loader.name: model}
        with self.events.only("prepare_batch"):
            parts = self._one_pass(loader, models, batch_size or self.batch_size)
            return self._evaluate(loader, parts, models, (), self.group)[loader.name]

    def generated_texts(self, loader: Loader, model: nn.Module) -> dict[str, dict[str, str]]:
        """For each of the task's tables of texts, the column `generated` by the first column. Collective."""
        tables: Mapping[str, Table] = {}
        with evaluating(self.task, model), self.parallel.gathered(model), self.events.only("prepare_batch"):
            if self.group.rank == 0:
                batch = self.events.prepare(loader.first_batch(self.batch_size).batch, loader.name)
                with devices.autocast(self.device, self.precision):
                    tables = self.task.sample_texts(model, batch)
            own = {
                name: dict(zip(next(iter(table.columns.values())), table.columns["generated"], strict=True))
                for name, table in tables.items()
                if "generated" in table.columns
            }
            return self.group.gather(own)[0]

    def try_first_batch(self, loader: Loader, models: Models, collect: Sequence[str] = ()) -> dict[str, Evaluation]:
        """The same on one batch, on each rank alone."""
        return self.try_batches(loader, [loader.first_batch(self.batch_size)], models, collect)

    def try_batches(
        self, loader: Loader, parts: Iterable[MicroBatch], models: Models, collect: Sequence[str] = ()
    ) -> dict[str, Evaluation]:
        return self._evaluate(loader, parts, models, collect, Group())

    def _one_pass(self, loader: Loader, models: Models, batch_size: int) -> Iterable[MicroBatch]:
        self.group.broadcast(buffer for module in (*models.values(), self.task) for buffer in module.buffers())
        return self.stopping.interruptibly(loader.one_pass(batch_size))

    def _fitting(self, samples: int) -> int:
        limits = samples, self.progress.micro_batch_size, self.progress.memory.get("eval_batch_size")
        return self.settings.eval_batch_size or min(filter(None, limits))

    @out_of_memory.advising(out_of_memory.IN_EVALUATION)
    def _evaluate(
        self,
        loader: Loader,
        parts: Iterable[MicroBatch],
        models: Models,
        collect: Sequence[str],
        group: Group,
        with_texts: bool = False,
    ) -> dict[str, Evaluation]:
        current = self.events.current
        accumulators = {name: self._accumulator(collect) for name in models}
        first_records: dict[str, Record] = {}
        first_batch = None
        with (
            evaluating(self.task, *models.values()),
            self.parallel.gathered(*models.values()),
            backend_flags.without_kernel_search(),
        ):
            for part in parts:
                seed = derive(self.settings.seed, Purpose.EVALUATION, int(part.indices[0]))
                seed_globals(seed, self.device)
                part = MicroBatch(self.events.prepare(part.batch, loader.name), part.indices)
                current.eval_batch_index = int(part.indices[0]) // self.batch_size
                first_batch = part.batch if first_batch is None else first_batch
                for name, model in models.items():
                    seed_globals(derive(seed), self.device)  # so that each model meets the same noise
                    current.split = name
                    current.record = self._score(model, part, accumulators[name])
                    first_records.setdefault(name, current.record)
                    self.events.fire("after_eval_step")
            current.record, current.eval_batch_index = Record(), None

            results = {name: self._pooled(accumulators[name], models[name], collect, group) for name in models}
            for name, record in first_records.items() if group.rank == 0 else ():
                self._add_drawings(results[name], record)
                if with_texts:
                    self._add_texts(results[name], name, models[name], first_batch)
        return results

    def _score(self, model: nn.Module, part: MicroBatch, accumulator: EvalAccumulator) -> Record:
        with devices.autocast(self.device, self.precision):
            output = self.task.eval_step(model, part.batch)
        losses, outputs = split_output(output, f"{type(self.task).__name__}.eval_step", needs_loss=False)
        size = len(part.indices)
        counts: Any = self.task.count_targets(model, part.batch)
        of_batch = Means()
        for name, loss in losses.items():
            count = counts.get(name) if isinstance(counts, Mapping) else counts
            of_batch.add(name, loss, size if count is None else count)
        accumulator.add_losses(int(part.indices[0]), of_batch)
        for name, value in outputs.items():
            if is_scalar(value):
                accumulator.statistics.add(name, value, size)
        record = Record.of(part.batch, {**outputs, "index": torch.from_numpy(part.indices)})
        for metric in accumulator.metrics:
            metric.update(record)
        return record

    def _accumulator(self, collect: Sequence[str]) -> EvalAccumulator:
        accumulator = EvalAccumulator(
            self.task.metrics_for_saving() if self.is_saving else self.task.metrics(), collect
        )
        for metric in accumulator.metrics if self.tuned else ():
            metric.follow(self.tuned)
        return accumulator

    def _pooled(
        self, accumulator: EvalAccumulator, model: nn.Module, collect: Sequence[str], group: Group
    ) -> Evaluation:
        pooled = self._accumulator(collect)
        for state in group.gather(to_cpu(accumulator.state_dict())):
            pooled.merge(state)
        for metric in pooled.metrics:
            if isinstance(metric, ModelMetric):
                self._share_out_jobs(metric, model, group)
        return pooled.compute()

    def _share_out_jobs(self, metric: ModelMetric, model: nn.Module, group: Group) -> None:
        jobs = metric.jobs()
        own: Iterable[Any] = jobs[group.rank :: group.size]
        own = self.stopping.interruptibly(own) if group is self.group else own
        with devices.autocast(self.device, self.precision):
            by_rank = group.gather([metric.work(model, job, self.device) for job in own])
        metric.finish([by_rank[number % group.size][number // group.size] for number in range(len(jobs))])

    def _add_texts(self, result: Evaluation, split: str, model: nn.Module, batch: Any) -> None:
        with devices.autocast(self.device, self.precision):
            tables = self.task.sample_texts(model, batch)
        earlier = self.progress.untrained_texts.get(split.partition("_")[0], {})
        tables = {name: _beside(table, earlier.get(name, {})) for name, table in tables.items()}
        result.sections |= tables
        self.events.current.texts |= {f"{split}/{name}": table for name, table in tables.items()}

    def _add_drawings(self, result: Evaluation, record: Record) -> None:
        """A task whose metrics give the report nothing to look at shows its drawings there."""
        if not any(isinstance(section, Gallery) for section in result.sections.values()):
            for name, picture in self.task.draw(record).items():
                result.sections[name] = Gallery(name.replace("_", " ").capitalize(), [Figure([picture])])


def _beside(table: Table, earlier: Mapping[str, str]) -> Table:
    """With what the model generated before training, as its second column."""
    if not earlier:
        return table
    title, names = next(iter(table.columns.items()))
    before = [earlier.get(name, "") for name in names]
    return dataclasses.replace(table, columns={title: names, BEFORE_TRAINING: before, **table.columns})
