"""Evaluates models on a split. Each sample counts once, on any number of ranks."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from trainkit.data.split import Part
from trainkit.engine import devices
from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group
from trainkit.foundations.nested import to_cpu
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.metrics.base import Metric, Record, widen
from trainkit.metrics.whole_set import Collection
from trainkit.tasks.base import is_scalar, split_output

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer


@dataclass
class Evaluation:
    scalars: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    """Results that are not single numbers: the per-class table, the confusion matrix, the mistakes."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The collected values of each sample."""


def evaluate(
    trainer: "Trainer",
    split: str,
    models: Mapping[str, nn.Module],
    collect: Sequence[str] = (),
    trial: bool = False,
) -> dict[str, Evaluation]:
    """Evaluate each model in one pass over the data. Collective.

    A `trial` takes only the first batch, on each rank alone, and calls no hook but `prepare_batch`.
    """
    group = Group() if trial else trainer.group
    tallies = {name: _Tally(trainer.task.metrics(), collect) for name in models}
    parts = trainer.feed.evaluation(split, trainer.eval_batch_size, first_only=trial)
    group.copy_from_main(buffer for module in (*models.values(), trainer.task) for buffer in module.buffers())
    with evaluating(trainer.task, *models.values()):
        for part in parts if trial else trainer.interruptibly(parts):
            seed = derive(trainer.settings.seed, Purpose.EVALUATION, int(part.indices[0]))
            seed_globals(seed, trainer.device)
            part = Part(trainer.prepared(part.batch, split), part.indices)
            for name, model in models.items():
                seed_globals(derive(seed), trainer.device)
                trainer.split, trainer.record = name, _score(trainer, model, part, tallies[name])
                if not trial:
                    trainer.emit("after_eval_step")
    trainer.record = Record()
    source = trainer.data.splits()[split]
    results = {}
    for name, tally in tallies.items():
        states = group.gather(to_cpu(tally.state_dict()))
        results[name] = _Tally(trainer.task.metrics(), collect).merge(states).compute()
        for mistake in results[name].details.get("mistakes", ()):
            mistake["name"] = source.name(mistake["index"])
    return results


@contextmanager
def evaluating(*roots: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each module is in the mode that it was in."""
    modes = [(module, module.training) for root in roots for module in root.modules()]
    for root in roots:
        root.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            if module.training != training or training:
                module.train(training)


def _score(trainer: "Trainer", model: nn.Module, part: Part, tally: "_Tally") -> Record:
    with devices.autocast(trainer.device, trainer.eval_precision):
        output = trainer.task.eval_step(model, part.batch)
    losses, outputs = split_output(output, f"{type(trainer.task).__name__}.eval_step", needs_loss=False)
    size, counts = len(part.indices), trainer.task.count_targets(model, part.batch)
    for name, loss in losses.items():
        count = counts.get(name) if isinstance(counts, Mapping) else counts
        tally.losses.add(name, loss, size if count is None else count)
    for name, value in outputs.items():
        if is_scalar(value):
            tally.statistics.add(name, value, size)
    record = Record.of(part.batch, {**outputs, "index": torch.from_numpy(part.indices)})
    for metric in tally.metrics:
        metric.update(record)
    return record


class _Means(dict[str, tuple[Any, Any]]):
    """A sum and a count for each name."""

    def add(self, name: str, mean: Any, count: Any) -> None:
        mean = widen(mean * 1.0) if isinstance(mean, Tensor) else float(mean)
        if isinstance(count, Tensor):
            self.merge({name: (torch.where(count > 0, mean * widen(count), 0), widen(count))})
        elif count:
            self.merge({name: (mean * count, count)})

    def merge(self, other: Mapping[str, tuple[Any, Any]]) -> None:
        for name, (amount, count) in other.items():
            total, seen = self.get(name, (0, 0))
            self[name] = total + amount, seen + count

    def compute(self) -> dict[str, float]:
        return {name: float(total) / float(count) if count else math.nan for name, (total, count) in self.items()}


class _Tally:
    def __init__(self, metrics: Iterable[Metric], collect: Sequence[str]) -> None:
        self.losses, self.statistics = _Means(), _Means()
        self.collection = Collection(collect) if collect else None
        self.metrics = [*map(copy.deepcopy, metrics), *filter(None, [self.collection])]

    def state_dict(self) -> tuple[Any, ...]:
        return dict(self.losses), dict(self.statistics), [metric.state_dict() for metric in self.metrics]

    def merge(self, states: Iterable[tuple[Any, ...]]) -> "_Tally":
        for losses, statistics, metric_states in states:
            self.losses.merge(losses)
            self.statistics.merge(statistics)
            for metric, state in zip(self.metrics, metric_states, strict=True):
                metric.merge(state)
        return self

    def compute(self) -> Evaluation:
        losses = self.losses.compute()
        total = {"loss": sum(loss for name, loss in losses.items() if self.losses[name][1])} if losses else {}
        result = Evaluation(total | losses | total | self.statistics.compute())
        for metric in self.metrics:
            for name, value in metric.compute().items():
                if not is_scalar(value):
                    result.details[name] = value.tolist() if hasattr(value, "tolist") else value
                elif result.scalars.setdefault(name, float(value)) != float(value) and not math.isnan(value):
                    raise UsageError(
                        f"Two different values are called {name!r}. Give task.metrics as a mapping of names."
                    )
        if self.collection:
            result.columns = self.collection.columns()
        return result
