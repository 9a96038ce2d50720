"""`trainkit check`: what a run would meet, found without starting one."""

import copy
import dataclasses
import math
import statistics
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from trainkit.assembly.blueprint import Blueprint
from trainkit.config.job import Job
from trainkit.data import pictures
from trainkit.data.bundle import Data
from trainkit.data.split import UNREADABLE, Split
from trainkit.engine import devices
from trainkit.engine.trainer import Trainer
from trainkit.foundations import output_files, row_files, terminal
from trainkit.foundations.errors import TrainingError, UsageError, listing
from trainkit.foundations.intervals import Interval
from trainkit.hooks import overview
from trainkit.metrics.base import Record
from trainkit.optim.groups import named_parameters
from trainkit.outputs.implied import implied_output
from trainkit.workflows import code_of_job, dry_run, memory_check

_MOST_CLASSES_SHOWN = 50
_MOST_LINES_SHOWN = 100
_MOST_PICTURES = 24
_TIMED_STEPS = 12
_TIMING_SECONDS = 5


class _WithoutWeights(Exception):
    """Ends the check before the model is loaded."""


def check(job: Job, picture: Path, only_memory: bool = False) -> None:
    row_files.check_destination(picture, "--output", (".png",))
    config = copy.deepcopy(job.config)
    would_stop = config["data"].get("skip_unreadable") is False
    if would_stop:  # so that the rest can still be looked at
        config["data"]["skip_unreadable"] = True
    estimated: list[tuple[str, Any]] = []

    def estimate_memory(blueprint: Blueprint, data: Data) -> None:
        found = memory_check.estimate(blueprint, data, config["trainer"].get("processes", 1))
        if found is None and only_memory:
            raise UsageError("--memory is for text with model=hf. Without it, check measures a step's memory.")
        estimated.extend(found.rows if found else ())
        if found and (only_memory or not (found.fits and found.fits_here)):
            terminal.say(terminal.table([*_about_the_data(data)[0], *estimated]))
            warnings.show()
            if not found.fits:
                raise UsageError("Training would probably run out of memory. The lines above say what needs less.")
            raise _WithoutWeights

    with (
        suppress(_WithoutWeights),
        terminal.collecting_warnings() as warnings,
        dry_run.unstarted(dataclasses.replace(job, config=config), estimate_memory) as trainer,
    ):
        terminal.say(terminal.table(overview.start(trainer)))
        _show_class_counts(trainer)
        findings, has_unusable = _about_the_data(trainer.data)
        findings += _draw_batch(trainer, picture)
        findings += _try_steps(trainer) + estimated
        terminal.say()
        terminal.say(terminal.table(findings))
        warnings.show()
        if would_stop and has_unusable:
            raise UsageError(
                "Training would stop at the unusable samples above. Correct them, or set data.skip_unreadable=true."
            )


def _about_the_data(data: Data) -> tuple[list[tuple[str, Any]], bool]:
    """The rows to show, and whether any sample is unusable."""
    if not isinstance(data.train, Split):
        return [], False
    found = data.train.findings(data.splits())
    rows = [(heading, _finding(lines)) for heading, lines in found.items()]
    return [*data.train.overview(data.splits()).items(), *rows], bool(found.get(UNREADABLE))


def show_sample(job: Job, row: str) -> None:
    """Every sample that came from a row with this number or name, in full. No model is loaded."""
    config = copy.deepcopy(job.config)
    if "skip_unreadable" in config["data"]:
        config["data"]["skip_unreadable"] = True
    with code_of_job.in_use(job):
        splits = {name: one for name, one in Blueprint(config).data().splits().items() if isinstance(one, Split)}
    found = [
        f"\n{place} ({name}):\n{split.shown(index)}"
        for name, split in splits.items()
        for index in range(len(split))
        if (place := split.name(index)) == row or place.endswith((f" {row}", f"#{row}", f"/{row}"))
    ]
    if not found:
        example = next((f", such as {split.name(0)!r}" for split in splits.values()), "")
        raise UsageError(f"--sample: no sample comes from {row!r}. Give the number or the name of a row{example}.")
    terminal.say("\n".join(found))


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
    terminal.say(terminal.table(cells, [f"{trainer.data.info.counted} of class", *counts]))


def _draw_batch(trainer: Trainer, path: Path) -> list[tuple[str, Any]]:
    interface = trainer.session.interface
    part = trainer.loaders["train"].preview(0, min(trainer.data.batch_size, _MOST_PICTURES))
    with trainer.session.sanity_check.dry_run():
        batch = trainer.events.prepare(part.batch, "train")
    originals = Record.of(batch, {}).get("meta")
    inputs = originals.read(slice(None)) if isinstance(originals, pictures.Originals) else interface.inputs_of(batch)
    if not (plain := interface.input.pictures(inputs, longest=192)):
        return []
    tiles = (interface.output or implied_output(trainer.data.info)).annotate(plain, batch)
    captions = [(caption, "black") for _, caption in tiles] if any(caption for _, caption in tiles) else []
    sheet = pictures.grid([tile for tile, _ in tiles], columns=6, captions=captions)
    with output_files.replacing(path) as temporary:
        pictures.to_pil(sheet).save(temporary, "PNG")
    return [("Augmented batch", path)]


def _try_steps(trainer: Trainer) -> list[tuple[str, Any]]:
    unreached = {name: p for name, p in named_parameters(trainer.model, trainer.task).items() if p.requires_grad}

    def note_gradients(_: Trainer) -> None:
        for name in [name for name, parameter in unreached.items() if parameter.grad is not None]:
            del unreached[name]

    trainer.on("after_backward", note_gradients)
    trainer.learner.follow_schedules()
    losses = []
    moments = [time.perf_counter()]
    for result in dry_run.steps(trainer, _TIMED_STEPS):
        losses.append(result.loss())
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
    trainer.evaluator.try_first_batch(trainer.loaders["val"], trainer.learner.evaluated_models("val"))
    per_sample = (time.perf_counter() - start) / min(trainer.evaluator.batch_size, len(trainer.data.val))
    every = Interval.parse(trainer.settings.eval_interval(trainer.steps_per_epoch, trainer.total_steps)).amount
    tested = len(trainer.data.test) if isinstance(trainer.data.test, Split) else 0
    return per_sample * (math.ceil(trainer.total_steps / every) * len(trainer.data.val) + tested)


def _finding(lines: list[str], counted: bool = True) -> Any:
    if not lines:
        return terminal.text("none", "green")
    shown = [str(len(lines))] if counted else []
    shown += lines[:_MOST_LINES_SHOWN]
    shown += ["…"] if len(lines) > _MOST_LINES_SHOWN else []
    return terminal.text("\n".join(shown), "yellow")
