"""`probe=true`: only the model's head trains, on features that are computed once."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from trainkit.assembly import probe_decay
from trainkit.assembly.components import Component
from trainkit.assembly.extraction import Extractor, inventory_of
from trainkit.data.bundle import Data
from trainkit.data.features.pool import Pool
from trainkit.data.features.split import FeatureSplit, inputs_of
from trainkit.engine.modes import evaluating
from trainkit.engine.resumption import load_module
from trainkit.engine.settings import Settings
from trainkit.foundations import group, terminal
from trainkit.foundations.arguments import signature_of
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import scores_of
from trainkit.foundations.sections import flatten
from trainkit.models.probe import Probe
from trainkit.optim.groups import OptimizerRecipe
from trainkit.optim.schedule import Schedule
from trainkit.tasks.frozen import frozen_models

_IDLE_WHEN_SET = (
    *("data.flip", "data.vertical_flip", "data.color_jitter", "data.erase", "data.transforms", "data.crop_padding"),
    *("data.views", "data.train_size", "task.cutmix"),
    *("model.lora", "trainer.activation_checkpointing", "trainer.sync_bn"),
)
_IDLE_WHEN_CHANGED = ("crop_area", "crop_aspect")


def refuse_idle_keys(config: Mapping[str, Any], source: Component) -> None:
    """Every sample is seen once, as evaluation sees it, and the backbone has no backward pass."""
    flat = flatten(config)
    idle = [key for key in _IDLE_WHEN_SET if flat.get(key)]
    for name, parameter in signature_of(source.target).parameters.items():
        if name in _IDLE_WHEN_CHANGED and tuple(source.options.get(name, parameter.default)) != parameter.default:
            idle.append(f"data.{name}")
    if flat.get("trainer.parallel") == "fsdp":
        idle.append("trainer.parallel")
    if idle:
        raise UsageError(
            f"{idle[0]} has no effect with probe=true, where each image goes through the frozen model once. "
            "Turn it off, or train the whole model with experiment=finetune."
        )


def probed(
    model: nn.Module,
    task: nn.Module,
    data: Data,
    settings: Settings,
    section: Mapping[str, Any],
    stored: Mapping[str, Any] | None,
) -> tuple[Probe, Data]:
    """The model and data to train with. A run that is continued takes its backbone from the `stored` state."""
    if data.info.text or data.input is None:
        raise UsageError("probe=true needs images or audio, as from data=folder. Set probe=null.")
    if frozen_models(task):
        raise UsageError("With probe=true, the task's frozen model would get features and no images. Set probe=null.")
    inventories = {name: inventory_of(split) for name, split in data.splits().items()}
    pool = Pool({name: getattr(data, name).unaugmented() for name in inventories})
    probe = Probe(model)
    if stored:
        load_module("model", probe, {"model": stored})
    _refuse_layers_after_the_head(probe, inputs_of(pool.splits["train"], np.zeros(1, np.int64)))
    features = torch.from_numpy(Extractor(probe, settings, section).of_samples(pool, data))
    splits = {
        name: FeatureSplit(images, features[pool.rows_of(name)], inventories[name])
        for name, images in pool.splits.items()
    }
    if not stored:
        probe.head.measure(splits["train"].features)
    return probe, dataclasses.replace(data, **splits)  # type: ignore[arg-type]


def has_automatic_decay(config: Mapping[str, Any]) -> bool:
    optimizer = config.get("optimizer")
    return bool(config.get("probe")) and isinstance(optimizer, Mapping) and optimizer.get("weight_decay") == "auto"


def regularise(probe: Probe, data: Data, settings: Settings, optimizer: OptimizerRecipe, schedule: Schedule) -> None:
    """For a new run. Rank 0 chooses for all. Collective."""
    head, samples = probe.head, data.train
    steps = settings.steps or (settings.epochs or 0) * math.ceil(len(samples) / data.batch_size)
    training = probe_decay.Training(optimizer, schedule, steps)

    def choose() -> float:
        features, targets = head.standardised(samples.features), torch.from_numpy(samples.inventory().targets)
        return probe_decay.best_strength(features, targets, head.out_features, data, training)

    strength = group.join().on_main(choose)
    head.shrink(strength)
    if strength == max(probe_decay.STRENGTHS):
        terminal.warn("In cross-validation the features did no better than a constant, so the head will predict one.")
    else:
        terminal.say(f"Regularisation: {strength:g} times a weight decay of {probe_decay.DECAY:g}, by cross-validation")


def _refuse_layers_after_the_head(probe: Probe, image: Any) -> None:
    seen: list[torch.Tensor] = []

    def mark(_head: nn.Module, _inputs: Any, scores: torch.Tensor) -> torch.Tensor:
        seen.append(torch.arange(-1.0, scores.numel() - 1).view_as(scores))
        return seen[-1]

    with evaluating(probe), probe.head.register_forward_hook(mark):
        scores = scores_of(probe(image))
    if len(seen) != 1 or seen[0].ndim != 2 or not isinstance(scores, torch.Tensor) or not torch.equal(scores, seen[0]):
        raise UsageError("probe=true needs a model whose scores are those of one last dense layer. Choose another.")
