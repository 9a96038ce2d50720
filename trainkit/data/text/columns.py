"""Finds a file's columns by their usual titles, and reads text from their cells."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from trainkit.data.files.table import Table, simplified
from trainkit.data.text.rows import BadRow, Rows
from trainkit.foundations.errors import UsageError, listing

Titles = str | Sequence[str] | None
"""A column, or several whose texts are joined."""

TEXT_TITLES = (
    "text",
    "sentence",
    "content",
    "review",
    "comment",
    "commenttext",
    "message",
    "body",
    "document",
    "tweet",
)
SPARE_TEXT_TITLES = ("utterance", "query", "question", "input", "description", "sms")
"""They count only where there is none of the others."""


class Columns:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._table = Table(rows.path, rows.titles, [])

    def find(self, key: str, given: str | None, *usual: Sequence[str]) -> str | None:
        """The column that the config `key` names, or else the only one in the first set of titles that has any."""
        for titles in usual or [()]:
            if (position := self._table.column(key, given, titles)) is not None:
                return self.rows.titles[position]
        return None

    def require(self, key: str, given: Titles, *usual: Sequence[str]) -> list[str]:
        found = [self.find(key, title, *usual) for title in as_list(given) or [None]]
        if None in found:
            raise self.missing(key)
        return [str(title) for title in found]

    def missing(self, key: str) -> UsageError:
        titles = listing((title[:30] for title in self.rows.titles if title), most=20)
        return MissingColumn(f"{self.rows.path}: set {key} to one of its columns ({titles}), or add a header.")


class MissingColumn(UsageError):
    pass


def as_list(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def has_title(cells: Sequence[str], given: Titles, *usual: Sequence[str]) -> bool:
    wanted = [simplified(str(title)) for title in as_list(given)] or [title for titles in usual for title in titles]
    return any(simplified(cell) in wanted for cell in cells)


def is_empty(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def text_in(values: Mapping[str, Any], titles: Sequence[str], separator: str = "\n\n") -> str:
    """The texts of these columns, joined. They are not all empty."""
    parts = [as_text(values.get(title), title) for title in titles]
    if not any(part.strip() for part in parts):
        raise BadRow(f"the {titles[0]} is empty. Give one, or remove the row.")
    return separator.join(part for part in parts if part.strip())


def as_text(value: Any, title: str) -> str:
    if is_empty(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        hint = ' From pandas, save with orient="records".' * isinstance(value, Mapping)
        raise BadRow(f"the {title} is a {type(value).__name__}, not text.{hint}")
    text = str(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadRow(f"the {title} holds half of a character, as a text that was cut in an emoji does.") from None
    return text
