"""A config holds `${oc.env:KEY}` in the place of the variable's value, which may be a secret.

The value is filled in only for what is being built. Whoever builds from a stored config has checked for trust.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from trainkit.foundations.errors import UsageError

_REFERENCE = re.compile(r"\$\{oc\.env:([^{}]+)\}")
_SHORTEST_MASKED = 6  # a shorter value, such as `1` or `val`, would match all over a log
_names_by_value: dict[str, str] = {}
"""Of the variables that this process has filled in, also as a message would escape them."""
_references_by_text: dict[str, str] = {}


def filled(value: Any, key: str | None = None) -> Any:
    """A copy with the variables' values. One that is unset stays a reference, or is refused if `key` is given."""

    def read(reference: re.Match[str]) -> str:
        name = reference[1]
        if name not in os.environ:
            if key is None:
                return reference[0]
            raise UsageError(f"{key} needs the environment variable {name}, which is not set. Set it.")
        value = os.environ[name]
        if len(value) >= _SHORTEST_MASKED:
            escaped = repr(value), ascii(value), json.dumps(value), json.dumps(value, ensure_ascii=False)
            _names_by_value.update(dict.fromkeys([value, *(form[1:-1] for form in escaped)], name))
        return value

    def fill(written: str) -> str:
        text = _REFERENCE.sub(read, written)
        if text != written:
            _references_by_text[text] = written
        return text

    return _map_texts(value, fill)


def unfilled(value: Any) -> Any:
    """Undoes `filled`, for arguments that a component hands back to be stored."""
    return _map_texts(value, lambda text: _references_by_text.get(text, text))


def with_references(value: Any, names_by_value: Mapping[str, str]) -> Any:
    """A copy in which each of these values has become a reference to its variable."""
    return _map_texts(value, lambda text: _replaced(text, names_by_value, "oc.env:"))


def masked(message: str) -> str:
    """With `${KEY}`, as a shell takes it, for each value that was filled in."""
    return _replaced(message, _names_by_value, "")


def references_in(value: Any) -> list[str]:
    found: list[str] = []
    _map_texts(value, lambda text: found.extend(match[0] for match in _REFERENCE.finditer(text)))
    return found


def _replaced(text: str, names_by_value: Mapping[str, str], resolver: str) -> str:
    values = "|".join(map(re.escape, sorted(filter(None, names_by_value), key=len, reverse=True)))
    return re.sub(values, lambda match: f"${{{resolver}{names_by_value[match[0]]}}}", text) if values else text


def _map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {name: _map_texts(item, change) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_texts(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
