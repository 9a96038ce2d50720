"""The labels in a row, as people and programs write them."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, Names, as_list, as_name, has_name, is_empty
from trainkit.data.readers.json_rows import parse_literal
from trainkit.data.readers.rows import BadRow, Rows
from trainkit.foundations.errors import UsageError

Label = tuple[str, ...]
"""A sample's class names, sorted; or a row of zeros and ones as it stands, which only the whole column can explain."""

LABEL_NAMES = (
    ("label",),
    ("labels", "class", "classes", "classname", "category", "target", "tags"),
    ("finelabel", "intent", "sentiment", "topic", "categories"),
)

_KEY = "data.label_column"
_TRUTH = {**dict.fromkeys(("1", "true", "yes", "x"), True), **dict.fromkeys(("0", "false", "no", ""), False)}
_FLAG = re.compile(r"(?P<set>1(\.0*)?|true)|0(\.0*)?|false", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(
    r"#(N/A|NV|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)|Err:\d+|\[object Object\]"
)
_QUOTED = r"""[bu]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_TYPE_AROUND = re.compile(
    rf"\b(?:np\.\w+|array|tensor|(?:frozen)?set|character)\(({_QUOTED}|[-\d.]*|[\[{{].*[\]}}])(?:,\s*\w+=.*)?\)",
    re.DOTALL,
)
_BRACKETS = re.compile(r"\[(.*)\]|\{(?:\"choices\":\s*\[(.*)\]|(.*))\}|c?\((.*)\)", re.DOTALL)


@dataclass(frozen=True)
class ClassLabel(Column):
    """A value is a `Label`, or null for a sample whose label is hidden."""

    given: Names = None
    """A list names a column of zeros and ones for each class."""
    multi_label: bool | None = None
    separator: str | None = None
    verbatim: bool = False
    required: bool = True
    takes_the_only_other: bool = False
    """Whether the one column that is left holds the labels, whatever its name."""
    usual: Sequence[Sequence[str]] = LABEL_NAMES

    arrow_type = pa.list_(pa.string())

    def __post_init__(self) -> None:
        if self.separator or isinstance(self.given, list | tuple):
            if self.multi_label is False:
                raise UsageError(f"data.label_separator and a list in {_KEY} need data.multi_label=true.")
            object.__setattr__(self, "multi_label", True)

    def is_in(self, header: list[str]) -> bool:
        return self.takes_the_only_other or has_name(header, self.given, *self.usual)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        if isinstance(self.given, list | tuple):
            columns = [rows.require(_KEY, name) for name in as_list(self.given) or [None]]
            return Binding(columns, lambda cells: sorted(name for name in columns if _is_set(cells.get(name), name)))
        column = self._column(rows, taken)
        if column is None:
            return None
        label_of = functools.partial(self._label, column, rows.class_names.get(column, ()))
        remembered = functools.lru_cache(10_000)(label_of)  # labels are few

        def parse(cells: Cells) -> Label | None:
            try:
                return (remembered if isinstance(cell := cells.get(column), str) else label_of)(cell)
            except BadRow as problem:
                raise BadRow(str(problem), column) from None

        return Binding([column], parse)

    def _column(self, rows: Rows, taken: Collection[str]) -> str | None:
        if self.required or has_name(rows.header, self.given, *self.usual):
            if found := rows.find(_KEY, self.given, *self.usual):
                return found
        elif self.given is not None:
            return None
        others = [name for name in rows.columns if name.strip("_0123456789") or not rows.has_header]
        candidates = (
            list(rows.class_names) or [name for name in others if name not in taken] * self.takes_the_only_other
        )
        if len(candidates) != 1 and self.required:
            raise rows.missing(_KEY)
        return candidates[0] if len(candidates) == 1 else None

    def _label(self, column: str, declared: Sequence[str], cell: Any) -> Label | None:
        if declared and cell == -1:  # as in many published test sets
            return None
        is_list = isinstance(cell, list)
        items = [as_name(one, column) for one in cell] if is_list else self._items(as_name(cell, column))
        items = [" ".join(item.split()) for item in items if item.strip()]
        if len(items) > 1 and (self.multi_label is False or not (is_list or self.multi_label)):
            raise BadRow(f"{cell!s:.80} is several labels. Set data.multi_label=true.")
        if not items and not (self.multi_label or (is_list and self.multi_label is None)):
            if self.required:
                raise BadRow("the label is empty. Give one, or remove the row.")
            return None
        if not declared and (flags := _flags_in(items)):
            return flags
        if len(items) > len(set(items)) + 1 and not self.verbatim:
            raise BadRow("the labels repeat, as tags for each word do. For named entities, use experiment=ner.")
        is_numbered = declared and not is_empty(cell) and all(item.lstrip("-").isdecimal() for item in items)
        return tuple(sorted({_named(item, declared) if is_numbered else item for item in items}))

    def _items(self, cell: str) -> list[str]:
        """Refuses a cell that could mean two things."""
        if not self.verbatim:
            if is_spreadsheet_error(cell):
                raise BadRow(f"{cell} is a spreadsheet error, not a label. Correct the cell.")
            if (items := _listed(cell, bool(self.multi_label))) is not None:
                return items
        if self.multi_label:
            if not self.verbatim and _flags_in(cell.split()):
                return cell.split()
            items = re.split(re.escape(self.separator) if self.separator else "[;|,\n]", cell)
            if not self.verbatim and _BRACKETS.fullmatch(cell) and not all(map(_is_balanced, items)):
                raise BadRow(f"{cell} is not a plain list. Write it as a;b or ['a', 'b'].")
            return items
        if "\n" in cell and self.required:
            raise BadRow("the label spans several lines. Is a quote missing?")
        if self.multi_label is None and self.required and re.search("[;|]", cell):
            raise BadRow(f"is {cell!r} one label or several? Set data.multi_label to false or true.")
        return [cell]


def is_spreadsheet_error(cell: str) -> bool:
    return bool(_SPREADSHEET_ERROR.fullmatch(cell))


def is_flags(label: Label) -> bool:
    return len(label) > 1 and set(label) <= {"0", "1"}


def flagged(label: Label) -> Label:
    """The places in a row of zeros and ones that are set."""
    return tuple(sorted(str(place) for place, flag in enumerate(label) if flag == "1"))


def _flags_in(items: list[str]) -> Label | None:
    matches = [match for match in map(_FLAG.fullmatch, items) if match]
    return tuple("1" if match["set"] else "0" for match in matches) if len(matches) == len(items) > 1 else None


def _listed(cell: str, multi_label: bool) -> list[str] | None:
    """The items of a list as JSON, Python, NumPy, R or PostgreSQL writes it. None if the cell is plain text."""
    if re.search(r"\[.+\s\.\.\.[\s,].+\]", cell, re.DOTALL):
        raise BadRow("the list is abridged with `...`. Write all of it.")
    bare = re.sub(r"\bnp\.(True|False)_", r"\1", _TYPE_AROUND.sub(r"\1", _TYPE_AROUND.sub(r"\1", cell)))
    if cell in ("set()", "frozenset()", "character(0)"):
        return []
    if re.fullmatch(_QUOTED, bare) and (bare != cell or cell[0] in "bu"):
        return [_unquoted(bare)]
    if not (brackets := _BRACKETS.fullmatch(bare)):
        return None
    inside = next(group for group in brackets.groups() if group is not None).strip()
    # Without quotes, `[0, 10]` may be an age group and `(other)` a name.
    if not (multi_label or re.match(_QUOTED, inside) or cell == "[]"):
        return None
    literal = rf"{_QUOTED}|-?\d+(?:\.\d*)?|True|False"
    if not re.sub(literal, "", inside).strip(", \n"):
        return [_unquoted(item) for item in re.findall(literal, inside)]
    if cell.startswith("(") or re.search(r"[\[\](){}]", inside):
        return None
    return [_unquoted(item.strip()) for item in re.findall(rf"\s*{_QUOTED}|[^,;]+", inside)]


def _unquoted(item: str) -> str:
    try:
        return as_name(parse_literal(item), "label") if re.fullmatch(_QUOTED, item) else item
    except ValueError:
        return item


def _is_balanced(item: str) -> bool:
    return sum(map(item.count, "[({")) == sum(map(item.count, "])}"))


def _is_set(cell: Any, column: str) -> bool:
    written = as_name(cell, column).lower().removesuffix(".0")
    if written not in _TRUTH:
        raise BadRow(f"{written!r} is neither 0 nor 1.", column)
    return _TRUTH[written]


def _named(number: str, names: Sequence[str]) -> str:
    if not 0 <= int(number) < len(names):
        raise BadRow(f"the label is {number}, but the file names {len(names)} classes.")
    return names[int(number)]
