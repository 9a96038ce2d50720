"""Which keys a `${…}` expression names."""

import re

PLAIN = re.compile(r"\$\{\s*([\w.\[\]-]+)\s*\}")
_SELECTED = re.compile(r"\$\{\s*oc\.select:\s*([\w.\[\]-]+)")


def sources_of(key: str, expression: str) -> list[str]:
    return [absolute(key, written) for written in PLAIN.findall(expression) + _SELECTED.findall(expression)]


def absolute(key: str, written: str) -> str:
    """`.lr` is beside `key`, and each further dot is a level up."""
    name = written.lstrip(".")
    levels_up = len(written) - len(name)
    section = key.split(".")[:-levels_up] if levels_up else []
    return ".".join([*section, *re.findall(r"[\w-]+", name)])
