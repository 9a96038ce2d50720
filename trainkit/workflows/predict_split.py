"""`trainkit predict --split`: the outputs for a Dataset of the user's own, each with its sample's other fields."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from trainkit.assembly.blueprint import Blueprint
from trainkit.data.dataset import DatasetSplit
from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.stream import Stream
from trainkit.engine.modes import evaluating
from trainkit.engine.trainer import Trainer
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import leaves, tensors_in
from trainkit.metrics.base import Record
from trainkit.outputs.destination import Destination
from trainkit.workflows.data_guard import refuse_to_replace_data
from trainkit.workflows.evaluate import EvalRequest, chosen_split, config_for, trainer_on
from trainkit.workflows.predictor import Predictor
from trainkit.workflows.trained import Trained

_SPLITS = ("train", "val", "test")


def predict_split(
    trained: Trained, split: str | None, overrides: Sequence[str], predictor: Predictor, destination: Destination
) -> int:
    """Without `split`, it is the one that the overrides name. Returns how many samples it had."""
    keys = [override.lstrip("+").partition("=")[0].split(".") for override in overrides]
    split = split or next((key[1] for key in keys if len(key) > 1 and key[1] in _SPLITS), None)
    config = config_for(trained, EvalRequest(str(trained.path), [*overrides, f"trainer.device={predictor.device}"]))
    refuse_to_replace_data(config, destination.path, "--output")
    for other in _SPLITS:  # their files need not be here
        if split not in (None, other) and isinstance(config["data"].get(other), Mapping):
            config["data"][other] = None
    destination = dataclasses.replace(destination, path=Path(destination.path).absolute())
    with trained.code.at_home():
        blueprint = Blueprint(config)
        data = blueprint.data(saved_info=trained.info)
        name = chosen_split(data, split)
        if not isinstance(data.splits()[name], DatasetSplit | Stream):
            raise UsageError("--split is for a Dataset of your own. Name the files instead, or use `eval --save`.")
        data.info = dataclasses.replace(data.info, classes=trained.info.classes)  # new samples may have no labels
        trainer = trainer_on(trained, blueprint, data, name)
        total = len(trainer.data.val) if isinstance(trainer.data.val, DatasetSplit) else None
        count = 0
        with (
            trainer.session.preparing_batches(trained.content["hooks"]),
            evaluating(trainer.task),
            predictor.output.writer(destination) as write,
        ):
            for item, result in terminal.with_progress(_results(trainer, predictor, name), total, "Predicting"):
                write(item, result)
                count += 1
    return count


def _results(trainer: Trainer, predictor: Predictor, name: str) -> Iterator[tuple[Item, Any]]:
    for part in trainer.loaders["val"].one_pass(predictor.batch_size):
        batch = trainer.events.prepare(part.batch, name)
        inputs = predictor.input.picked_from(batch)
        inputs = trainer.task.model_inputs(batch) if inputs is None else inputs
        fields = _other_fields(batch, inputs, len(part.indices))
        items = [
            Item(name, row=index, columns={"index": index} | {key: values[row] for key, values in fields.items()})
            for row, index in enumerate(part.indices.tolist())
        ]
        yield from zip(items, predictor.run(Prepared(inputs, items)), strict=True)


def _other_fields(batch: Any, inputs: Any, count: int) -> dict[str, Sequence[Any]]:
    """Texts, single numbers, and the vectors that are not the model's input. A mask or an image is no cell."""
    given = set(map(id, tensors_in(inputs)))
    fields: dict[str, Sequence[Any]] = {}
    for key, value in leaves(Record.of(batch, {})):
        if isinstance(value, Tensor) and value.shape[:1] == (count,) and value.ndim <= 1 + (id(value) not in given):
            fields[key] = value.tolist()
        elif isinstance(value, list | tuple) and len(value) == count:
            fields[key] = value
    return fields
