"""A run's result: the scores of the weights that `predict` and `export` use, with intervals and baselines."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from trainkit.data.bundle import Data
from trainkit.data.loaders import Loader
from trainkit.data.split import Split
from trainkit.engine.checkpointer import Checkpointer
from trainkit.engine.contents import Contents
from trainkit.engine.eval_accumulator import Evaluation
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.hook_set import HookSet
from trainkit.engine.learner import Learner
from trainkit.engine.progress import Progress
from trainkit.engine.undo import constant_parameters, undoing_changes
from trainkit.foundations.tensor_files import load_state
from trainkit.metrics.estimates import Estimate
from trainkit.runs.journal import Journal
from trainkit.runs.monitor import Monitor
from trainkit.tasks.base import Task, has_whole_batch_loss

_BATCHES_FOR_AN_INTERVAL = 20


def main_metrics(task: Task, monitored: str | None, logged: Collection[str]) -> list[str]:
    """Without their split: the monitored one, and those of the task."""
    further = (f"val/{name}" for name in task.further_scores)
    parts = (metric.partition("/") for metric in (monitored or "", task.monitor, *further))
    return list(dict.fromkeys(name for split, _, name in parts if split.startswith("val") and name in logged))


def uncertainty(
    evaluation: Evaluation, names: Collection[str], data: Data, loader: Loader, evaluator: Evaluator, model: nn.Module
) -> dict[str, Any]:
    """The `intervals` and `baselines` of these scalars, and what they rest on. Collective."""
    groups, split = data.groups_in(loader.name), data.splits()[loader.name]
    estimates = {name: estimate for name, estimate in evaluation.estimates().items() if name in names}
    if "loss" in names and "loss" not in estimates and evaluation.batch_losses:
        estimates["loss"] = _loss_by_batch(evaluation, split, loader, evaluator, model)
    intervals = {name: one.interval(groups, evaluation.scalars[name]) for name, one in estimates.items()}
    return {
        "intervals": {name: list(interval) for name, interval in intervals.items() if interval},
        "baselines": {name: one.baseline._asdict() for name, one in estimates.items() if one.baseline},
        "counts": {name: [len(one.samples), one.unit] for name, one in estimates.items() if one.unit},
        "samples": len(split) if isinstance(split, Split) else None,
        "groups": len(np.unique(groups)) if data.groups and groups is not None else None,
    }


def _loss_by_batch(
    evaluation: Evaluation, split: object, loader: Loader, evaluator: Evaluator, model: nn.Module
) -> Estimate:
    """A few batches say little of the spread, so a small split is taken again in smaller ones."""
    size = max(math.ceil(len(split) / _BATCHES_FOR_AN_INTERVAL), 2) if isinstance(split, Split) else math.inf
    if size < evaluator.batch_size and not has_whole_batch_loss(evaluator.task):
        evaluation = evaluator.measure(loader, model, int(size))
    return evaluation.loss_by_batch()


@dataclass(kw_only=True)
class Scoring:
    """Every method is collective."""

    data: Data
    loaders: Mapping[str, Loader]
    progress: Progress
    learner: Learner
    evaluator: Evaluator
    hooks: HookSet
    monitor: Monitor
    checkpointer: Checkpointer
    contents: Contents
    journal: Journal
    _held_output: Mapping[str, Any] | None = None

    def score_untrained(self) -> None:
        if self.progress.step or self.progress.untrained or not self.learner.task.scores_before_training:
            return
        scores: dict[str, float] = {}
        texts = {}
        with self.learner.between_steps():
            for split in filter(self.loaders.__contains__, ("val", "test")):
                scalars = self.evaluator.measure(self.loaders[split], self.learner.model).scalars
                scores |= {f"{split}/{name}": value for name, value in scalars.items()}
                if self.learner.task.texts_before_training:
                    texts[split] = self.evaluator.generated_texts(self.loaders[split], self.learner.model)
        self.progress.set_untrained(scores, texts)

    def score_final(self, latest: Mapping[str, Evaluation], collect: Sequence[str]) -> None:
        """Evaluates the test split. `latest` is this step's validation, if it is at hand."""
        weights = self.checkpointer.best_weights(self.progress.best)
        best = self.progress.best.get(weights, {"step": self.progress.step, "epoch": self.progress.epoch})
        source = "val_ema" if weights == "best_ema" else "val"
        source = source if best["step"] == self.progress.step else "val_best"
        result: dict[str, Any] = {"weights": weights, "step": best["step"], "epoch": best["epoch"]}
        result |= {
            "evaluation": source if "val" in self.loaders else "test",
            "metrics": {},
            "samples": {},
            "groups": {},
        }
        ends: dict[str, Any] = {"result": result, "intervals": {}, "baselines": {}}
        needs_model = "test" in self.loaders or source != "val" or source not in latest
        with self._holding(weights if needs_model else "final") as model:
            if "val" in self.loaders:
                evaluation = latest.get(source) or self._validated(source, model, best["step"])
                self._add(ends, "val", evaluation, model)
            if "test" in self.loaders:
                self._add(ends, "test", self._tested("test", model, best["step"], collect), model)
        for name, averaged in self.learner.evaluated_models("test").items() if "test" in self.loaders else ():
            own = name.replace("test", "best", 1)
            if name != "test":
                with self._holding(own if own in self.progress.best else "final", averaged) as model:
                    self._tested(name, model, self.progress.best.get(own, best)["step"], collect)
        self.progress.conclude(ends)

    def _validated(self, source: str, model: nn.Module, step: int) -> Evaluation:
        loader = self.loaders["val"]
        if source != "val_best":  # the run was resumed after this step's evaluation
            return self.evaluator.measure(loader, model)
        with self.evaluator.events.only("prepare_batch"):
            evaluation = self.evaluator.evaluate(loader, {source: model})[source]
        self.journal.write_evaluation(source, step, evaluation.plain(loader.sample_name), {})
        return evaluation

    def _tested(self, name: str, model: nn.Module, step: int, collect: Sequence[str]) -> Evaluation:
        loader = self.loaders["test"]
        evaluator = replace(self.evaluator, tuned=self.contents.interface.tuned_like(self._held_output))
        evaluation = evaluator.evaluate(loader, {name: model}, collect)[name]
        self.progress.log({f"{name}/{metric}": value for metric, value in evaluation.scalars.items()})
        self.journal.write_evaluation(name, step, evaluation.plain(loader.sample_name), evaluation.columns)
        return evaluation

    def _add(self, ends: dict[str, Any], split: str, evaluation: Evaluation, model: nn.Module) -> None:
        names = main_metrics(self.learner.task, self.monitor.metric, evaluation.scalars)
        found = uncertainty(evaluation, names, self.data, self.loaders[split], self.evaluator, model)
        for name in names:
            if (value := self.progress.untrained.get(f"{split}/{name}")) is not None:
                found["baselines"].setdefault(name, {"name": "the model before training", "value": value})
        for part in "intervals", "baselines":
            ends[part] |= {f"{split}/{name}": value for name, value in found[part].items()}
        result = ends["result"]
        result["metrics"] |= {f"{split}/{name}": value for name, value in evaluation.scalars.items()}
        result["samples"][split], result["groups"][split] = found["samples"], found["groups"]
        for name, count in found["counts"].items():
            result.setdefault("counts", {})[f"{split}/{name}"] = count
        result["main"] = names

    @contextmanager
    def _holding(self, weights: str, model: nn.Module | None = None) -> Iterator[nn.Module]:
        """The model as it is in that file. Afterwards it is as it was, since the run may be extended."""
        model = self.learner.model if model is None else model
        if weights == "final" or not (stored := self.checkpointer.read_weights(weights)):
            self._held_output = self.contents.output_of(model)
            yield model
            return
        self._held_output = stored["output"]
        preparing = self.hooks.among(stored["hooks"])
        with undoing_changes([model, self.learner.task], preparing.values(), constant_parameters(model)):
            load_state(model, stored["model"])
            load_state(self.learner.task, stored["task"])
            for name, hook in preparing.items():
                hook.load_state_dict(stored["hooks"][name])
            yield model
            self.evaluator.group.serve()  # under FSDP, rank 0 may still be generating texts
