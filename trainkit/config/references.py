"""Interpolations. A run stores their values; a record of the expressions lets a resumed run follow them."""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trainkit.config.overrides import literal
from trainkit.foundations import config_limits
from trainkit.foundations.errors import UsageError
from trainkit.foundations.interpolations import PLAIN, sources_of
from trainkit.foundations.keys import Role, role_of

References = dict[str, str]
"""The expression of each key that has one. A list's items have their positions as names."""

_ABSENT = object()


def found_in(unresolved: Mapping[str, Any]) -> References:
    return {key: value for key, value in _leaves(unresolved) if isinstance(value, str) and "${" in value}


def escaped(value: Any) -> Any:
    """A copy in which OmegaConf finds nothing to resolve."""
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    return literal(value) if isinstance(value, str) else value


def still_in_force(references: References, stored: Mapping[str, Any], overridden: Collection[str]) -> References:
    """The record may come from anyone, so a plain reference counts only if it gives the value that is stored."""

    def is_in_force(key: str, expression: str) -> bool:
        chooses_code_or_place = key.endswith("_target_") or key.startswith("run.") or Role.OUTSIDE in role_of(key)
        if chooses_code_or_place or any(overlap(key, other) for other in overridden):
            return False
        value = _select(stored, key)
        if value is _ABSENT:
            return False
        return not is_plain(expression) or _resolves_to(value, key, expression, stored)

    return {key: expression for key, expression in references.items() if is_in_force(key, expression)}


def put_back(references: References, config: dict[str, Any]) -> None:
    """Only the plain ones: a resolver could read the environment or run code."""
    for key, expression in references.items():
        section, _, name = key.rpartition(".")
        holder: Any = _select(config, section) if section else config
        if is_plain(expression) and (place := _place_in(holder, name)) is not None:
            holder[place] = expression


def refuse_stale(references: References, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    for key, expression in references.items():
        for source in sources_of(key, expression):
            value = _select(after, source)
            if value == _select(before, source):
                continue
            if value is None:
                raise UsageError(f"{key} was {expression}, and {source} is now unset. Add {key}=… to the command.")
            if not is_plain(expression):
                raise stale_resolver(key, expression, source)


def stale_resolver(key: str, expression: str, source: str) -> UsageError:
    return UsageError(
        f"{key} was {expression}, and {source} changes. A stored resolver is never run, so add {key}=… to the command."
    )


def check_expansion(unresolved: Mapping[str, Any]) -> None:
    """References multiply as aliases do, so count what they stand for before OmegaConf writes it out."""

    @functools.cache
    def values_in(key: str) -> int:
        count = 0
        for leaf, value in _leaves(_select(unresolved, key), key):
            sources = sources_of(leaf, value) if isinstance(value, str) else []
            count += 1 + sum(map(values_in, sources))
        return count

    try:
        count = sum(map(values_in, found_in(unresolved)))
    except RecursionError:
        return  # a cycle, which OmegaConf names
    if count > config_limits.MOST_VALUES:
        raise UsageError(f"The config's ${{…}} stand for more than {config_limits.MOST_VALUES:,} values. Use fewer.")


def is_plain(expression: str) -> bool:
    return "${" not in PLAIN.sub("_", expression) and "\\" not in expression


def _resolves_to(value: Any, key: str, expression: str, config: Mapping[str, Any]) -> bool:
    """For a plain expression."""
    sources = [_select(config, source) for source in sources_of(key, expression)]
    if PLAIN.fullmatch(expression):  # a reference alone keeps its source's type
        return bool(sources[0] == value)
    if not all(isinstance(source, str | int | float) and source != "" for source in sources):
        return False
    # Measured before it is joined, as a record from elsewhere could repeat a long text many times.
    if sum(len(str(source)) for source in sources) > len(str(value)):
        return False
    texts = map(str, sources)
    return bool(PLAIN.sub(lambda _: next(texts), expression) == value)


def overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _select(value: Any, key: str) -> Any:
    for name in key.split("."):
        place = _place_in(value, name)
        if place is None:
            return _ABSENT
        value = value[place]
    return value


def _place_in(holder: Any, name: str) -> str | int | None:
    if isinstance(holder, Mapping) and name in holder:
        return name
    positions = range(len(holder)) if isinstance(holder, list) else holder if isinstance(holder, Mapping) else ()
    return int(name) if name.isdecimal() and int(name) in positions else None


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(item, f"{key}.{name}" if key else str(name))
