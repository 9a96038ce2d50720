"""`trainkit check`: what a run would meet, found without starting one."""

import copy
import dataclasses
import hashlib
import math
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import Tensor

from trainkit.config.job import Job
from trainkit.data.files.stored_split import StoredSplit
from trainkit.data.split import Split
from trainkit.engine import devices, overview
from trainkit.engine.evaluation import evaluate
from trainkit.engine.trainer import Trainer
from trainkit.foundations import files, row_files, terminal
from trainkit.foundations.errors import TrainingError, UsageError, listing
from trainkit.foundations.intervals import Interval
from trainkit.optim.groups import named_parameters
from trainkit.tasks import pictures
from trainkit.workflows import dry_run

_MOST_CLASSES_SHOWN = 50
_TIMED_STEPS = 12
_TIMING_SECONDS = 5


def check(job: Job, picture: Path) -> None:
    row_files.check_destination(picture, "--output", (".png",))
    config = copy.deepcopy(job.config)
    would_stop = config["data"].get("skip_unreadable") is False
    if would_stop:  # so that the rest can still be looked at
        config["data"]["skip_unreadable"] = True
    with dry_run.unstarted(dataclasses.replace(job, config=config)) as trainer:
        terminal.say(terminal.table(overview.start(trainer)))
        _show_class_counts(trainer)
        findings = [*_file_findings(trainer), *_draw_batch(trainer, picture), *_try_steps(trainer)]
    terminal.say()
    terminal.say(terminal.table(findings))
    train = trainer.data.train
    if would_stop and isinstance(train, StoredSplit) and train.store.survey.problems:
        raise UsageError("Training would stop at the unreadable files. Repair them, or set data.skip_unreadable=true.")


def _show_class_counts(trainer: Trainer) -> None:
    classes = trainer.data.info.classes or []
    splits = {name: split for name, split in trainer.data.splits().items() if isinstance(split, Split)}
    counts = {name: found for name, split in splits.items() if classes and (found := split.class_counts(len(classes)))}
    if not counts:
        return
    rows = list(zip(classes, *counts.values(), strict=False))
    terminal.say()
    if len(rows) > _MOST_CLASSES_SHOWN:
        terminal.say(f"The {_MOST_CLASSES_SHOWN} rarest of {len(rows)} classes:")
        rows = sorted(rows, key=lambda row: row[1])[:_MOST_CLASSES_SHOWN]
    cells = [(name, *(terminal.text(f"{n:,}", "" if n else "bold red") for n in numbers)) for name, *numbers in rows]
    terminal.say(terminal.table(cells, ["pixels of class" if trainer.data.info.mask_values else "class", *counts]))


def _file_findings(trainer: Trainer) -> list[tuple[str, Any]]:
    splits = {name: split for name, split in trainer.data.splits().items() if isinstance(split, StoredSplit)}
    if not splits:
        return []
    store = splits["train"].store
    alike: dict[object, list[tuple[str, str, object]]] = {}
    for name, split in splits.items():
        for index, file in enumerate(split.files.tolist()):
            # Cached pixels also show copies that were saved in another lossless form.
            content = (
                hashlib.sha1(store.get(file)[0].data).digest() if store.pixels_file else store.survey.checksums[file, 0]
            )
            label = split.targets[index].tobytes() if hasattr(split, "targets") else store.survey.checksums[file, 1]
            alike.setdefault(content, []).append((name, split.name(index), label))

    def duplicates(differing: int) -> list[str]:
        groups = [group for group in alike.values() if len({member[differing] for member in group}) > 1]
        return [" = ".join(f"{path} ({name})" for name, path, _ in group[:4]) for group in groups]

    return [
        ("Unreadable files", _finding(list(store.survey.problems.values()), most=100)),
        ("Duplicates across splits", _finding(duplicates(0))),
        ("Duplicates with conflicting labels", _finding(duplicates(2))),
    ]


def _draw_batch(trainer: Trainer, path: Path) -> list[tuple[str, Any]]:
    info = trainer.data.info
    batch = trainer.prepared(trainer.feed.preview(0, min(trainer.data.batch_size, 24)).batch, "train")
    if not isinstance(batch, list | tuple) or not pictures.are_images(batch[0]):
        return []
    images, captions = list(pictures.thumbnails(batch[0], info.preprocessing, longest=192)), []
    targets = batch[1] if len(batch) > 1 and isinstance(batch[1], Tensor) and info.classes else None
    if targets is not None and targets.ndim == 3:
        colors = pictures.class_colors(len(info.classes or ()))
        images = [
            tile
            for image, mask in zip(images, targets, strict=True)
            for tile in (image, pictures.overlay(image, mask, colors))
        ]
    elif targets is not None and info.classes:
        present = [row.nonzero().flatten().tolist() if row.ndim else [int(row)] for row in targets]
        captions = [(", ".join(info.classes[number] for number in numbers), "black") for numbers in present]
    with files.atomic_path(path) as temporary:
        pictures.to_pil(pictures.grid(images, columns=6, captions=captions)).save(temporary, "PNG")
    return [("Augmented batch", path)]


def _try_steps(trainer: Trainer) -> list[tuple[str, Any]]:
    unreached = {name: p for name, p in named_parameters(trainer.model, trainer.task).items() if p.requires_grad}

    def note_gradients(_: Trainer) -> None:
        for name in [name for name, parameter in unreached.items() if parameter.grad is not None]:
            del unreached[name]

    trainer.on("after_backward", note_gradients)
    trainer.schedule.apply(0)
    losses, moments = [], [time.perf_counter()]
    for result in dry_run.steps(trainer, _TIMED_STEPS):
        losses.append(dry_run.loss_of(result))
        moments.append(time.perf_counter())
        if len(losses) > 2 and moments[-1] - moments[1] > _TIMING_SECONDS:
            break
    if not math.isfinite(losses[0]):
        raise TrainingError(f"The first step's loss is {losses[0]}. Look for NaN in the data or the model.")
    pace = statistics.median(later - earlier for earlier, later in pairwise(moments[1:]))
    seconds = pace * trainer.total_steps + _evaluation_seconds(trainer)
    return [
        ("Parameters without a gradient", _finding([listing(unreached)] if unreached else [], counted=False)),
        ("First loss", terminal.number(losses[0])),
        (
            "Time",
            f"about {terminal.duration(seconds)} on one process ({trainer.data.batch_size / pace:,.0f} samples/s)",
        ),
        (
            "Memory",
            f"{terminal.size(devices.peak_memory(trainer.device))} at the peak, on {trainer.device.type}",
        ),
    ]


def _evaluation_seconds(trainer: Trainer) -> float:
    if not isinstance(trainer.data.val, Split):
        return 0
    start = time.perf_counter()
    evaluate(trainer, "val", trainer.evaluated_models(), trial=True)
    per_sample = (time.perf_counter() - start) / min(trainer.eval_batch_size, len(trainer.data.val))
    every = (
        Interval.parse(trainer.settings.eval_every or "0steps").steps(trainer.steps_per_epoch) or trainer.total_steps
    )
    tested = len(trainer.data.test) if isinstance(trainer.data.test, Split) else 0
    return per_sample * (math.ceil(trainer.total_steps / every) * len(trainer.data.val) + tested)


def _finding(lines: list[str], most: int = 10, counted: bool = True) -> Any:
    if not lines:
        return terminal.text("none", "green")
    return terminal.text("\n".join([str(len(lines))] * counted + lines[:most] + ["…"] * (len(lines) > most)), "yellow")
