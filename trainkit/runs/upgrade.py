"""Turns what earlier releases stored into today's form. No other code knows of old formats.

Files are upgraded each time they are read, and never rewritten for it.
"""

import copy
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainkit.foundations.catalog import BUILT_IN
from trainkit.foundations.errors import UsageError

FORMAT = 3
"""Of run folders, sweep folders, checkpoints and weights files."""

Stored = dict[str, Any]
Kind = Literal["config", "summary", "trial", "sweep", "weights", "evaluation"]


class _AddedKey(NamedTuple):
    """A setting that keeps what an earlier format did, where today's default would not."""

    section: str
    name: str
    components: tuple[str, ...]
    """The built-ins that have it."""
    earlier: Any
    until: int = 1
    """The last format that needs it."""


_FILE_SOURCES = ("folder", "manifest", "masks")
_TEXT_SHARDS = ("labelled_text_shards", "chat_shards", "corpus_shards")
_IMAGE_SOURCES = (*_FILE_SOURCES, "boxes", "regression", "shards")
_TEXT_ROWS = ("labelled_text", "chats", "labelled_text_shards", "chat_shards")
_ADDED_TO_PROGRESS = ("untrained", "untrained_texts", "conclusion", "memory")
_ADDED_KEYS = (
    _AddedKey("data", "split_by", _FILE_SOURCES, earlier="position"),
    _AddedKey("data", "pixel_range", _FILE_SOURCES, earlier="per_file"),
    _AddedKey("data", "bands", _FILE_SOURCES, earlier="first"),
    _AddedKey("data", "heic", _FILE_SOURCES, earlier=False),
    _AddedKey("data", "verbatim_labels", _FILE_SOURCES, earlier=True),
    _AddedKey("optimizer", "precision", ("muon",), earlier="bf16"),
    _AddedKey("task", "class_axis", ("supervised",), earlier=1),
    _AddedKey("task", "lightning", ("module",), earlier=False, until=2),
    _AddedKey("data", "mask_extension", ("folder",), earlier=False, until=2),
    _AddedKey("data", "keep_void", ("masks",), earlier=True, until=2),
    _AddedKey("data", "values", ("masks",), earlier="sorted", until=2),
    _AddedKey("data", "unlabelled", ("boxes",), earlier="background", until=2),
    _AddedKey("data", "orientation", ("boxes",), earlier="by_size", until=2),
    _AddedKey("data", "verbatim_labels", ("boxes", "shards"), earlier=True, until=2),
    _AddedKey("data", "full_shuffle", ("shards", *_TEXT_SHARDS), earlier=False, until=2),
    _AddedKey("data", "pair", ("labelled_text", "labelled_text_shards"), earlier=False, until=2),
    _AddedKey("data", "verbatim_chats", ("chats", "chat_shards"), earlier=True, until=2),
    _AddedKey("data", "max_row_length", ("labelled_text", "chats", "corpus", *_TEXT_SHARDS), earlier=10**9, until=2),
    _AddedKey("data", "split_by", (*_IMAGE_SOURCES, *_TEXT_ROWS), earlier="content", until=2),
    _AddedKey("data", "group_by", (*_IMAGE_SOURCES, *_TEXT_ROWS), earlier="none", until=2),
    _AddedKey("data", "keep_copies", (*_IMAGE_SOURCES, *_TEXT_ROWS), earlier=True, until=2),
)


def upgrade(kind: Kind, stored: Stored, source: Path, format: int | None = None) -> Stored:
    """`stored` in today's form. `format` is for a config, which carries no number. Checkpoints are `weights`."""
    found = stored.get("format", 1) if format is None else format
    if not isinstance(found, int) or found > FORMAT:
        raise UsageError(f"{source} has format {found}, and this trainkit reads up to {FORMAT}. Upgrade trainkit.")
    if found == FORMAT or not stored:
        return stored
    if kind == "config":
        return _config(stored, found)
    if found == 1:
        stored = _FROM_FORMAT_1.get(kind, dict)(stored)
    if kind == "weights" and (stored.get("input") or {}).get("_target_") == "chat_prompts":
        stored = stored | {"input": stored["input"] | {"verbatim": True}}
    if isinstance(stored.get("progress"), dict):
        stored = stored | {"progress": {name: {} for name in _ADDED_TO_PROGRESS} | stored["progress"]}
    if not isinstance(stored.get("config"), dict):
        return stored
    if _is_segmentation(stored["config"]):
        logged = stored.keys() & {"progress", "scalars", "metrics", "monitor", "best", "best_ema"}
        stored = stored | {name: _with_dice_loss(stored[name]) for name in logged}
    return stored | {"config": _config(stored["config"], found)}


def _config(config: Stored, format: int) -> Stored:
    config = copy.deepcopy(config)
    for key in (key for key in _ADDED_KEYS if format <= key.until):
        section = config.get(key.section)
        targets = [*key.components, *(BUILT_IN[key.section][name] for name in key.components)]
        if isinstance(section, dict) and section.get("_target_") in targets:
            section[key.name] = section.get(key.name) or key.earlier
    trainer = config.get("trainer")
    if isinstance(trainer, dict) and trainer.get("precision") == "auto":  # which never chose fp16
        trainer["precision"] = "bf16_or_fp32"
    if isinstance(trainer, dict) and trainer.get("parallel") == "fsdp" and trainer.get("precision") != "fp32":
        trainer["gather_precision"] = "fp32"
    if _is_segmentation(config) and "monitor" in config:
        config["monitor"] = _with_dice_loss(config["monitor"])
    return config


def _is_segmentation(config: Stored) -> bool:
    task = config.get("task")
    return isinstance(task, dict) and task.get("_target_") in ("segmentation", BUILT_IN["task"]["segmentation"])


def _with_dice_loss(value: Any) -> Any:
    """The Dice loss was logged as `dice`."""
    if isinstance(value, dict):
        return {_with_dice_loss(name): _with_dice_loss(item) for name, item in value.items()}
    return f"{value}_loss" if isinstance(value, str) and re.fullmatch(r"((train|val|test)\w*/)?dice", value) else value


def _weights(stored: Stored) -> Stored:
    if "data" not in stored or "config" not in stored:
        return stored  # not a whole file; its reader says so
    if preprocessing := stored["data"].get("preprocessing"):
        preprocessing = {"pixel_range": "per_file", "bands": "first"} | preprocessing
        stored = stored | {"data": stored["data"] | {"preprocessing": preprocessing}}
    added = {
        "input": _input(stored["data"], stored["config"]),
        "output": None,
        "task_parameters": list(stored["task"]),  # format 1 does not tell them from buffers
        "hooks": {},
        "total_steps": stored["step"],
        "steps_per_epoch": -(-stored["step"] // stored["epoch"]) or 1,
        "modes": {},
    }
    if "progress" in stored:
        stored = stored | {"progress": stored["progress"] | {"epoch": stored["epoch"], "evaluates_in_shares": None}}
    return added | stored


def _input(data: Stored, config: Stored) -> Stored:
    if data.get("preprocessing"):
        preprocessing = {"_preprocessing_": data["preprocessing"]}
        limit = {name: value for name, value in config.get("data", {}).items() if name == "max_pixels"}
        return {"_target_": "images", "preprocessing": preprocessing, "shape": data["input_shape"], **limit}
    shape = data.get("input_shape")
    return {"_target_": "tensors", "form": {"tensor": {"dtype": "float32", "shape": list(shape)}} if shape else None}


def _evaluation(stored: Stored) -> Stored:
    """Format 1 left it to the report to turn these three results into sections."""
    sections: list[Stored] = []
    table = stored.get("per_class")
    if table and stored.get("confusion"):
        matrix = {"labels": table["class"], "cells": stored["confusion"]}
        sections.append({"kind": "matrix", "id": "confusion", "title": "Confusion matrix", **matrix})
    if table:
        scores = {"columns": table, "score": "iou" if "iou" in table else "f1"}
        sections.append({"kind": "table", "id": "per-class", "title": "Per-class scores", **scores})
    if "mistakes" in stored:
        gallery = _worst_masks(stored) if "colors" in stored else _confident_mistakes(stored)
        sections.append({"kind": "gallery", "id": "mistakes", **gallery})
    return stored | {"sections": sections}


def _confident_mistakes(stored: Stored) -> Stored:
    figures = [
        mistake | {"heading": mistake["predicted"], "caption": f"{mistake['confidence']:.0%}, is {mistake['actual']}"}
        for mistake in stored["mistakes"]
    ]
    return {"title": "Most confident mistakes", "figures": figures}


def _worst_masks(stored: Stored) -> Stored:
    figures = [worst | {"caption": f"{worst['pixel_accuracy']:.1%} of pixels right"} for worst in stored["mistakes"]]
    return {
        "title": "Worst images",
        "note": "Input, truth and prediction. Ignored pixels are dark.",
        "legend": dict(zip(stored["per_class"]["class"], stored["colors"], strict=True)),
        "figures": figures,
    }


_FROM_FORMAT_1: dict[Kind, Callable[[Stored], Stored]] = {"weights": _weights, "evaluation": _evaluation}
