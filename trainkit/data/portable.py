"""Objects that a weights file holds as a `_target_` with the plain values that they were made from."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from trainkit.data.preprocessing import Preprocessing
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations import registry
from trainkit.foundations.arguments import check_options, signature_of
from trainkit.foundations.errors import UsageError

_FACTS: dict[str, tuple[type[Any], Callable[[Any], Any]]] = {
    "_preprocessing_": (Preprocessing, lambda values: Preprocessing(**values)),
    "_tokenization_": (Tokenization, Tokenization.from_dict),
}
"""The data's facts that may be arguments: by the key that marks each, its class and how it is read."""


class Portable:
    """Remembers its constructor's arguments, so that a subclass needs no code to be stored."""

    _made_from: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        instance = super().__new__(cls)
        vars(instance)["_made_from"] = arguments, keywords  # the subclass may be a frozen dataclass
        return instance


def to_stored(kind: str, instance: Portable) -> dict[str, Any]:
    stored: dict[str, Any] = {"_target_": registry.target_of(kind, type(instance))}
    for name, value in _arguments_of(instance).items():
        marked = {mark: dataclasses.asdict(value) for mark, (fact, _) in _FACTS.items() if isinstance(value, fact)}
        stored[name] = marked or value
    return stored


def from_stored(kind: str, stored: Mapping[str, Any]) -> Any:
    """The caller has checked that the `_target_` may be trusted."""
    values = dict(stored)
    make = registry.resolve(kind, values.pop("_target_"), f"The stored {kind}")
    for name, value in values.items():
        for mark, (_, read) in _FACTS.items():
            if isinstance(value, Mapping) and mark in value:
                values[name] = read(value[mark])
    return make(**values)


def remade(instance: Portable, changes: Mapping[str, Any]) -> Any:
    """Another of its class, with some of its arguments changed."""
    check_options(signature_of(type(instance)), changes, type(instance).__name__)
    return type(instance)(**{**_arguments_of(instance), **changes})


def _arguments_of(instance: Portable) -> dict[str, Any]:
    arguments, keywords = instance._made_from
    parameters = list(inspect.signature(type(instance).__init__).parameters.values())[1:]
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    if len(arguments) > len(names):
        raise UsageError(f"{type(instance).__name__} is stored by its arguments' names. Give each one a name.")
    return dict(zip(names, arguments, strict=False)) | keywords
