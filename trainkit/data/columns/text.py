from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, Names, as_list, as_text, has_name
from trainkit.data.readers.rows import BadRow, Rows
from trainkit.data.spelling import simplified

TEXT_NAMES = (
    ("text", "sentence", "content", "review", "comment", "commenttext", "message", "body", "document", "tweet"),
    ("utterance", "query", "question", "input", "description", "sms"),
)
"""The second set counts only where there is none of the first."""
HEADING_NAMES = ("subject", "title", "headline")

_PAIRS = (
    ("premise", "hypothesis"),
    ("texta", "textb"),
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
)


@dataclass(frozen=True)
class Text(Column):
    """A value has the text of each of its columns. They are not all empty."""

    given: Names = None
    finds_pairs: bool = False
    """Whether a second column is taken unasked: a subject beside a body, or a premise with its hypothesis."""
    usual: Sequence[Sequence[str]] = TEXT_NAMES
    key: str = "data.text_column"

    arrow_type = pa.list_(pa.large_string())

    def is_in(self, header: list[str]) -> bool:
        return has_name(header, self.given, *self.usual) or bool(self._pair_in(header))

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        sources = self.sources(rows, taken)
        return Binding(sources, lambda cells: texts_in(cells, sources))

    def sources(self, rows: Rows, taken: Collection[str]) -> list[str]:
        if given := as_list(self.given) or self._pair_in(rows.header):
            return [rows.require(self.key, name) for name in given]
        body = rows.require(self.key, None, *self.usual)
        heading = rows.find(self.key, None, *zip(HEADING_NAMES, strict=True)) if self.finds_pairs else None
        return [body] if heading is None or heading in taken else [heading, body]

    def _pair_in(self, header: list[str]) -> Sequence[str]:
        names = set(map(simplified, header)) if self.finds_pairs and self.given is None else set()
        return next((pair for pair in _PAIRS if names.issuperset(pair)), ())


def texts_in(cells: Cells, columns: Sequence[str]) -> list[str]:
    texts = [as_text(cells.get(column), column) for column in columns]
    if not any(text.strip() for text in texts):
        raise BadRow(f"the {columns[-1]} is empty. Give one, or remove the row.")
    return texts


def joined(texts: Sequence[str]) -> str:
    return "\n\n".join(text for text in texts if text.strip())
