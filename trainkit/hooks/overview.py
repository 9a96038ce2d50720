"""A run described for people, as (heading, text) rows."""

import textwrap
from collections.abc import Mapping
from typing import Any

import torch

from trainkit.data.order import BatchPartition
from trainkit.data.split import Split
from trainkit.engine import devices
from trainkit.engine.evaluator import BEFORE_TRAINING
from trainkit.engine.memory import MemoryPlan
from trainkit.engine.optimization import Optimization
from trainkit.engine.optimizer_state import group_names
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.errors import listing
from trainkit.models.hf import nf4
from trainkit.runs.folder import RunFolder
from trainkit.runs.scores import scores_in

Rows = list[tuple[str, str]]


def start(trainer: Trainer) -> Rows:
    config = trainer.session.origin.config
    schedule = {key: value for key, value in config.get("schedule", {}).items() if value}
    if trainer.learner.has_the_tasks_optimizer:
        schedule = {"_target_": "the model's"}
    length = f"{trainer.total_steps:,} steps, {trainer.steps_per_epoch:,} an epoch"
    length += f" · {schedule['_target_']} schedule" if schedule else ""
    length += f" · warm-up {schedule['warmup']}" if "warmup" in schedule else ""
    return [
        *([("Run", terminal.short_path(trainer.run_dir))] if trainer.session.claim.has_begun else []),
        ("Device", _device(trainer)),
        ("Model", _model(trainer)),
        *([("Eval mode", listing(in_eval, most=4))] if (in_eval := trainer.learner.modes.kept_in_eval()) else []),
        ("Data", _data(trainer)),
        ("Batch", _batch(trainer)),
        ("Length", length),
        ("Optimizer", "\n".join(map(_optimizer, trainer.learner.optimizations))),
        ("Monitor", f"{trainer.monitor.metric} ({trainer.monitor.mode})"),
        ("Hooks", ", ".join(trainer.hooks)),
    ]


def results(trainer: Trainer) -> Rows:
    by_split: dict[str, list[str]] = {}
    for key, value in trainer.metrics.items():
        split, _, name = key.partition("/")
        if split.startswith(("val", "test")) and "/" not in name:
            by_split.setdefault(split, []).append(f"{name} {terminal.number(value)}")
    rows = [("train", f"loss {terminal.number(trainer.metrics.get('train/epoch_loss'))}, the mean of the last epoch")]
    rows += [(split, "  ".join(values)) for split, values in by_split.items() if split.startswith("val")]
    for name, best in trainer.progress.best.items():
        rows.append(
            (
                name,
                f"{best['metric']} {terminal.number(best['value'])} in epoch {best['epoch']}, step {best['step']}",
            )
        )
    rows += [(split, "  ".join(values)) for split, values in by_split.items() if split.startswith("test")]
    if scores := scores_in(trainer.progress.conclusion):
        result = trainer.progress.conclusion["result"]
        weights = f"of weights/{result['weights']}.pt, from step {result['step']}, which predict and export use"
        weights += "; with trainer.overfit_batches, on the training samples" * bool(trainer.settings.overfit_batches)
        rows.append(("score", "\n".join([*map(str, scores), weights])))
    if trainer.progress.untrained_texts and scores:
        rows += _texts_before_and_after(RunFolder(trainer.run_dir).evaluation(result["evaluation"]))
    if trainer.progress.skipped_steps:
        rows.append(("skipped", f"{trainer.progress.skipped_steps} step(s)"))
    return [*rows, ("folder", terminal.short_path(trainer.run_dir))]


def _texts_before_and_after(evaluation: Mapping[str, Any]) -> Rows:
    """The first of each table. The report has them all, in full."""
    tables = [one["columns"] for one in evaluation.get("sections", ()) if BEFORE_TRAINING in one.get("columns", ())]
    return [(title, textwrap.shorten(texts[0], 300)) for columns in tables for title, texts in columns.items()]


def plan_in_words(plan: MemoryPlan) -> str:
    return f"in micro-batches of up to {plan.micro_batch_tokens:,} tokens" if plan.micro_batch_tokens else ""


def _device(trainer: Trainer) -> str:
    device = trainer.device
    name = devices.describe(device)
    facts = [name, f"{trainer.world_size} processes" if trainer.world_size > 1 else ""]
    facts += [f"{torch.get_num_threads()} thread(s)" if device.type == "cpu" else "", trainer.learner.precision]
    recomputes = trainer.settings.activation_checkpointing is True or trainer.progress.memory.get(
        "activation_checkpointing"
    )
    facts += [
        "channels-last" if trainer.learner.channels_last else "",
        trainer.learner.parallel.describe(),
        "activation checkpointing" if recomputes else "",
        "compiled" if trainer.settings.compile else "",
    ]
    return " · ".join(filter(None, facts))


def _model(trainer: Trainer) -> str:
    section = trainer.session.origin.config.get("model", {})
    name = " ".join(str(section[key]) for key in ("_target_", "name") if key in section) or type(trainer.model).__name__
    trained = sum(parameter.numel() for parameter in trainer.model.parameters() if parameter.requires_grad)
    total = nf4.parameter_count(trainer.model)
    frozen = total - trained
    return f"{name} · {total:,} parameters" + (f", {frozen:,} of them frozen" if frozen else "")


def _data(trainer: Trainer) -> str:
    info = trainer.data.info
    facts = [
        f"{len(s):,} {name}" if isinstance(s, Split) else f"{name} stream" for name, s in trainer.data.splits().items()
    ]
    facts += ["the same samples, to overfit"] if trainer.settings.overfit_batches else []
    facts += [f"{len(info.classes)} classes"] if info.classes else []
    facts += ["×".join(map(str, info.input_shape))] if info.input_shape else []
    facts += [f"{trainer.loaders['train'].worker_count} workers"] if trainer.data.workers else []
    return " · ".join(facts)


def _batch(trainer: Trainer) -> str:
    size = trainer.data.batch_size
    if trainer.progress.partition().micro_batch_tokens:
        processes = f" over {trainer.world_size} processes" * (trainer.world_size > 1)
        return f"{size} samples{processes}, {plan_in_words(MemoryPlan(**trainer.progress.memory))}"
    spans = BatchPartition(0, trainer.world_size, trainer.progress.micro_batch_size).spans(size)
    largest = spans[0].stop - spans[0].start
    partitions = [f"{trainer.world_size} processes"] if trainer.world_size > 1 else []
    partitions += [f"{len(spans)} micro-batches"] if len(spans) > 1 else []
    if not partitions:
        return f"{size} samples, undivided"
    bound = "" if largest * len(spans) * trainer.world_size == size else "up to "
    return f"{size} = {' × '.join(partitions)} × {bound}{largest} samples"


def _optimizer(optimization: Optimization) -> str:
    optimizer = optimization.optimizer
    kind = type(optimizer).__name__ + (" (fused)" if optimizer.defaults.get("fused") else "")
    lines = [optimization.qualified(kind, "{name} for {update}")]
    rates = optimization.schedule.base_rates
    for name, group, rate in zip(group_names(optimizer), optimizer.param_groups, rates, strict=True):
        count = sum(parameter.numel() for parameter in group["params"])
        lines.append(f"{name}: lr {rate:.4g}, decay {group.get('weight_decay', 0):g}, {count:,} parameters")
    return "\n".join(lines)
