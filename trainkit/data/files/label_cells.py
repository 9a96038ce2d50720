"""The labels in a table's cell, as people and programs write them."""

import ast
import json
import re
from contextlib import suppress

from trainkit.data.files.scanning import composed

TITLES = ("label", "labels", "class", "classes", "classname", "category", "target", "tags")
"""The usual ones of a column of labels."""
TRUTH = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "x"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", ""), False),
}
"""What a cell may hold in a column that stands for one label."""

_SPREADSHEET_ERROR = re.compile(
    r"#(N/A|NV|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)|Err:\d+|\[object Object\]"
)
_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)", re.DOTALL)
_QUOTED = r"""[bu]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NUMBER = r"-?\d+(?:\.\d*)?"
_NUMPY_SCALAR = re.compile(rf"\b(?:np|numpy)\.(?:str_|bytes_|u?int\d+|float\d+)\(({_QUOTED}|{_NUMBER})\)")
_TENSOR_SCALAR = re.compile(rf"\btensor\(({_NUMBER})\)")
_CONTAINER = re.compile(r"(?:array|tensor|frozenset|dict_keys)\((\[.*\]|\{.*\})(?:,\s*\w+=.*)?\)", re.DOTALL)
_EMPTY = re.compile(r"(?:set|frozenset|list|tuple)\(\)|(?:character|integer|numeric)\(0\)")
_FLAG = re.compile(r"(?P<set>1(?:\.0*)?|true)|0(?:\.0*)?|false", re.IGNORECASE)


class BadCell(Exception):
    """What is wrong with a cell, and the fix."""


def labels_in(cell: str, multi_label: bool | None, separator: str | None, verbatim: bool) -> tuple[list[str], bool]:
    """The labels, and whether the cell was written as a list. Refuses a cell that could mean two things."""
    if not verbatim:
        if is_abridged(cell):
            raise BadCell("the list is abridged with `...`. Write all of it.")
        if is_spreadsheet_error(cell):
            raise BadCell(f"{cell} is an error, not a label. Correct the cell.")
        if (items := listed_labels(cell, bool(multi_label))) is not None:
            if len(items) > 1 and not multi_label:
                raise BadCell(f"{cell} is several labels. Set data.multi_label=true.")
            return [composed(item) for item in items], True
    if multi_label:
        labels = re.split(re.escape(separator) if separator else "[;|,\n]", cell)
        if is_torn(cell, labels) and not verbatim:
            raise BadCell(f"{cell} is not a plain list. Write it as a;b or ['a', 'b'].")
        return labels, False
    if "\n" in cell:
        raise BadCell("the label spans several lines. Is a quote missing?")
    if multi_label is None and re.search("[;|]", cell):
        raise BadCell(f"is {cell!r} one label or several? Set data.multi_label to false or true.")
    return [cell], False


def is_spreadsheet_error(cell: str) -> bool:
    return bool(_SPREADSHEET_ERROR.fullmatch(cell))


def listed_labels(cell: str, multi_label: bool) -> list[str] | None:
    """The items of a list from Python, NumPy, JSON, R or PostgreSQL. None if the cell is plain text."""
    if _EMPTY.fullmatch(cell):
        return []
    if scalar := _NUMPY_SCALAR.fullmatch(cell):
        return [_unquoted(scalar[1])]
    cell = _without_types(cell)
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


def flags_in(cell: str) -> list[bool] | None:
    """Of a row of two or more zeros and ones, such as `[1 0 0]`. None for any other cell."""
    items = re.findall(r"[^\s,;|\[\](){}]+", _without_types(cell).removeprefix("c("))
    matches = [match for match in map(_FLAG.fullmatch, items) if match]
    return [bool(match["set"]) for match in matches] if len(matches) == len(items) > 1 else None


def is_abridged(cell: str) -> bool:
    """NumPy and torch print only the ends of a long array."""
    return bool(re.search(r"\[.+\s\.\.\.[\s,].+\]", cell, re.DOTALL))


def is_torn(cell: str, labels: list[str]) -> bool:
    """Whether splitting the cell into these labels has cut through a list's brackets."""

    def is_balanced(label: str) -> bool:
        return sum(map(label.count, "[({")) == sum(map(label.count, "])}"))

    return bool(_LIST.fullmatch(cell)) and not all(map(is_balanced, labels))


def _without_types(cell: str) -> str:
    """`[np.str_('a')]` and `array(['a'], dtype='<U1')` become `['a']`."""
    if container := _CONTAINER.fullmatch(cell):
        cell = container[1]
    if not _LIST.fullmatch(cell):
        return cell
    cell = re.sub(r"\bnp\.(True|False)_", r"\1", cell)
    return _TENSOR_SCALAR.sub(r"\1", _NUMPY_SCALAR.sub(r"\1", cell))


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item
    with suppress(ValueError):
        return json.loads(item)
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(item)
        return value.decode() if isinstance(value, bytes) else value
    return item
