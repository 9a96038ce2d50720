"""For `check`: the memory that a Hugging Face text model would need, from its config alone, and what would fit."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from trainkit.assembly.blueprint import Blueprint
from trainkit.data.bundle import Data
from trainkit.engine import devices
from trainkit.engine.memory import Footprint, longest_sample
from trainkit.engine.settings import Settings
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.hooks.overview import plan_in_words
from trainkit.models.hf import hf_model

_SMALLEST = {"micro_batch_tokens": "auto", "activation_checkpointing": "auto"}


class Estimate(NamedTuple):
    rows: list[tuple[str, str]]
    fits: bool
    """The device, or `trainer.memory_gb`."""
    fits_here: bool


def estimate(blueprint: Blueprint, data: Data, processes: int) -> Estimate | None:
    """None for other models and data."""
    longest = longest_sample(data.splits())
    if longest is None or blueprint.target("model") is not hf_model:
        return None
    settings, device = Settings(**blueprint.settings), blueprint.placement().device
    here = devices.memory_of(device, processes)
    memory = settings.memory_gb * 1e9 if settings.memory_gb else here
    share = math.ceil(data.batch_size / processes)

    def footprint_of(one: Blueprint) -> Footprint:
        return Footprint.of(one.model_on_meta(data.info), settings, one.placement().precision, longest, processes)

    footprint = footprint_of(blueprint)
    plan = footprint.plan(settings, share, memory)
    available = f" of {terminal.size(memory)}" if math.isfinite(memory) else ""
    how = ", ".join(
        filter(None, [plan_in_words(plan), "with activation checkpointing" * plan.activation_checkpointing])
    )
    rows = [("Memory, estimated", f"{terminal.size(plan.estimated_bytes)}{available}" + f", {how}" * bool(how))]

    def least(one: Footprint) -> str:
        needed = one.plan(dataclasses.replace(settings, **_SMALLEST), share, 0).estimated_bytes  # type: ignore[arg-type]
        return terminal.size(needed) + (", which fits" if needed <= memory < plan.estimated_bytes else "")

    is_automatic = all(getattr(settings, name) == "auto" for name in _SMALLEST)
    keys = [] if is_automatic else [f"trainer.{name}=auto" for name in _SMALLEST]
    lines = [least(footprint) + f" with {' '.join(keys)}" * bool(keys)]
    for config, key in _smaller(blueprint.config):
        with suppress(UsageError):  # this device or model may not allow it
            lines.append(f"{least(footprint_of(Blueprint(config)))} with {'also ' * bool(keys)}{key}")
            keys.append(key)
    lengths = (2**power for power in range(longest.bit_length() - 1, 6, -1))
    if footprint.peak(longest, True) > memory and (
        length := next((n for n in lengths if footprint.peak(n, True) <= memory), None)
    ):
        lines.append(f"data.max_length={length} would fit too")
    rows.append(("Least memory", "\n".join(lines)))
    return Estimate(rows, plan.estimated_bytes <= memory, plan.estimated_bytes <= here)


def _smaller(config: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each adds a change to those before it."""
    changed = copy.deepcopy(dict(config))
    for section, name, value in ("model", "lora", 16), ("trainer", "precision", "bf16"), ("model", "quantize", "nf4"):
        if changed[section].get(name) in (None, False, "fp32"):
            changed[section][name] = value
            yield changed, f"{section}.{name}={value}"
