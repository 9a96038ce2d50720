"""From what the shell passes to what Hydra's override grammar accepts."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from trainkit.foundations.errors import UsageError
from trainkit.foundations.keys import Role, keys_with

_TEXT_KEYS = (*keys_with(Role.PATH), "run.name", "data.images", "data.masks")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{}]*\})")
_SHARD_OR_SPLIT = re.compile(r"data\.root=.*(\.(tar(\.\w+)?|tgz|parquet)|/(train|val\w*|test)/?)'?", re.IGNORECASE)


def normalise(typed: Iterable[str], multirun: bool) -> list[str]:
    overrides, hooks = [], []
    for override in typed:
        key, has_value, value = override.partition("=")
        if not has_value and not key.startswith("~"):
            raise UsageError(f"{override!r} is not an override. Write key=value, and quote a value with spaces.")
        if key == "+hooks" and not value.startswith("{") and (value.startswith("[") or not multirun):
            hooks += value.strip("[]").split(",")  # Hydra allows only one `+hooks`
        else:
            overrides.append(f"{key}={_value(key.lstrip('+'), value, multirun)}" if has_value else key)
    _refuse_expanded_pattern(overrides)
    # First, so that `~hooks.x` and `hooks.x.y=` find them.
    return [f"+hooks=[{','.join(dict.fromkeys(name.strip() for name in hooks))}]"] * bool(hooks) + overrides


def parse(overrides: Iterable[str]) -> list[Override]:
    parsed = []
    for override in overrides:
        try:
            parsed.append(OverridesParser.create().parse_overrides([override])[0])
        except HydraException as error:
            raise UsageError(f"Cannot read the override {override}: {str(error).splitlines()[0]}") from None
    return parsed


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def literal(text: str) -> str:
    """Escape what OmegaConf would take for an interpolation."""
    *pieces, last = text.split("${")
    return "".join(piece + "\\" * (len(piece) - len(piece.rstrip("\\"))) + "\\${" for piece in pieces) + last


def _refuse_expanded_pattern(overrides: list[str]) -> None:
    """The last value of a key wins, so the run would train on one shard."""
    for first, second in pairwise(overrides if any(re.fullmatch(r"data=\w*shards", one) for one in overrides) else ()):
        if first != second and _SHARD_OR_SPLIT.fullmatch(first) and _SHARD_OR_SPLIT.fullmatch(second):
            raise UsageError(
                f"{first} is followed by {second}, as when the shell expands braces. "
                "Put the pattern in quotes: 'data.root=train-{000..127}.tar'."
            )


def _value(key: str, value: str, multirun: bool) -> str:
    if value in ("null", "") or (value[0] in "'\"" and _parses(value)):
        return value
    if value.isspace() or (key == "data.label_separator" and len(value) == 1):
        return quoted(value)  # Hydra would strip a space, and sweep over a comma
    if key in _TEXT_KEYS and not (key in keys_with(Role.STRUCTURE) and value.startswith(("[", "{"))):
        may_sweep = multirun and not key.startswith("run.") and not _exists(value)
        if may_sweep and value.startswith(("choice(", "glob(")):
            return value
        return ",".join(map(_as_text, _COMMA_OUTSIDE_BRACES.split(value) if may_sweep else [value]))
    is_path = "/" in value and not value.startswith(("[", "{")) and (_exists(value) or not multirun)
    if is_path or not (_parses(value) or value.startswith(("[", "{")) or (multirun and value.endswith(")"))):
        return ",".join(map(_as_text, value.split(",") if multirun and not is_path else [value]))
    return value


def _as_text(value: str) -> str:
    if value == "null":
        return value
    value = os.path.expanduser(value)  # noqa: PTH111 (Path would also rewrite the slashes)
    if re.fullmatch(r"[\w.-]*/[\w./-]*", value, re.ASCII):  # needs no quotes, and reads better without
        return value
    names_real_folder = any("${" in path.name and _exists(str(path)) for path in (Path(value), *Path(value).parents))
    return quoted(literal(value) if names_real_folder else value)


def _parses(value: str) -> bool:
    try:
        parse([f"key={value}"])
    except UsageError:
        return False
    return True


def _exists(value: str) -> bool:
    return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (these never raise)
