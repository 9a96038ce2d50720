"""The labels in a table's cell, as people and programs write them."""

import ast
import json
import re
from contextlib import suppress

_SPREADSHEET_ERROR = re.compile(
    r"#(N/A|NV|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)|Err:\d+|\[object Object\]"
)
_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)", re.DOTALL)
_QUOTED = r"""[bu]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NUMBER = r"-?\d+(?:\.\d*)?"


def is_spreadsheet_error(cell: str) -> bool:
    return bool(_SPREADSHEET_ERROR.fullmatch(cell))


def listed_labels(cell: str, multi_label: bool) -> list[str] | None:
    """The items of a list from Python, NumPy, JSON, R or PostgreSQL. None if the cell is plain text."""
    if re.fullmatch(_QUOTED, cell) and cell[0] in "bu":
        return [_unquoted(cell)]
    brackets = _LIST.fullmatch(cell)
    if not brackets:
        return None
    inside = next(group for group in brackets.groups() if group is not None).strip()
    if choices := re.fullmatch(r'"choices":\s*(\[.*\])', inside):  # Label Studio's
        return listed_labels(choices[1], multi_label)
    item = f"{_QUOTED}|{_NUMBER}"
    # Without quotes, `[0, 10]` may be an age group and `(other)` a name.
    has_quotes = bool(re.match(_QUOTED, inside))
    if not (has_quotes or multi_label or cell == "[]"):
        return None
    if not re.sub(item, "", inside).strip(", \n"):
        return [_unquoted(found) for found in re.findall(item, inside)]
    if cell.startswith("(") or re.search(r"[\[\](){}]", inside):
        return None
    return [_unquoted(found.strip()) for found in re.findall(rf"\s*{_QUOTED}|[^,;]+", inside)]


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item
    with suppress(ValueError):
        return json.loads(item)
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(item)
        return value.decode() if isinstance(value, bytes) else value
    return item
