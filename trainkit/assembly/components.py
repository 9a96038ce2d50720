"""Builds the object that a config section describes, after checking the section against its signature."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainkit.data.bundle import Batching
from trainkit.foundations import env_vars, registry
from trainkit.foundations.arguments import PositiveInt, signature_of
from trainkit.foundations.errors import UsageError
from trainkit.foundations.sections import split_options
from trainkit.optim.groups import Grouping
from trainkit.optim.schedule import Timing
from trainkit.optim.torch_scheduler import is_scheduler

SHARED_OPTIONS: dict[str, type] = {"data": Batching, "optimizer": Grouping, "schedule": Timing}
_YIELDING_OPTIONS = {"sampler", "views", "exclude"}
"""Shared options that belong to the target instead, if it has an argument of that name."""

FROM_THE_DATA = (
    "num_classes",
    "classes",
    "class_counts",
    "multi_label",
    "input_shape",
    "in_channels",
    "preprocessing",
    "tokenization",
    "vocab_size",
    "context_length",
    "target_names",
    "target_means",
    "target_stds",
)
SUPPLIED: dict[str, tuple[str, ...]] = {
    "model": (*FROM_THE_DATA, "restoring", "base_model", "meta_init", "task_head", "placement"),
    "task": (*FROM_THE_DATA, "for_training"),
    "hook": FROM_THE_DATA,
    "loss": FROM_THE_DATA,
    "metric": FROM_THE_DATA,
    "data": ("expected_input", "expected_text", "saved_info", "continued", "seen"),
    "optimizer": ("params", "model"),
    "schedule": ("optimizer",),
}
"""Arguments that trainkit passes to a component whose signature names them."""

_KIND_UNDER = {
    **dict.fromkeys(("losses", "loss"), "loss"),
    **dict.fromkeys(("train", "val", "test", "dataset", "datasets"), "dataset"),
    **dict.fromkeys(("transform", "transforms", "target_transform"), "transform"),
    **dict.fromkeys(("collate", "compare", "function"), "function"),
    "metrics": "metric",
    "input": "input",
}
_KINDS_THAT_MAY_BE_FUNCTIONS = ("loss", "metric", "function")


@dataclass(frozen=True)
class _Nothing:
    pass


@dataclass(frozen=True)
class Component:
    """A checked section. Nothing has been called yet."""

    kind: str
    key: str
    target: Callable[..., Any]
    options: dict[str, Any]
    """Values may hold further components."""
    shared: dict[str, Any] = field(default_factory=dict)
    is_partial: bool = False

    @staticmethod
    def parse(kind: str, section: Any, key: str, nested: bool = False) -> "Component":
        if not isinstance(section, Mapping) or "_target_" not in section:
            raise UsageError(f"{key} needs a _target_: a registered name or an import path.")
        section = section if nested else env_vars.filled(section, key)
        target = registry.resolve(kind, section["_target_"], f"{key}._target_")
        given = {name: value for name, value in section.items() if name not in ("_target_", "_partial_")}
        if not nested and "_partial_" in section:
            raise UsageError(f"{key}._partial_ is only for targets inside a section. Remove it.")
        shared, options = split_options(given, _Nothing if nested else SHARED_OPTIONS.get(kind, _Nothing), target, key)
        for name in _YIELDING_OPTIONS & shared.keys() & options.keys():
            if shared.pop(name) is None:
                del options[name]
        is_function = kind in _KINDS_THAT_MAY_BE_FUNCTIONS and not inspect.isclass(target)
        is_partial = section.get("_partial_", nested and (is_function or is_scheduler(target)))
        options = {
            name: _parse_inner(value, _KIND_UNDER.get(name, kind), f"{key}.{name}") for name, value in options.items()
        }
        if "sampler" in shared:
            shared["sampler"] = _build_inner(_parse_inner(shared["sampler"], "function", f"{key}.sampler"), {})
        return Component(kind, key, target, options, shared, bool(is_partial))

    def lacks(self, name: str) -> bool:
        """Whether it takes `name`, and the config does not give it."""
        return name in signature_of(self.target).parameters and self.options.get(name) is None

    def arguments(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        supplied = {name: facts[name] for name in SUPPLIED.get(self.kind, ()) if name in facts and self.lacks(name)}
        if "classes" in supplied and _takes_a_count(signature_of(self.target).parameters["classes"]):
            supplied["classes"] = len(supplied["classes"])
        return {name: _build_inner(value, facts) for name, value in self.options.items()} | supplied

    def build(self, facts: Mapping[str, Any]) -> Any:
        arguments = self.arguments(facts)
        if self.is_partial:
            return functools.partial(self.target, **arguments)
        for name, parameter in signature_of(self.target).parameters.items():
            if parameter.default is parameter.empty and name not in arguments:
                hint = " The data does not tell it." if name in FROM_THE_DATA else ""
                fix = "data.num_classes" if name in ("num_classes", "classes") else f"+{self.key}.{name}"
                raise UsageError(f"{self.key}.{name} is required.{hint} Set {fix}=…")
        try:
            return self.target(**arguments)
        except (TypeError, ValueError, OSError) as error:
            # torch checks its arguments and says what is wrong. In the user's code, the traceback helps.
            if getattr(self.target, "__module__", "").partition(".")[0] in (
                "torch",
                "torchvision",
                "torchmetrics",
            ):
                raise UsageError(f"{self.key}: {error}") from None
            raise


def _takes_a_count(parameter: inspect.Parameter) -> bool:
    """As `classes: int = 1` does in segmentation_models_pytorch."""
    if parameter.annotation is parameter.empty:
        return type(parameter.default) is int
    return parameter.annotation in (int, int | None, "int", PositiveInt)


def _parse_inner(value: Any, kind: str, key: str) -> Any:
    if isinstance(value, Mapping) and "_target_" in value:
        return Component.parse(kind, value, key, nested=True)
    if isinstance(value, Mapping):
        return {name: _parse_inner(item, kind, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_parse_inner(item, kind, f"{key}.{position}") for position, item in enumerate(value)]
    return value


def _build_inner(value: Any, facts: Mapping[str, Any]) -> Any:
    if isinstance(value, Component):
        return value.build(facts)
    if isinstance(value, Mapping):
        return {name: _build_inner(item, facts) for name, item in value.items()}
    return [_build_inner(item, facts) for item in value] if isinstance(value, list) else value
