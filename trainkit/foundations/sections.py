"""A config section holds its target's arguments beside options that every target of the kind has."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from trainkit.foundations.arguments import Signature, check_options, signature_of


def split_options(
    options: Mapping[str, Any],
    shared: Callable[..., Any],
    target: Callable[..., Any],
    key: str,
    supplied: Collection[str] = (),
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check `options`, and return those of `shared` and those of `target`.

    `supplied` names the arguments of `target` that trainkit passes itself.
    """
    common, own = signature_of(shared).parameters, signature_of(target)
    settable = {name: parameter for name, parameter in own.parameters.items() if name not in supplied}
    check_options(Signature(settable | common, own.open_ended), options, key)
    return (
        {name: value for name, value in options.items() if name in common},
        {name: value for name, value in options.items() if name not in common or name in settable},
    )


def targets_in(value: Any) -> Iterator[str]:
    """Each `_target_`, however deep."""
    if isinstance(value, Mapping):
        yield from [value["_target_"]] if isinstance(value.get("_target_"), str) else []
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from targets_in(item)


def flatten(config: Mapping[str, Any], prefix: str = "", keeps_empty: bool = False) -> dict[str, Any]:
    """Values by dotted key. A list is one value, and with `keeps_empty` so is an empty section."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, Mapping) and (value or not keeps_empty):
            flat |= flatten(value, f"{prefix}{name}.", keeps_empty)
        else:
            flat[f"{prefix}{name}"] = value
    return flat
