"""Tries things out before step 1, and leaves the model as it found it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from trainkit.data.order import Division
from trainkit.engine import devices
from trainkit.engine.evaluation import evaluate
from trainkit.engine.normalisation import tolerating_one_sample
from trainkit.engine.optimizer_state import match_layout
from trainkit.foundations import terminal
from trainkit.foundations.errors import TrainingError, UsageError, suggest
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.runs.monitor import TRAINING_LOSS, Monitor
from trainkit.tasks.base import split_output

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

_ROOM_FOR_OPTIMIZER_AND_DDP = 3  # times the size of the parameters


@contextmanager
def trial_step(trainer: "Trainer", size: int) -> Iterator[list[str]]:
    """Forward and backward on `size` of the coming samples. Yields what the step logs, gradients in place."""
    roots = nn.ModuleList([trainer.model, trainer.task])
    buffers = [(buffer, buffer.clone()) for buffer in roots.buffers()]
    seed_globals(derive(trainer.settings.seed, Purpose.BUILD), trainer.device)
    try:
        batch = trainer.prepared(trainer.feed.preview(trainer.step, size).batch, "train")
        with tolerating_one_sample(trainer.model), devices.autocast(trainer.device, trainer.precision):
            output = trainer.task.train_step(trainer.model, batch)
        losses, scalars = split_output(output, f"{type(trainer.task).__name__}.train_step", needs_loss=True)
        total: Any = sum(losses.values())
        if total.requires_grad:
            total.backward()
        yield [*losses, *scalars]
    finally:
        roots.zero_grad()
        with torch.no_grad():
            for buffer, before in buffers:
                buffer.copy_(before)


def choose_layout(trainer: "Trainer") -> bool:
    """Put convolutions in channels-last, which is faster, unless the model's code cannot take it."""
    model, wanted = trainer.model, trainer.settings.channels_last
    if not wanted or not any(isinstance(module, nn.Conv2d) for module in model.modules()):
        return False
    if wanted == "auto" and trainer.device.type == "mps":
        return False
    _set_layout(trainer, torch.channels_last)
    if wanted == "auto" and getattr(model, "channels_last", None) is not True:
        try:
            with trial_step(trainer, 2):
                pass
        except RuntimeError:  # usually `.view`; any other cause will come up again in step 1
            _set_layout(trainer, torch.contiguous_format)
            return False
    return True


def choose_micro_batch_size(trainer: "Trainer") -> int | None:
    """For `auto`, halve until a step fits on every rank. Collective."""
    wanted = trainer.settings.micro_batch_size
    if wanted != "auto":
        return wanted
    # A resumed run starts from the size that it had: BatchNorm and dropout see the micro-batch.
    size = trainer.progress.micro_batch_size or Division(0, trainer.world_size).largest_share(trainer.data.batch_size)
    while trainer.group.highest([not _fits(trainer, size)])[0]:
        if size == 1:
            raise TrainingError(
                f"Not even one sample fits in the memory of {trainer.device}. Use a smaller model or input."
            )
        size = math.ceil(size / 2)
    return size


def check_sync_bn(trainer: "Trainer") -> None:
    """SyncBatchNorm waits for every rank in every forward pass."""
    whole = trainer.data.batch_size
    last = trainer.feed.batch_size(trainer.steps_per_epoch - 1)
    poorest = Division(trainer.world_size - 1, trainer.world_size, trainer.progress.micro_batch_size)
    for size in whole, last:
        if len(poorest.spans(size)) < poorest.rounds(size):
            raise UsageError(
                f"trainer.sync_bn needs samples on every rank in each pass, and a batch of {size} leaves one without. "
                "Set data.drop_last=true, or a larger batch or micro-batch."
            )


def choose_monitor(trainer: "Trainer") -> Monitor:
    """Run one validation batch, to learn which metrics exist."""
    settings = trainer.settings
    known = ["train/loss", TRAINING_LOSS, "train/grad_norm"]
    known += [name for hook in trainer.hooks.named.values() for name in hook.logs]
    if trainer.data.val is not None:
        try:
            result = evaluate(trainer, "val", {"val": trainer.model}, settings.eval_save, trial=True)["val"]
        except torch.OutOfMemoryError:
            size = trainer.eval_batch_size
            raise UsageError(
                f"{size} validation samples do not fit on {trainer.device}. Lower eval.batch_size."
            ) from None
        known += [f"{split}/{name}" for split in trainer.evaluated_models() for name in result.scalars]
    metric = settings.monitor_metric or trainer.task.monitor
    if metric.startswith("train/") and metric not in known:
        with trial_step(trainer, 2) as names:
            known += [f"train/{name}" for name in names]
    if metric in known:
        return Monitor.of(metric, settings.monitor_mode)
    if settings.monitor_metric or settings.monitor_mode:
        raise UsageError(f"monitor.metric: nothing is logged as {metric}. {suggest(metric, set(known))}")
    reason = "There is no validation data" if trainer.data.val is None else f"Validation gives no {metric}"
    terminal.say(f"{reason}, so the monitor follows the epoch's mean training loss ({TRAINING_LOSS}).")
    return Monitor(TRAINING_LOSS, "min")


def _set_layout(trainer: "Trainer", layout: torch.memory_format) -> None:
    for model in trainer.evaluated_models().values():
        devices.set_layout(model, layout)
    match_layout(trainer.optimizer)


def _fits(trainer: "Trainer", size: int) -> bool:
    reserved = _ROOM_FOR_OPTIMIZER_AND_DDP * sum(p.nbytes for p in trainer.model.parameters() if p.requires_grad)
    try:
        ballast = torch.empty(reserved, dtype=torch.uint8, device=trainer.device)
        with trial_step(trainer, size):
            del ballast
    except (RuntimeError, MemoryError) as error:
        is_memory = isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(error)
        if not is_memory and "out of memory" not in str(error):
            raise
        return False
    return True
