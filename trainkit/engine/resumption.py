"""What may differ between a checkpoint and the run that continues from it."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

from trainkit.engine.optimizer_state import OptimizerState
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.tensor_files import load_state

Stored = Mapping[str, Any]
_START_ANEW = "Use another run.dir; init_from= can carry the weights over."


def check_data(stored: Stored, seed: int, now: Stored, accepted: Collection[str]) -> None:
    """`now` is the identity of today's data."""
    before = stored["identity"]
    if stored["seed"] != seed:
        raise UsageError(f"seed was {stored['seed']} in this run, and cannot change. {_START_ANEW}")
    for key, value in now["order"].items():
        if before["order"][key] != value:
            change = f"{before['order'][key]!s:.100} → {value!s:.100}"
            raise UsageError(f"data.{key} cannot change in a run ({change}). {_START_ANEW}")
    which = _changed_shards(before.get("shards", {}), now.get("shards", {}))
    if before["sizes"].get("train") != now["sizes"].get("train"):
        raise UsageError(
            f"The data set has changed: it had {before['sizes'].get('train')} training samples, and now has "
            f"{now['sizes'].get('train')}.{which} Restore it. {_START_ANEW.replace('Use', 'Or use')}"
        )
    for split in {**before["contents"], **now["contents"]}:
        parts = before.keys() & {"sizes", "contents", "tables"}
        if any(before[part].get(split) != now[part].get(split) for part in parts):
            if "data" not in accepted:
                raise UsageError(
                    f"The data set has changed: the {split} samples are not those that this run has used.{which} "
                    "Restore them, or continue with the new ones by adding --accept data."
                )
            terminal.warn(f"Going on with changed {split} samples.")


def _changed_shards(before: Stored, now: Stored) -> str:
    """A sentence to add to a message, if any have."""
    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return f" These shards differ, or are new or gone: {listing(changed, most=4)}." if changed else ""


def check_length(stored: Stored, total_steps: int) -> None:
    if stored["step"] > total_steps:
        raise UsageError(
            f"The run has done {stored['step']} steps, and trainer.epochs or trainer.steps now allows "
            f"{total_steps}. Raise it."
        )


def load_module(name: str, module: nn.Module, stored: Stored) -> None:
    try:
        load_state(module, stored[name])
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise UsageError(f"The {name} is not the one in this run's checkpoint. {detail}\n{_START_ANEW}") from None


def changed_optimizers(stored: Stored, parts: Mapping[str, Any], accepted: Collection[str]) -> list[str]:
    """The keys of those that start with fresh state."""
    changed = []
    for key, part in parts.items():
        if key not in stored:
            raise UsageError(f"The checkpoint has no {key}: the task's updates have changed. {_START_ANEW}")
        if not isinstance(part, OptimizerState) or stored[key]["type"] == part.type:
            continue
        if "optimizer" not in accepted:
            raise UsageError(
                f"optimizer: this run used {stored[key]['type']}, not {part.type}. "
                "To continue with the new one and fresh state, add --accept optimizer."
            )
        terminal.warn(f"Going on with {part.type} instead of {stored[key]['type']}, with fresh state.")
        changed.append(key)
    return changed


def note_other_partition(stored: Stored, processes: int, device: torch.device) -> None:
    before = {"processes": stored["processes"]}
    now = {"processes": processes}
    if device.type == "cpu":
        before["threads"] = stored["evaluated_with"]["threads"]
        now["threads"] = torch.get_num_threads()
    if before != now:
        same = " ".join(f"trainer.{name}={value}" for name, value in before.items())
        terminal.say(
            f"Until now this run had {same}. It sees the same samples, but will not match bit for bit.", "yellow"
        )
