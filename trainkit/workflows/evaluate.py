"""`trainkit eval`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.earlier_data import DRAW_KEYS
from trainkit.config.application import Application
from trainkit.config.stored import amend
from trainkit.data.bundle import Data
from trainkit.data.info import DataInfo
from trainkit.data.pictures import are_images
from trainkit.data.sample_record import without_seen
from trainkit.data.split import Split
from trainkit.engine import devices
from trainkit.engine.eval_accumulator import Evaluation
from trainkit.engine.hook import Hook
from trainkit.engine.hook_set import DEFAULT_HOOKS
from trainkit.engine.origin import Origin
from trainkit.engine.scoring import main_metrics, uncertainty
from trainkit.engine.trainer import Trainer
from trainkit.engine.undo import constant_parameters, undoing_changes
from trainkit.foundations import output_files, process, row_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import scores_of
from trainkit.foundations.tensor_files import load_state
from trainkit.metrics.sections import Table
from trainkit.outputs.base import Output
from trainkit.runs.samples import write_collection
from trainkit.runs.scores import Score
from trainkit.workflows import launch, ranks
from trainkit.workflows.data_guard import refuse_to_replace_data
from trainkit.workflows.published import Published, open_model
from trainkit.workflows.saved_rows import evaluate_with_rows, for_a_file, output_of, saved_keys
from trainkit.workflows.trained import Trained

_SETTABLE = (
    "data",
    "task",
    "imports",
    "eval.batch_size",
    "eval.save",
    "trainer.device",
    "trainer.processes",
    "trainer.threads",
    "trainer.precision",
    "trainer.tf32",
)
_MOST_ROWS_SHOWN = 50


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
    base: str | None = None

    def __call__(self) -> dict[str, float]:
        with terminal.stdout_reserved(self.quiet_stdout):
            return _evaluate(self)


def _evaluate(request: EvalRequest) -> dict[str, float]:
    if request.save:
        row_files.check_destination(request.save, "--save", (".csv", ".jsonl", ".npz"))
    trained = open_model(request.run, request.weights, request.trust, None, request.base, request.overrides)
    config = config_for(trained, request)
    if isinstance(trained, Published) and not config["data"]["root"]:
        raise UsageError(f"{request.run} has no data of its own. Name the chats to score it on, with data.root=.")
    for used in (trained.config, config) if request.save else ():
        refuse_to_replace_data(used, Path(str(request.save)), "--save")
    if config["trainer"]["processes"] > 1 and not process.is_launched():
        return launch.on_ranks(config["trainer"]["processes"], request)
    if process.is_launched():
        ranks.join()
    request = dataclasses.replace(request, save=request.save and request.save.absolute())
    with trained.code.in_use(), trained.code.at_home():
        return _measure(trained, config, request)


def _measure(trained: Trained, config: Mapping[str, Any], request: EvalRequest) -> dict[str, float]:
    terminal.say(trained.describe())
    blueprint = Blueprint(config)
    data = blueprint.data(saved_info=trained.info)
    split = chosen_split(data, request.split)
    if split != "train":
        leave_out_seen(data, split, trained.info)
    trainer = trainer_on(trained, blueprint, data, split)
    loader, output = trainer.loaders["val"], output_of(trainer)
    if split != "val" or config["data"] != trained.config["data"]:
        trainer.evaluator.tuned = output
    if request.flip and not trainer.task.calls_forward:
        raise UsageError("--flip needs a task that calls the model on images; task=module does not.")
    model = _Mirrored(trainer.model, output) if request.flip else trainer.model

    ending = request.save.suffix.lower() if request.save else None
    with trainer.session.preparing_batches(trained.content["hooks"]):
        if ending in (".csv", ".jsonl"):
            trainer.evaluator.is_saving = True
            result, rows = evaluate_with_rows(trainer, model)
        else:
            result = trainer.evaluator.evaluate(
                loader, {split: model}, _keys_to_save(trainer, model) if ending else ()
            )[split]
        names = main_metrics(trainer.task, config["monitor"]["metric"], result.scalars)
        found = uncertainty(result, names, trainer.data, loader, trainer.evaluator, model)

    _show(result, split, trainer.data.val)
    for name in names:
        ends = found["intervals"].get(name), found["baselines"].get(name)
        basis = found["samples"], found["groups"], found["counts"].get(name)
        terminal.say(str(Score(f"{split}/{name}", result.scalars[name], *ends, *basis)), "bold")
    if request.save and trainer.rank == 0:
        if ending == ".npz":
            with output_files.replacing(request.save) as temporary:
                write_collection(temporary, result.columns)
        else:
            row_files.write_rows(request.save, for_a_file(rows, output, trainer.data.val, ending == ".csv"))
        terminal.say(f"Each sample's result is in {terminal.short_path(request.save)}")
    return {f"{split}/{name}": value for name, value in result.scalars.items()}


def config_for(trained: Trained, request: EvalRequest) -> dict[str, Any]:
    for override in request.overrides:
        key = override.lstrip("+~").partition("=")[0]
        if not any(key == allowed or key.startswith(f"{allowed}.") for allowed in _SETTABLE):
            raise UsageError(f"{key} has no effect on evaluating saved weights. These keys do: {', '.join(_SETTABLE)}.")
    used = trained.evaluated_with
    machine = {
        "device": "auto",
        "processes": 1,
        "threads": min(used["threads"], process.cores()),
        "precision": "auto",
    }
    training_only = {"compile": False, "sync_bn": False, "micro_batch_size": None, "epochs": None, "steps": 1}
    training_only["overfit_batches"] = None
    stored = dict(trained.config)
    stored["trainer"] = stored["trainer"] | machine | training_only
    stored["eval"] = stored["eval"] | {"batch_size": used["batch_size"], "autocast": True}
    config = amend(stored, request.overrides, Application(request.config_dir)).config
    typed = {override.lstrip("+~").partition("=")[0] for override in request.overrides}
    for key in DRAW_KEYS:  # or `data=folder` would draw another split
        if key in stored["data"] and key in config["data"] and f"data.{key}" not in typed:
            config["data"][key] = stored["data"][key]
    has_other_data = config["data"].get("root") != stored["data"].get("root")
    if has_other_data and "data.exclude" not in typed and config["data"].get("exclude"):
        terminal.say("The run's data.exclude is for its own data, so nothing is left out here.")
        config["data"]["exclude"] = None
    if has_other_data and "data.group_file" not in typed and config["data"].get("group_file"):
        config["data"]["group_file"] = None
    if config["trainer"]["precision"] == "auto":
        config["trainer"]["precision"] = trained.precision_on(devices.pick(config["trainer"]["device"]))
    return config


def chosen_split(data: Data, wanted: str | None) -> str:
    splits = data.splits()
    name = wanted or next((name for name in ("val", "test") if name in splits), "val")
    if name not in splits:
        raise UsageError(f"The data has no {name} split. Choose one with --split: {', '.join(splits)}.")
    return name


def leave_out_seen(data: Data, name: str, info: DataInfo) -> None:
    split, count = without_seen(getattr(data, name), info.samples.seen() if info.samples else None)
    if split is None:
        raise UsageError(f"The model was trained on all {count:,} {name} samples. Give it others.")
    if count:
        terminal.say(f"Left out: {count:,} of {count + len(split):,} {name} samples. The model was trained on them.")
    setattr(data, name, split)


def trainer_on(trained: Trained, blueprint: Blueprint, data: Data, name: str, info: DataInfo | None = None) -> Trainer:
    """Its validation data is the named split, and it stands where the weights were saved.

    `info` is for the task, if that has more classes than the model.
    """
    info = info or trained.info
    if data.info.classes and info.classes and data.info.classes != info.classes:
        raise UsageError("This data's classes are not those that the model was trained on, or not in that order.")
    if data.info.excluded and data.info.excluded != trained.info.excluded:
        terminal.warn("data.exclude leaves out other samples than in training, so the scores are not the logged ones.")
    split = data.splits()[name]
    split = split.unaugmented() if isinstance(split, Split) else split
    info = dataclasses.replace(info, preprocessing=data.info.preprocessing)
    preparing = {
        key: hook.build(info.facts())
        for key, hook in blueprint.hooks().items()
        if getattr(hook.target, "prepare_batch", None) is not Hook.prepare_batch
    }
    trainer = Trainer(
        trained.model(blueprint),
        Data(split, split, workers=data.workers, info=info, groups=data.groups),
        task=trained.task(blueprint, info, strict=False),  # overrides may have changed its losses
        hooks=dict.fromkeys(DEFAULT_HOOKS) | preparing,
        **blueprint.settings,
    )
    trainer.session.origin = Origin(trained.config)
    trainer.progress.go_to(trained.content)
    if "precomputed" in trained.content:
        _restore_precomputed(trainer, trained, blueprint)
    trainer.session.interface.output = trainer.session.interface.tuned_like(trained.content["output"])
    return trainer


def _restore_precomputed(trainer: Trainer, trained: Trained, blueprint: Blueprint) -> None:
    """Weights hold the values of their run's own splits. Other samples need the model that the run began with."""
    precomputed, model = trainer.session.precomputed, trainer.model
    precomputed.load_state_dict(trained.content["precomputed"])
    if "val" not in precomputed.missing():
        return
    terminal.say("These samples are not the run's own, so the model that it began with is loaded too.")
    with trained.code.at_home():
        start = blueprint.starting_model(trained.info).state_dict()
    # New adapters change nothing, whatever their random part holds, and their base has its own hash.
    is_known = "sha256" in (trained.info.base_model or {}) and not trained.config.get("init_from")
    with undoing_changes([model], constants=constant_parameters(model)):
        load_state(model, start)
        if not is_known and precomputed.checksum() != precomputed.start:
            source = trained.config.get("init_from") or "model.name"
            raise UsageError(f"{source} no longer holds the weights that this run began with. Restore them.")
        precomputed.fill("val")


class _Mirrored(nn.Module):
    """Averages the scores of an image and of its mirror image."""

    def __init__(self, model: nn.Module, output: Output) -> None:
        super().__init__()
        if type(output).unmirror is Output.unmirror:
            output.unmirror(None)  # it refuses, before a task can take this wrapper for the wrong kind of model
        self.model = model
        self.output = output

    def forward(self, images: Tensor) -> Tensor:
        if not are_images(images):
            raise UsageError("--flip needs a model that takes images (N×C×H×W).")
        mirrored = self.output.unmirror(self.model(images.flip(-1)))
        return (scores_of(self.model(images)) + mirrored) / 2


def _keys_to_save(trainer: Trainer, model: nn.Module) -> list[str]:
    keys: list[str] = []
    trainer.on("after_eval_step", lambda _: keys.extend(saved_keys(trainer)), replace=True)
    with trainer.session.sanity_check.dry_run("after_eval_step"):
        trainer.evaluator.try_first_batch(trainer.loaders["val"], {"val": model})
    return keys.copy()  # the callback stays


def _show(result: Evaluation, name: str, split: Any) -> None:
    for section in result.sections.values():
        if isinstance(section, Table):
            _show_table(section.to_json())
    terminal.say(f"\n{name}: {len(split):,} samples" if isinstance(split, Split) else f"\n{name}", "bold")
    terminal.say(
        terminal.table((key, terminal.number(value)) for key, value in result.scalars.items() if "/" not in key)
    )
    if not result.scalars:
        terminal.say("The task gives no score for this data.")


def _show_table(table: Mapping[str, Any]) -> None:
    columns = table["columns"]
    rows = list(zip(*columns.values(), strict=True))
    if len(rows) > _MOST_ROWS_SHOWN:
        terminal.say(f"\nThe {_MOST_ROWS_SHOWN} {'weakest' if table['score'] else 'first'} of {len(rows)} rows:")
        if table["score"]:
            score = list(columns).index(table["score"])
            rows = sorted((row for row in rows if row[score] == row[score]), key=lambda row: row[score])  # not NaN
    terminal.say()
    shown = ([terminal.number(value) for value in row] for row in rows[:_MOST_ROWS_SHOWN])
    of_text = takewhile(lambda column: all(isinstance(value, str) for value in column), columns.values())
    terminal.say(terminal.table(shown, list(columns), left=max(len(list(of_text)), 1)))
