"""The columns of data for embeddings: a query with its document and any hard negatives, or a text with a label."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, Names, as_list, as_text, has_name, is_empty
from trainkit.data.columns.class_label import LABEL_NAMES, ClassLabel
from trainkit.data.columns.text import TEXT_NAMES, Text
from trainkit.data.readers.rows import BadRow, Rows
from trainkit.data.spelling import simplified
from trainkit.foundations.errors import UsageError

QUERY_NAMES = (("query", "anchor", "question"), ("sentence1", "text1"))
DOCUMENT_NAMES = (("document", "positive", "pos", "passage", "doc"), ("answer", "context", "sentence2", "text2"))
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?\d*")
_JUDGEMENTS = ("score", "similarity", "relevance", "relevant", "isduplicate", *LABEL_NAMES[0])


def are_pairs(header: list[str], query: Names = None, document: Names = None) -> bool:
    return has_name(header, query, *QUERY_NAMES) and has_name(header, document, *DOCUMENT_NAMES)


@dataclass(frozen=True)
class Pair(Column):
    """A value has the query, its documents and its negatives. A labelled text has only the first."""

    query: Names = None
    document: Names = None
    negatives: Names = None
    label_column: Names = None

    arrow_type = pa.list_(pa.list_(pa.large_string()))

    @property
    def label(self) -> "LabelUnlessPairs":
        return LabelUnlessPairs(self.label_column, multi_label=False, query=self.query, document=self.document)

    def is_in(self, header: list[str]) -> bool:
        is_labelled = self.label.applies_to(header) and has_name(header, self.query, *TEXT_NAMES)
        return is_labelled or are_pairs(header, self.query, self.document)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        if self.label.applies_to(rows.columns):
            text = Text(self.query, key="data.query_column").bind(rows, taken)
            return Binding(text.sources, lambda cells: [text.parse(cells), [], []])
        query = Text(self.query, usual=QUERY_NAMES, key="data.query_column").bind(rows, taken)
        document = rows.require("data.document_column", next(iter(as_list(self.document)), None), *DOCUMENT_NAMES)
        negatives = [rows.require("data.negative_column", name) for name in as_list(self.negatives)]
        negatives = negatives or [name for name in rows.columns if _NEGATIVE.fullmatch(simplified(name))]
        sources = [*query.sources, document, *negatives]
        judged = [name for name in rows.columns if simplified(name) in _JUDGEMENTS and name not in sources]
        if judged and self.document is None:
            raise UsageError(
                f"{rows.name} has the column {judged[0]}, so some of its pairs may not belong together. Keep only "
                f"those that do, and then confirm that with data.document_column={document}."
            )

        def parse(cells: Cells) -> list[list[str]]:
            if not (documents := _texts_in(cells, [document])):
                raise BadRow(f"the {document} is empty. Give one, or remove the row.")
            return [query.parse(cells), documents, _texts_in(cells, negatives)]

        return Binding(sources, parse)


@dataclass(frozen=True)
class LabelUnlessPairs(ClassLabel):
    query: Names = None
    document: Names = None

    def applies_to(self, header: list[str]) -> bool:
        return self.document is None and not are_pairs(header, self.query) and super().is_in(header)

    def is_in(self, header: list[str]) -> bool:
        return True

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        return super().bind(rows, taken) if self.applies_to(rows.columns) else None


def _texts_in(cells: Cells, columns: list[str]) -> list[str]:
    """A cell may hold a list of them."""
    found = (as_text(one, name) for name in columns for one in as_list(cells.get(name)) if not is_empty(one))
    return [text for text in found if text.strip()]
