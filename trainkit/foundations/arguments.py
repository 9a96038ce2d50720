"""Checks values against the signature that will receive them, so that annotations are the schema."""

import dataclasses
import inspect
import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from trainkit.foundations.errors import UsageError, suggest


@dataclass(frozen=True)
class Must:
    """An `Annotated` constraint; `be` completes the sentence "x must be ..."."""

    be: str
    holds: Callable[[Any], bool]


PositiveInt = Annotated[int, Must("a whole number, at least 1", lambda n: n >= 1)]
Count = Annotated[int, Must("a whole number, at least 0", lambda n: n >= 0)]
Positive = Annotated[float, Must("a number above 0", lambda x: 0 < x < math.inf)]
NonNegative = Annotated[float, Must("a number, at least 0", lambda x: 0 <= x < math.inf)]
Fraction = Annotated[float, Must("a number from 0 to 1", lambda x: 0 <= x <= 1)]
BelowOne = Annotated[float, Must("a number from 0 to below 1", lambda x: 0 <= x < 1)]
Range = Annotated[tuple[float, float], Must("[low, high], both above 0", lambda pair: 0 < pair[0] <= pair[1])]

IS_FUNCTION = Must(
    "a function, written as {_target_: import.path}",
    lambda value: callable(value) or (isinstance(value, Mapping) and "_target_" in value),
)
"""For trainkit's own components. Others may annotate a `Callable`, and yet take a name."""

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, inspect.Parameter]
    open_ended: bool
    """Whether it also takes keywords that it does not name."""


def signature_of(component: Callable[..., Any]) -> Signature:
    """The named arguments of `component`, with annotations resolved where they can be."""
    try:
        found = inspect.signature(component)
    except (TypeError, ValueError):
        return Signature({}, open_ended=True)
    annotated = component
    if inspect.isclass(component) and not dataclasses.is_dataclass(component):
        annotated = component.__init__
    try:
        hints = typing.get_type_hints(annotated, include_extras=True)
    except Exception:  # other people's annotations may name things that exist only for type checkers
        hints = {}
    parameters = {
        name: parameter.replace(annotation=hints.get(name, parameter.annotation))
        for name, parameter in found.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in found.parameters.values())
    # A module without its own constructor inherits (*args, **kwargs), and then refuses them all.
    return Signature(parameters, takes_any and getattr(annotated, "__qualname__", "") != "Module.__init__")


def check_options(signature: Signature, options: Mapping[str, Any], key: str) -> None:
    """Refuse unknown names and wrong values among `options`, which the config holds under `key`."""
    for name, value in options.items():
        if parameter := signature.parameters.get(name):
            if value is not parameter.default:
                check_value(value, parameter.annotation, f"{key}.{name}")
        elif not signature.open_ended:
            advice = suggest(str(name), signature.parameters, prefix=f"{key}.")
            raise UsageError(f"Unknown key {key}.{name}. {advice}")


def check_fields(instance: Any, key: str) -> None:
    """Check a dataclass that may have been built in Python rather than from a config."""
    signature = signature_of(type(instance))
    check_options(signature, {name: getattr(instance, name) for name in signature.parameters}, key)


def check_value(value: Any, annotation: Any, key: str) -> None:
    if not _fits(value, annotation):
        raise UsageError(f"{key} must be {_describe(annotation)}, not {value!r}.")


def _fits(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        rules = [rule for rule in arguments[1:] if isinstance(rule, Must)]
        return _fits(value, arguments[0]) and all(rule.holds(value) for rule in rules)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (list, tuple, Sequence):
        if not isinstance(value, list | tuple | range):
            return False
        if origin is tuple and arguments and arguments[-1] is not ...:
            return len(value) == len(arguments) and all(map(_fits, value, arguments))
        return not arguments or all(_fits(item, arguments[0]) for item in value)
    if origin in (dict, Mapping):
        return isinstance(value, Mapping) and all(_fits(v, (arguments or (Any,))[-1]) for v in value.values())
    if annotation in (int, float):
        return isinstance(value, int | annotation) and not isinstance(value, bool)
    if annotation in (bool, str, type(None)):
        return isinstance(value, annotation)
    if getattr(annotation, "__name__", "") == "Tensor":
        return not isinstance(value, str)
    return True  # any other type is for the component to judge


def _describe(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return next((rule.be for rule in arguments[1:] if isinstance(rule, Must)), _describe(arguments[0]))
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin in (list, tuple, Sequence):
        length = f" of {len(arguments)}" if origin is tuple and arguments and ... not in arguments else ""
        return f"a list{length} (each {_describe(arguments[0])})" if arguments else "a list"
    if origin in (dict, Mapping):
        return f"a mapping (each value {_describe(arguments[-1])})" if arguments else "a mapping"
    return _WORDS.get(annotation, "a component")
