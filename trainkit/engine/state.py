"""What a checkpoint holds, and how a trainer continues from one."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from trainkit.engine.progress import Progress
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.tensor_files import load_state

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer

_START_ANEW = "Use another run.dir; init_from= can carry the weights over."


def weights_of(trainer: "Trainer", model: nn.Module) -> dict[str, Any]:
    """All that `eval`, `predict` and `export` need."""
    return {
        "model": model.state_dict(),
        "task": trainer.task.state_dict(),
        "config": trainer.origin.config,
        "data": trainer.data.info.to_dict(),
        "step": trainer.step,
        "epoch": trainer.epoch,
        # Each of these can change how a forward pass rounds.
        "evaluated_with": {
            "batch_size": trainer.eval_batch_size,
            "channels_last": trainer.channels_last,
            "device": trainer.device.type,
            "precision": trainer.eval_precision,
            "threads": torch.get_num_threads(),
        },
    }


def capture(trainer: "Trainer") -> dict[str, Any]:
    """Collective."""
    return {
        **weights_of(trainer, trainer.model),
        "optimizer": trainer.optimizer_state.state_dict(),
        "schedule": trainer.schedule.state_dict(),
        "scaler": trainer.scaler.state_dict(),
        "hooks": trainer.hooks.state_dict(),
        "scalars": trainer.scalars.state_dict(),
        "feed": trainer.feed.state_dict(),
        "progress": dataclasses.asdict(trainer.progress),
        "total_steps": trainer.total_steps,
        "processes": trainer.world_size,
        "seed": trainer.settings.seed,
        "identity": trainer.data.identity(),
    }


def restore(trainer: "Trainer", stored: Mapping[str, Any]) -> None:
    accepted = trainer.origin.accepted
    _check_data(trainer, stored, accepted)
    if stored["step"] > trainer.total_steps:
        raise UsageError(
            f"The run has done {stored['step']} steps, and trainer.epochs or trainer.steps now allows "
            f"{trainer.total_steps}. Raise it."
        )
    for name, module in ("model", trainer.model), ("task", trainer.task):
        try:
            load_state(module, stored[name])
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise UsageError(f"The {name} is not the one in this run's checkpoint. {detail}\n{_START_ANEW}") from None
    _restore_optimizer(trainer, stored["optimizer"], accepted)
    trainer.schedule.load_state_dict(stored["schedule"])
    if stored["scaler"]:
        trainer.scaler.load_state_dict(stored["scaler"])
    trainer.hooks.load_state_dict(stored["hooks"])
    trainer.scalars.load_state_dict(stored["scalars"])
    trainer.feed.load_state_dict(stored["feed"])

    progress = trainer.progress = Progress(**stored["progress"])
    trainer.epoch = stored["epoch"]
    before = stored["processes"], stored["evaluated_with"]["threads"] if trainer.device.type == "cpu" else None
    if before != (trainer.world_size, before[1] and torch.get_num_threads()):
        same = f"trainer.processes={before[0]}" + (f" trainer.threads={before[1]}" if before[1] else "")
        terminal.say(
            f"Until now this run had {same}. It sees the same samples, but will not match bit for bit.", "yellow"
        )
    hooks_changed = stored["config"].get("hooks") != trainer.origin.config.get("hooks")
    if progress.step < trainer.total_steps and (trainer.total_steps != stored["total_steps"] or hooks_changed):
        progress.finished, progress.stop_reason = False, None


def _check_data(trainer: "Trainer", stored: Mapping[str, Any], accepted: Collection[str]) -> None:
    before, now = stored["identity"], trainer.data.identity()
    if stored["seed"] != trainer.settings.seed:
        raise UsageError(f"seed was {stored['seed']} in this run, and cannot change. {_START_ANEW}")
    for key, value in now["order"].items():
        if before["order"][key] != value:
            change = f"{before['order'][key]!s:.100} → {value!s:.100}"
            raise UsageError(f"data.{key} cannot change in a run ({change}). {_START_ANEW}")
    if before["sizes"].get("train") != now["sizes"].get("train"):
        raise UsageError(
            f"The data set has changed: it had {before['sizes'].get('train')} training samples, and now has "
            f"{now['sizes'].get('train')}. Restore it. {_START_ANEW.replace('Use', 'Or use')}"
        )
    for split in {**before["contents"], **now["contents"]}:
        if any(before[part].get(split) != now[part].get(split) for part in ("sizes", "contents")):
            if "data" not in accepted:
                raise UsageError(
                    f"The data set has changed: the {split} samples are not those that this run has used. "
                    "Restore them, or go on with the new ones by adding --accept data."
                )
            terminal.warn(f"Going on with changed {split} samples.")


def _restore_optimizer(trainer: "Trainer", stored: Mapping[str, Any], accepted: Collection[str]) -> None:
    current = type(trainer.optimizer).__name__
    if stored["type"] == current:
        trainer.optimizer_state.load_state_dict(stored)
    elif "optimizer" in accepted:
        terminal.warn(f"Going on with {current} instead of {stored['type']}, with fresh state.")
    else:
        raise UsageError(
            f"optimizer: this run used {stored['type']}, not {current}. "
            "To go on with the new one and fresh state, add --accept optimizer."
        )
