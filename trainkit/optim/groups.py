"""Sorts parameters into optimizer groups, by name."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import nn

from trainkit.foundations import registry
from trainkit.foundations.arguments import NonNegative, PositiveInt, check_fields, check_options, signature_of
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.heads import find_head
from trainkit.foundations.sections import split_options


@dataclass(kw_only=True)
class Grouping:
    """Options that every optimizer has.

    Args:
        groups: Named rules for parameter groups. Each has `match`, a regular expression that defaults to the rule's
            name, and any of `lr_scale`, `weight_decay` and `freeze`. The first rule that matches applies. A rule called
            `backbone` takes all but the head, and one called `output_layer` takes the head. A task's own parameters
            start with `task.`.
        no_decay: The kinds of parameter that get no weight decay.
        scale_lr: Multiply the rate by data.batch_size / base_batch_size (`linear`), or by its root (`sqrt`).
        base_batch_size: The batch size that `lr` was chosen for.
    """

    groups: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    no_decay: tuple[Literal["norm", "bias"], ...] = ("norm", "bias")
    scale_lr: Literal["linear", "sqrt"] | None = None
    base_batch_size: PositiveInt | None = None


@dataclass
class _Rule:
    match: str | None = None
    lr_scale: NonNegative = 1.0
    weight_decay: NonNegative | None = None
    freeze: bool = False


class OptimizerRecipe:
    """An optimizer that is built once the model is on its device: `OptimizerRecipe("adamw", lr=1e-3)`.

    `target` is a registered name or an optimizer class. `options` are its arguments and `Grouping`'s.
    """

    def __init__(self, target: str | Callable[..., torch.optim.Optimizer] = "sgd", **options: Any) -> None:
        self._make = registry.resolve("optimizer", target, "optimizer._target_") if isinstance(target, str) else target
        shared, self._options = split_options(options, Grouping, self._make, "optimizer", supplied=("params", "model"))
        self._grouping = Grouping(**shared)
        check_fields(self._grouping, "optimizer")
        if (self._grouping.scale_lr is None) != (self._grouping.base_batch_size is None):
            raise UsageError("optimizer.scale_lr and optimizer.base_batch_size go together: set both or neither.")
        self._rules = {}
        for name, rule in self._grouping.groups.items():
            if rule is not None:
                check_options(signature_of(_Rule), rule, f"optimizer.groups.{name}")
                self._rules[name] = _Rule(**rule)

    def build(
        self, model: nn.Module, task: nn.Module, batch_size: int, share: Collection[nn.Parameter] | None = None
    ) -> tuple[torch.optim.Optimizer, list[nn.Module]]:
        """The optimizer of all parameters or of a `share`, and the frozen modules whose statistics must stay."""
        owners, frozen = self._assign(model, task)
        if share is not None:
            owners = {parameter: name for parameter, name in owners.items() if parameter in share}
            frozen = [module for module in frozen if all(parameter in share for parameter in module.parameters())]
        return self._build_one(owners, model, task, batch_size), frozen

    def _build_one(
        self, owners: Mapping[nn.Parameter, str], model: nn.Module, task: nn.Module, batch_size: int
    ) -> torch.optim.Optimizer:
        undecayed = _undecayed(self._grouping.no_decay, model, task)
        groups: dict[str, dict[str, Any]] = {}
        for parameter, name in owners.items():
            rule = self._rules.get(name, _Rule())
            if rule.freeze:
                parameter.requires_grad_(False)
            if parameter.requires_grad:
                exempt = parameter in undecayed and rule.weight_decay is None
                name = f"{name}_no_decay" if exempt else name
                groups.setdefault(name, {"params": [], "name": name, "rule": (rule, exempt)})["params"].append(
                    parameter
                )
        if not groups:
            raise UsageError("There is nothing to train: every parameter is frozen. Check optimizer.groups.")
        optimizer = self._construct(sorted(groups.values(), key=lambda g: not g["name"].startswith("default")), model)
        for group in optimizer.param_groups:
            rule, exempt = group.pop("rule")
            if "lr" not in group or (rule.weight_decay is not None and "weight_decay" not in group):
                raise UsageError(f"optimizer.groups: {type(optimizer).__name__} has no such setting for a group.")
            group["lr"] = float(group["lr"]) * rule.lr_scale * self._batch_factor(batch_size)
            if "weight_decay" in group and (exempt or rule.weight_decay is not None):
                group["weight_decay"] = rule.weight_decay or 0.0
        return optimizer

    def _construct(self, groups: list[dict[str, Any]], model: nn.Module) -> torch.optim.Optimizer:
        extra = {"model": model} if "model" in signature_of(self._make).parameters else {}
        try:
            return self._make(groups, **self._options, **extra)
        except (ValueError, TypeError) as error:
            if self._make.__module__.startswith("torch."):
                raise UsageError(f"optimizer: {error}") from None
            raise

    def _batch_factor(self, batch_size: int) -> float:
        ratio = batch_size / (self._grouping.base_batch_size or batch_size)
        return ratio**0.5 if self._grouping.scale_lr == "sqrt" else ratio

    def _assign(self, model: nn.Module, task: nn.Module) -> tuple[dict[nn.Parameter, str], list[nn.Module]]:
        """The rule that owns each parameter. A tied weight answers to each of its names."""
        named = [
            *model.named_parameters(remove_duplicate=False),
            *task.named_parameters("task", remove_duplicate=False),
        ]
        normalisers = [(f"{n}.weight", m) for n, m in model.named_modules() if getattr(m, "track_running_stats", False)]
        owners: dict[Any, str] = {}
        for name, rule in self._rules.items():
            matches = _matcher(name, rule, model)
            taken = [item for item_name, item in [*named, *normalisers] if item not in owners and matches(item_name)]
            if not taken:
                raise UsageError(
                    f"optimizer.groups.{name}: {rule.match or name!r} matches no parameter that an earlier rule has "
                    f"not taken. Names look like: {listing(dict(named), most=6)}."
                )
            owners |= dict.fromkeys(taken, name)
        frozen = [module for _, module in normalisers if module in owners and self._rules[owners[module]].freeze]
        return {parameter: owners.get(parameter, "default") for _, parameter in named}, frozen


def named_parameters(model: nn.Module, task: nn.Module) -> dict[str, nn.Parameter]:
    """Each parameter once. The task's own are under `task.`."""
    names = {parameter: name for name, parameter in [*task.named_parameters("task"), *model.named_parameters()]}
    return {name: parameter for parameter, name in names.items()}


def _matcher(name: str, rule: _Rule, model: nn.Module) -> Callable[[str], Any]:
    if name == "backbone" and rule.match is None and not hasattr(model, "backbone"):
        head = set(find_head(model).parameters())
        excluded = {key for key, parameter in model.named_parameters(remove_duplicate=False) if parameter in head}
        return lambda key: key not in excluded and not key.startswith("task.")
    if name == "output_layer" and rule.match is None and not any(name in key for key, _ in model.named_parameters()):
        head = set(find_head(model).parameters())
        return {key for key, parameter in model.named_parameters() if parameter in head}.__contains__
    try:
        return re.compile(rule.match or re.escape(name)).search
    except re.error as error:
        raise UsageError(f"optimizer.groups.{name}.match is not a regular expression: {error}.") from None


def _undecayed(kinds: tuple[str, ...], *roots: nn.Module) -> set[nn.Parameter]:
    found = set()
    for module in (module for root in roots for module in root.modules()):
        is_norm = any(re.search(r"Norm(\dd|Act.*|Base)?$", base.__name__) for base in type(module).__mro__)
        for name, parameter in module.named_parameters(recurse=False):
            if ("norm" in kinds and is_norm) or ("bias" in kinds and "bias" in name.split("_")):
                found.add(parameter)
    return found
