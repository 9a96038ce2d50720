"""`init_from`: starts a model from a run's or a file's weights, matching the classes by name."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.data.info import DataInfo
from trainkit.foundations import tensor_files, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path
from trainkit.models import class_rows
from trainkit.models.transfer import transfer, with_names_of
from trainkit.runs import formats
from trainkit.runs.find_weights import find_weights

Builder = Callable[[DataInfo], nn.Module]
_SPLIT_KEYS = ("split_by", "split_seed", "val_fraction", "folds", "fold", "group_column")


def init_from(
    model: nn.Module, place: str, info: DataInfo, build: Builder, data: Mapping[str, Any] | None = None
) -> None:
    """`build` makes the same architecture for other data, without pretrained weights. `data` is that section."""
    try:
        path = find_weights(local_path(place))
    except UsageError as error:
        raise UsageError(f"init_from: {error}") from None
    source = f"init_from={path}"
    state = with_names_of(model, tensor_files.read_state_dict(path), source)
    stored_classes = _classes_in(path)
    notes: list[str] = []
    if stored_classes and info.classes and stored_classes != info.classes:
        state, notes = _match_classes(model, state, stored_classes, info, build)
    terminal.say("\n  ".join([f"{source}: {transfer(model, state, source).describe()}", *notes]))
    with suppress(UsageError, KeyError, TypeError):  # only trainkit's own files say what they were trained on
        _compare_data(formats.read(path), info, data or {})


def _compare_data(stored: Mapping[str, Any], info: DataInfo, data: Mapping[str, Any]) -> None:
    earlier = stored["config"]["data"]
    earlier_info = DataInfo.from_dict(stored["data"])
    is_same_set = earlier.get("root") == data.get("root") or bool(
        info.fingerprint and info.fingerprint == earlier_info.fingerprint
    )
    changed = [key for key in _SPLIT_KEYS if key in earlier and key in data and earlier[key] != data[key]]
    if is_same_set and changed:
        settings = " ".join(f"data.{key}={'null' if earlier[key] is None else earlier[key]}" for key in changed)
        terminal.warn(
            "init_from divided this data differently. If validation is held out from it, it now has samples that "
            f"the model has trained on, and its scores will be too high. For the same split, set {settings}."
        )
    elif is_same_set and data.get("split_by") == "position" and info.fingerprint != earlier_info.fingerprint:
        terminal.warn(
            "The files have changed since init_from was trained, and data.split_by=position has drawn a new split. "
            "Validation scores will be too high; judge the model on a val/ folder of images that it has never seen."
        )
    before, now = (one.preprocessing and one.preprocessing.pixel_range for one in (earlier_info, info))
    if isinstance(before, tuple) and isinstance(now, tuple) and before != now:
        low, high = before
        terminal.warn(f"init_from saw pixels on another scale. To keep it, set 'data.pixel_range=[{low:g},{high:g}]'.")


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
            del state[name]  # it would load, with the classes in the wrong places
    rows = rows if carried else {}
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


def _classes_in(path: Path) -> list[str] | None:
    """Of a trainkit file, or of safetensors that it exported. Other files have none."""
    with suppress(KeyError, TypeError, IndexError):
        return [str(name) for name in tensor_files.read(path)["data"]["classes"]]
    with suppress(Exception):  # safetensors has an exception of its own
        from safetensors import safe_open

        with safe_open(path, "pt") as file:
            return [str(name) for name in json.loads(file.metadata()["classes"])]
    return None
