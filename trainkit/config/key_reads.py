"""Which of the user's own top-level keys the rest of a config reads."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from trainkit.assembly.plain_keys import TOP_LEVEL
from trainkit.config import references
from trainkit.foundations.interpolations import absolute

Place = tuple[Any, ...]
"""The names that lead to a value."""

_SPY = "trainkit.read"
_WORD = re.compile(r"[\w.\[\]-]+")
_TABLE = re.compile(r"\$\{\s*([\w.\[\]-]+)[.\[]\$\{")
_HYDRAS_SETTINGS = ("sweeper", "launcher", "callbacks")


def own_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key. A list is one value."""
    return {_dotted(place): value for place, value in _own_leaves(config)}


def unread(config: DictConfig, hydra_node: DictConfig) -> tuple[str, ...]:
    """The own keys that have no bearing on any key of trainkit's or Hydra's."""
    unresolved: Any = OmegaConf.to_container(config)
    leaves = dict(_own_leaves(unresolved))
    if not leaves:
        return ()
    hydra: Any = OmegaConf.to_container(hydra_node)
    settings = {name: hydra.get(name) for name in _HYDRAS_SETTINGS} | {"job": hydra["job"]["env_set"]}
    for_hydra = mentioned(references.found_in({"hydra": settings}))
    wanted = [place for place in leaves if is_among(_dotted(place), for_hydra)]
    read = _trace_reads(config, leaves, wanted)
    tables = _tables(references.found_in(unresolved))
    return tuple(_dotted(place) for place in leaves if place not in read and not is_among(_dotted(place), tables))


def mentioned(expressions: references.References) -> set[str]:
    """Every word that may be a key. For expressions that cannot be run."""
    return {
        absolute(key, word)
        for key, expression in expressions.items()
        for word in _WORD.findall(expression[expression.index("${") :])
    }


def is_among(key: str, others: set[str]) -> bool:
    """Whether one of `others` is the key, a section around it, or an item in it."""
    return any(references.overlap(key, other) for other in others)


def _trace_reads(config: DictConfig, leaves: Mapping[Place, Any], wanted: list[Place]) -> set[Place]:
    """Resolve a copy in which each own value reports being read. Its text would not show what a resolver reads."""
    places = list(leaves)
    waiting = list(wanted)
    read: set[Place] = set()

    def report(number: int) -> Any:
        waiting.append(places[number])
        return _value_at(config, places[number])

    probe = copy.deepcopy(config)
    spies = {place: f"${{{_SPY}:{number}}}" for number, place in enumerate(places)}
    for place, spy in spies.items():
        _put(probe, place, spy)
    OmegaConf.register_new_resolver(_SPY, report, replace=True)
    try:
        for name in TOP_LEVEL.intersection(probe):
            _resolve(probe, (name,))
        while waiting:
            place = waiting.pop()
            if place not in read:
                read.add(place)
                _put(probe, place, leaves[place])  # it may read further ones
                _resolve(probe, place)
    finally:
        OmegaConf.clear_resolver(_SPY)
    return read


def _tables(expressions: references.References) -> set[str]:
    """`${widths.${size}}` reads one entry, but the others are no typos."""
    return {absolute(key, table) for key, text in expressions.items() for table in _TABLE.findall(text)}


def _resolve(config: DictConfig, place: Place) -> None:
    value = _value_at(config, place)
    if OmegaConf.is_config(value):
        OmegaConf.to_container(value, resolve=True)


def _value_at(config: Any, place: Place) -> Any:
    for name in place:
        config = config[name]
    return config


def _put(config: DictConfig, place: Place, value: Any) -> None:
    with open_dict(_value_at(config, place[:-1])) as section:
        del section[place[-1]]
        section[place[-1]] = value


def _own_leaves(config: Mapping[str, Any]) -> Iterator[tuple[Place, Any]]:
    for name, value in config.items():
        if name not in TOP_LEVEL:
            yield from _leaves((name,), value)


def _leaves(place: Place, value: Any) -> Iterator[tuple[Place, Any]]:
    if not isinstance(value, Mapping) or not value:
        yield place, value
        return
    for name, item in value.items():
        yield from _leaves((*place, name), item)


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))
