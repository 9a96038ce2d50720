"""Bounds on a config. A few lines of aliases can stand for billions of values, or hold themselves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trainkit.foundations.errors import UsageError

MOST_BYTES = 4_000_000
MOST_VALUES = 100_000
MOST_LEVELS = 32


@dataclass
class _Extent:
    """Of a value, with its aliases written out."""

    values: int = 1
    characters: int = 0
    levels: int = 0

    def include(self, item: "_Extent") -> None:
        self.values += item.values
        self.characters += item.characters
        self.levels = max(self.levels, item.levels + 1)

    def check(self, source: object) -> None:
        if self.levels > MOST_LEVELS:
            raise _past_limit(source, f"is nested more than {MOST_LEVELS} levels deep")
        if self.values > MOST_VALUES:
            raise _past_limit(source, f"has more than {MOST_VALUES:,} keys and values, with its aliases written out")
        if self.characters > MOST_BYTES:
            raise _past_limit(source, f"has more than {MOST_BYTES // 10**6} MB of text, with its aliases written out")


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MOST_BYTES:
        raise _past_limit(path, f"is larger than {MOST_BYTES // 10**6} MB")


def loader_for(text: str) -> Any:
    """libyaml is much faster, but refuses the escapes that stand for the bytes of a name that is not UTF-8."""
    return yaml.SafeLoader if "\\uDC" in text else getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def check_yaml(text: str, source: object) -> None:
    """Measure the text without building it. Bad syntax is left for the loader to explain."""
    anchored: dict[str | None, _Extent] = {}
    unclosed: list[tuple[str | None, _Extent]] = []
    total = _Extent()
    for event in _events(text, source):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, _Extent()))
            total.values += 1
            _Extent(levels=len(unclosed)).check(source)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, extent = unclosed.pop()
            anchored[anchor] = extent
        elif isinstance(event, yaml.ScalarEvent):
            extent = _Extent(characters=len(event.value))
            anchored[event.anchor] = extent
            total.include(extent)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise _past_limit(source, f"has an alias, *{event.anchor}, inside the value that it stands for")
            extent = anchored.get(event.anchor, _Extent())
            total.include(extent)
        else:
            continue
        if unclosed:
            unclosed[-1][1].include(extent)
        total.levels = len(unclosed) + extent.levels
        total.check(source)


def _events(text: str, source: object) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(text, loader_for(text))
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # libyaml reads ahead, and may meet its own limit first
            _Extent(levels=MOST_LEVELS + 1).check(source)


def check_config(config: Any, source: object) -> None:
    """For one that came as JSON or in a weights file, where values can be shared too."""
    total = _Extent()
    waiting = [(config, 0)]
    while waiting:
        value, total.levels = waiting.pop()
        if isinstance(value, Mapping):
            value = [*value, *value.values()]
        if isinstance(value, list | tuple | set):
            total.values += len(value)
            waiting += [(item, total.levels + 1) for item in value]
        elif isinstance(value, str | bytes):
            total.characters += len(value)
        total.check(source)


def _past_limit(source: object, problem: str) -> UsageError:
    return UsageError(f"{source} {problem}, which a config may not. Keep bulky data in a file of its own.")
