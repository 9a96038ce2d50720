"""Objects that a weights file holds as a `_target_` with the plain values that they were made from."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations import registry
from trainkit.foundations.errors import UsageError

_PREPROCESSING = "_preprocessing_"


class Portable:
    """Remembers its constructor's arguments, so that a subclass needs no code to be stored."""

    _made_from: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        instance = super().__new__(cls)
        vars(instance)["_made_from"] = arguments, keywords  # the subclass may be a frozen dataclass
        return instance


def to_stored(kind: str, instance: Portable) -> dict[str, Any]:
    arguments, keywords = instance._made_from
    parameters = list(inspect.signature(type(instance).__init__).parameters.values())[1:]
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    if len(arguments) > len(names):
        raise UsageError(f"{type(instance).__name__} is stored by its arguments' names. Give each one a name.")
    stored: dict[str, Any] = {"_target_": registry.target_of(kind, type(instance))}
    for name, value in (dict(zip(names, arguments, strict=False)) | keywords).items():
        stored[name] = {_PREPROCESSING: dataclasses.asdict(value)} if isinstance(value, Preprocessing) else value
    return stored


def from_stored(kind: str, stored: Mapping[str, Any]) -> Any:
    """The caller has checked that the `_target_` may be trusted."""
    values = dict(stored)
    make = registry.resolve(kind, values.pop("_target_"), f"The stored {kind}")
    for name, value in values.items():
        if isinstance(value, Mapping) and _PREPROCESSING in value:
            values[name] = Preprocessing(**value[_PREPROCESSING])
    return make(**values)
