"""`trainkit eval`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.config.application import Application
from trainkit.config.stored import amend
from trainkit.data.bundle import Data
from trainkit.data.split import Split
from trainkit.engine import devices
from trainkit.engine.evaluation import Evaluation, evaluate
from trainkit.engine.hook import DEFAULT_HOOKS, Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import process, row_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import leaves
from trainkit.metrics.base import Record
from trainkit.runs.samples import write_collection
from trainkit.tasks.classification import Classification
from trainkit.tasks.pictures import are_images
from trainkit.workflows import launch
from trainkit.workflows.trained import Trained

_SETTABLE: tuple[str, ...] = ("data", "task", "imports", "eval.batch_size", "eval.save")
_SETTABLE += tuple(f"trainer.{name}" for name in ("device", "processes", "threads", "precision", "tf32"))
_MOST_CLASSES_SHOWN = 50


@dataclass(frozen=True)
class EvalRequest:
    run: str
    overrides: Sequence[str] = ()
    config_dir: str | None = None
    weights: str | None = None
    split: str | None = None
    flip: bool = False
    save: Path | None = None
    trust: bool = False
    quiet_stdout: bool = False

    def __call__(self) -> dict[str, float]:
        with terminal.stdout_reserved(self.quiet_stdout):
            return _evaluate(self)


def _evaluate(request: EvalRequest) -> dict[str, float]:
    if request.save:
        row_files.check_destination(request.save, "--save", (".csv", ".jsonl", ".npz"))
    trained = Trained.open(request.run, request.weights, request.trust, sections=None)
    config = _config(trained, request)
    if config["trainer"]["processes"] > 1 and not process.is_launched():
        return launch.on_ranks(config["trainer"]["processes"], request)
    terminal.say(trained.describe())
    trainer, split = _trainer(trained, Blueprint(config), request.split)
    if request.flip and not trainer.task.calls_forward:
        raise UsageError("--flip needs a task that calls the model on images; task=module does not.")
    collects = request.save is not None and request.save.suffix == ".npz"
    keys = (config["eval"]["save"] or ["prediction", "target"]) if collects else []
    rows: list[dict[str, Any]] = []
    if request.save and not collects:
        trainer.on("after_eval_step", lambda _: rows.extend(_rows(trainer, trainer.record)))
    with devices.configured(trainer.device, trainer.settings):
        try:
            model = _Mirrored(trainer.model) if request.flip else trainer.model
            result = evaluate(trainer, "val", {split: model}, keys)[split]
        finally:
            trainer.feed.close()
    rows = sorted((row for part in trainer.group.gather(rows) for row in part), key=lambda row: row["index"])
    _show(result, split, trainer.data.val)
    if request.save and trainer.rank == 0:
        write_collection(request.save, result.columns) if collects else row_files.write_rows(request.save, rows)
        terminal.say(f"Each sample's result is in {request.save}")
    return {f"{split}/{name}": value for name, value in result.scalars.items()}


def _config(trained: Trained, request: EvalRequest) -> dict[str, Any]:
    for override in request.overrides:
        key = override.lstrip("+~").partition("=")[0]
        if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in _SETTABLE):
            raise UsageError(f"{key} has no bearing on evaluating saved weights. These do: {', '.join(_SETTABLE)}.")
    used = trained.evaluated_with
    machine = {
        "device": "auto",
        "processes": 1,
        "threads": min(used["threads"], process.cores()),
        "precision": "auto",
    }
    training_only = {"compile": False, "sync_bn": False, "micro_batch_size": None, "epochs": None, "steps": 1}
    stored = dict(trained.config)
    stored["trainer"] = stored["trainer"] | machine | training_only
    stored["eval"] = stored["eval"] | {"batch_size": used["batch_size"], "autocast": True}
    config = amend(stored, request.overrides, Application(request.config_dir)).config
    if config["trainer"]["precision"] == "auto":
        config["trainer"]["precision"] = trained.precision_on(devices.pick(config["trainer"]["device"]))
    return config


def _trainer(trained: Trained, blueprint: Blueprint, wanted: str | None) -> tuple[Trainer, str]:
    """A trainer whose validation data is the chosen split."""
    data = blueprint.data(known=trained.info)
    splits = data.splits()
    name = wanted or next((name for name in ("val", "test") if name in splits), "val")
    if name not in splits:
        raise UsageError(f"The data has no {name} split. Choose one with --split: {', '.join(splits)}.")
    if data.info.classes and trained.info.classes and data.info.classes != trained.info.classes:
        raise UsageError("This data's classes are not those that the model was trained on, or not in that order.")
    split = splits[name]
    split = split.unaugmented() if isinstance(split, Split) else split
    info = dataclasses.replace(trained.info, preprocessing=data.info.preprocessing)
    task = blueprint.task(info)
    task.load_state_dict(trained.content["task"], strict=False)
    preparing = {
        key: hook.build(info.facts())
        for key, hook in blueprint.hooks().items()
        if getattr(hook.target, "prepare_batch", None) is not Hook.prepare_batch
    }
    trainer = Trainer(
        trained.model(blueprint),
        Data(split, split, workers=data.workers, info=info),
        task=task,
        hooks=dict.fromkeys(DEFAULT_HOOKS) | preparing,
        **blueprint.settings,
    )
    trainer.emit("setup")
    trainer.hooks.keep_only("prepare_batch")
    return trainer, name


class _Mirrored(nn.Module):
    """Averages the scores of an image and of its mirror image."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        if not are_images(images):
            raise UsageError("--flip needs a model that takes images (N×C×H×W).")
        plain, mirrored = (
            o["out"] if isinstance(o, Mapping) else o for o in (self.model(images), self.model(images.flip(-1)))
        )
        return (plain + (mirrored.flip(-1) if mirrored.ndim == 4 else mirrored)) / 2


def _rows(trainer: Trainer, record: Record) -> Iterator[dict[str, Any]]:
    info = trainer.data.info
    for row, index in enumerate(record["index"].tolist()):
        result: dict[str, Any] = {"index": index, "path": trainer.data.val.name(index)}
        if info.mask_values:
            target = record["target"][row]
            result["pixel_accuracy"] = float((record["prediction"][row] == target).sum() / (target >= 0).sum())
        elif isinstance(trainer.task, Classification) and info.classes and record["target"].ndim == 1:
            confidence, predicted = record["prediction"][row].float().softmax(0).max(0)
            actual, label = info.classes[record["target"][row]], info.classes[predicted]
            result |= {
                "actual": actual,
                "label": label,
                "confidence": round(float(confidence), 6),
                "correct": actual == label,
            }
        else:
            outputs = {key: record[key] for key in trainer.settings.eval_save or ("prediction", "target")}
            result |= {key: v[row].tolist() if isinstance(v, torch.Tensor) else v[row] for key, v in leaves(outputs)}
        yield result


def _show(result: Evaluation, name: str, split: Any) -> None:
    if table := result.details.get("per_class"):
        rows = list(zip(*table.values(), strict=True))
        if len(rows) > _MOST_CLASSES_SHOWN:
            terminal.say(f"\nThe {_MOST_CLASSES_SHOWN} weakest of {len(rows)} classes:")
            score = list(table).index("iou" if "iou" in table else "f1")
            rows = sorted((row for row in rows if row[-1]), key=lambda row: row[score])[:_MOST_CLASSES_SHOWN]
        terminal.say()
        terminal.say(terminal.table(([terminal.number(value) for value in row] for row in rows), list(table)))
    terminal.say(f"\n{name}: {len(split):,} samples" if isinstance(split, Split) else f"\n{name}", "bold")
    terminal.say(
        terminal.table((key, terminal.number(value)) for key, value in result.scalars.items() if "/" not in key)
    )
