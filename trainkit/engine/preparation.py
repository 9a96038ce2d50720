"""Turns what the user gave the trainer into what the loop needs, or refuses it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from trainkit.data.feed import Feed
from trainkit.engine.settings import Settings
from trainkit.foundations.arguments import signature_of
from trainkit.foundations.errors import UsageError, listing, suggest
from trainkit.optim.groups import OptimizerRecipe, named_parameters
from trainkit.tasks.base import Task

STREAM_EPOCH_STEPS = 1000
"""A stream has no length, so this stands in wherever a setting counts epochs."""


def settings_from(given: Mapping[str, Any]) -> Settings:
    known = signature_of(Settings).parameters
    for name in given.keys() - known.keys():
        raise UsageError(f"Trainer has no setting {name!r}. {suggest(name, known)}")
    return Settings(**given)


def run_length(settings: Settings, feed: Feed) -> tuple[int, int]:
    """Steps in an epoch, and in the run."""
    if feed.order is None and settings.steps is None:
        raise UsageError("The training data is a stream, which has no epochs. Set trainer.steps.")
    per_epoch = feed.order.steps_per_epoch if feed.order else STREAM_EPOCH_STEPS
    return per_epoch, settings.steps or (settings.epochs or 0) * per_epoch


def placed(model: nn.Module, settings: Settings, device: torch.device, ranks: int) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise UsageError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise UsageError("The model has lazy layers without a size yet. Call it once when you build it.")
    if settings.sync_bn and ranks > 1:
        if device.type != "cuda":
            raise UsageError("trainer.sync_bn needs GPUs: torch has no SyncBatchNorm for the CPU. Turn it off.")
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return model.to(device)


def optimizer_for(
    given: torch.optim.Optimizer | OptimizerRecipe | None, model: nn.Module, task: Task, batch_size: int
) -> tuple[torch.optim.Optimizer, list[nn.Module]]:
    """With the modules that are frozen."""
    if not isinstance(given, torch.optim.Optimizer):
        return (given or OptimizerRecipe()).build(model, task, batch_size)
    held = {parameter for group in given.param_groups for parameter in group["params"]}
    left_out = [name for name, p in named_parameters(model, task).items() if p.requires_grad and p not in held]
    if left_out:
        raise UsageError(
            f"The optimizer lacks {listing(left_out, most=3)}. Add them, or freeze them with requires_grad_(False)."
        )
    return given, []
