"""`init_from`: starts a model from a run's or a file's weights, matching the classes by name."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.assembly import earlier_data
from trainkit.assembly.earlier_data import UsedData
from trainkit.data.info import DataInfo
from trainkit.data.split import Indices
from trainkit.foundations import tensor_files, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.tensor_files import TensorFile
from trainkit.models import class_rows, probe
from trainkit.models.transfer import transfer, with_names_of
from trainkit.runs import formats
from trainkit.runs.find_weights import find_weights
from trainkit.runs.mirror.places import shown
from trainkit.tasks.base import Task, has_whole_batch_loss

Builder = Callable[[DataInfo], nn.Module]


def init_from(
    model: nn.Module, place: str, info: DataInfo, build: Builder, data: Mapping[str, Any] | None = None
) -> Any:
    """Returns what the file holds.

    `build` makes the same architecture for other data, without pretrained weights. `data` is that section.
    """
    path = _weights_at(place)
    source = f"init_from={shown(path)}"
    file = tensor_files.read_with_metadata(path)
    file = file._replace(content=formats.with_whole_model(file.content, path))
    state = with_names_of(model, probe.merged(tensor_files.state_dict_in(file.content, path)), source)
    earlier = _data_behind(file, path)
    if earlier:
        _refuse_other_foundations(earlier.info, info, path)
        if earlier.section.get("system") and data and "system" in data and not data["system"]:
            terminal.warn("init_from was trained with a system message, and this run has none. data.system sets it.")
    stored_classes = _classes_in(file)
    notes: list[str] = []
    if stored_classes and info.classes and stored_classes != info.classes:
        state, notes = _match_classes(model, state, stored_classes, info, build)
    stored_targets = earlier.info.target_names if earlier else None
    if stored_targets and info.target_names and stored_targets != info.target_names:
        as_classes = dataclasses.replace(info, classes=info.target_names)  # each has a row of the head too
        state, notes = _match_classes(model, state, stored_targets, as_classes, build)
    terminal.say("\n  ".join([f"{source}: {transfer(model, state, source).describe()}", *notes]))
    if earlier:
        earlier_data.compare(earlier, UsedData(data or {}, info))
    return file.content


def seen_by(place: str) -> Indices | None:
    """The hashes of the samples that those weights were trained on, if they record them."""
    path = _weights_at(place)
    earlier = _data_behind(tensor_files.read_with_metadata(path, mapped=True), path)
    return earlier.info.samples.seen() if earlier and earlier.info.samples else None


def _weights_at(place: str) -> Path:
    try:
        return find_weights(place)
    except UsageError as error:
        raise UsageError(f"init_from: {error}") from None


def init_task_from(task: Task, stored: Any, target: str) -> None:
    """A discriminator or a projector is only of use together with the model that it was trained with."""
    if not isinstance(stored, Mapping) or not isinstance(stored.get("task"), Mapping):
        return
    own = task.state_dict()
    layers = {name: tensor for name, tensor in stored["task"].items() if name in dict(task.named_parameters())}
    if not layers:
        return
    is_same_task = stored.get("config", {}).get("task", {}).get("_target_") == target
    trains_beside_the_model = has_whole_batch_loss(task) or type(task).updates is not Task.updates
    if is_same_task and trains_beside_the_model and any(own[name].shape == layers[name].shape for name in layers):
        terminal.say(f"  and for the task, {transfer(task, stored['task'], 'init_from').describe()}")
    else:
        terminal.say(f"  the task's own layers start afresh: {listing(layers, most=4)}")


def _refuse_other_foundations(earlier: DataInfo, now: DataInfo, path: Path) -> None:
    """The tensors might well fit, and yet mean something else."""
    if earlier.text and now.text and not earlier.text.tokenizer.has_the_tokens_of(now.text.tokenizer):
        raise UsageError(f"init_from was trained with another tokenizer. To keep it, set data.tokenizer={path}")
    templates = {getattr(info.text.tokenizer, "chat_template", None) for info in (earlier, now) if info.text}
    if len(templates) > 1 and earlier.text and now.text and earlier.text.is_chat and now.text.is_chat:
        terminal.warn("init_from had another chat template. data.chat_template and data.template_options set it.")
    before, after = (info.base_model or {} for info in (earlier, now))
    if "sha256" in before and before["sha256"] != after.get("sha256"):
        raise UsageError(
            f"init_from holds only adapters for {before['name']}. Use that model with model.lora, or merge them with "
            "`export --format hf` and give that folder as model.name."
        )
    if before and "lora" in after and before.get("lora") != after["lora"]:
        if "lora" not in before:
            raise UsageError(
                "init_from is a whole model, and LoRA needs its base in a folder. Write one with `export --format hf` "
                "and give it as model.name, or set model.lora=null."
            )
        fitting = "model.lora={rank} model.lora_alpha={alpha:g}".format(**before["lora"])
        raise UsageError(f"The adapters in init_from need {fitting}.")


def _match_classes(
    model: nn.Module, state: dict[str, Tensor], stored: list[str], info: DataInfo, build: Builder
) -> tuple[dict[str, Tensor], list[str]]:
    """The state for today's classes, and lines that say what became of each."""
    classes = info.classes or []
    rows = class_rows.match(stored, classes)
    if not rows and len(stored) == len(classes) and any(map(_is_numbering, (stored, classes))):
        return state, ["classes that have only numbers are matched by position"]
    dimensions = _class_dimensions(model, state, len(stored), info, build)
    if not dimensions:
        terminal.warn(
            f"init_from was trained on other classes ({listing(stored)}), and no layer has a row for each class. "
            "Its outputs keep their old meaning until they are trained."
        )
        return state, []
    own = model.state_dict()
    state = dict(state)
    carried = 0
    for name in dimensions.keys() & state.keys():
        tensor = class_rows.carried_over(state[name], own[name], dimensions[name], rows, len(stored), len(classes))
        if tensor is not None:
            state[name] = tensor
            carried += 1
        elif state[name].shape == own[name].shape:
            state[name] = own[name]  # the stored one would load, with the classes in the wrong places
    if not carried:
        return state, ["the head has no plain row for each class, so all classes start untrained"]
    kept = set(rows.values())
    groups = {
        "classes carried over by name": [classes[row] for row in rows],
        "new classes, which start untrained": [name for row, name in enumerate(classes) if row not in rows],
        "classes left behind": [name for row, name in enumerate(stored) if row not in kept],
    }
    return state, [f"{title}: {listing(names)}" for title, names in groups.items() if names]


def _is_numbering(classes: list[str]) -> bool:
    return classes == [str(number) for number in range(len(classes))]


def _class_dimensions(
    model: nn.Module, state: dict[str, Tensor], stored_count: int, info: DataInfo, build: Builder
) -> class_rows.Dimensions:
    """Sizes alone cannot tell a head from a hidden layer of the same width. Building with one more class can."""
    classes = info.classes or []
    counts = [*info.class_counts, 1] if info.class_counts else None
    wider_info = dataclasses.replace(info, classes=[*classes, "one more"], class_counts=counts)
    wider = model
    with suppress(Exception), torch.random.fork_rng(devices=[]):  # the user's model may take only some counts
        wider = build(wider_info)
    return class_rows.that_differ(model, wider) or class_rows.by_size(model, state, stored_count, len(classes))


def _classes_in(file: TensorFile) -> list[str] | None:
    """Of a trainkit file, or of safetensors that it exported. Other files have none."""
    with suppress(KeyError, TypeError, IndexError, ValueError):
        names = json.loads(file.metadata["classes"]) if file.metadata else file.content["data"]["classes"]
        return [str(name) for name in names]
    return None


def _data_behind(file: TensorFile, path: Path) -> UsedData | None:
    """Only trainkit's own files say what they were trained on."""
    with suppress(UsageError, KeyError, TypeError):
        stored = formats.in_todays_form(file.content, path)
        return UsedData(stored["config"]["data"], DataInfo.from_dict(stored["data"]))
    return None
