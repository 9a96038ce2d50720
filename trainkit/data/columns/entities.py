"""Texts with named entities. Tags for each token and spans of characters both become spans in one string."""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, as_name, as_text, has_name, is_empty
from trainkit.data.columns.text import TEXT_NAMES
from trainkit.data.readers.conll import TAG
from trainkit.data.readers.json_rows import parse_literal
from trainkit.data.readers.rows import BadRow, Rows

_TOKEN_NAMES = ("tokens", "words")
_TEXT_NAMES = (*TEXT_NAMES, ("data",), _TOKEN_NAMES)
_LABEL_NAMES = (("nertags", "ner"), ("tags",), ("entities", "spans"), ("label", "labels"), ("annotations",))


class Span(NamedTuple):
    start: int
    end: int
    label: str


@dataclass(frozen=True)
class WholeText(Column):
    """A value is a list of one string, as `Text` gives it. Tokens are joined by spaces."""

    given: str | None = None

    arrow_type = pa.list_(pa.large_string())

    def is_in(self, header: list[str]) -> bool:
        return has_name(header, self.given, *_TEXT_NAMES)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        column = rows.require("data.text_column", self.given, *_TEXT_NAMES)
        return Binding([column], lambda cells: [_text_in(cells.get(column), column)])


@dataclass(frozen=True)
class AnnotatedText(Column):
    """A value is the JSON of a text and its spans."""

    text_column: str | None = None
    label_column: str | None = None
    tag_names: Sequence[str] = ()

    arrow_type = pa.large_string()

    def is_in(self, header: list[str]) -> bool:
        return has_name(header, self.label_column, *_LABEL_NAMES)

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        (text, _), parse, _ = self.reading(rows)
        return Binding([text], lambda cells: json.dumps(parse(cells)))

    def reading(self, rows: Rows) -> Binding:
        """From the columns of the text and of its labels, to a text and its spans."""
        labels = rows.require("data.label_column", self.label_column, *_LABEL_NAMES)
        has_tags = _holds_tags(rows, labels)
        text = rows.require("data.text_column", self.text_column, *[_TOKEN_NAMES] * has_tags, *_TEXT_NAMES)
        names = self.tag_names or rows.class_names.get(labels, ())

        def parse(cells: Cells) -> tuple[str, list[Span]]:
            # Label Studio's JSON-MIN leaves the key out where an annotator found nothing.
            items = [] if labels not in cells and "annotation_id" in cells else _list_in(cells.get(labels), labels)
            if has_tags:
                return _from_tags(_list_in(cells.get(text), text), [_tag(item, names) for item in items])
            whole = _text_in(cells.get(text), text)
            return whole, _from_annotations(items, whole) if labels == "annotations" else _from_spans(items, whole)

        return Binding([text, labels], parse)


@dataclass(frozen=True)
class EntityLabels(Column):
    """A value is the labels of a text's entities, each once and sorted."""

    of: AnnotatedText

    arrow_type = pa.list_(pa.string())

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding:
        (_, labels), parse, _ = self.of.reading(rows)
        return Binding([labels], lambda cells: sorted({span.label for span in parse(cells)[1]}))


def _holds_tags(rows: Rows, column: str) -> bool:
    for row in rows:
        try:
            if items := _list_in(row.cells.get(column), column):
                return not isinstance(items[0], Mapping | list | tuple)
        except BadRow:  # it is named when the rows are read
            continue
    return False


def _list_in(cell: Any, column: str) -> Sequence[Any]:
    if is_empty(cell):
        raise BadRow(f"it has no {column}. Give a list, which may be empty, or remove the row.")
    try:
        items = parse_literal(cell) if isinstance(cell, str) else cell
    except ValueError:
        items = None
    if not isinstance(items, list | tuple):
        raise BadRow(
            f"{cell!r:.60} is not a list. For one label of a whole text, use experiment=text_classify.", column
        )
    return items


def _text_in(cell: Any, column: str) -> str:
    cell = cell.get("text", cell) if isinstance(cell, Mapping) else cell  # Label Studio's `data`
    text = " ".join(as_text(one, column) for one in (cell if isinstance(cell, list) else [cell]))
    if not text.strip():
        raise BadRow(f"the {column} is empty. Give one, or remove the row.")
    return text


def _tag(item: Any, names: Sequence[str]) -> tuple[str, str]:
    """Its prefix and its label."""
    tag = as_name(item, "tag")
    if tag.lstrip("-").isdecimal() and len(tag) < 10:
        if not 0 <= int(tag) < len(names):
            raise BadRow(f"the tag {tag} has no name. List the names in order, as data.tag_names=[O,B-PER,I-PER].")
        tag = names[int(tag)]
    if not (match := TAG.fullmatch(tag)):
        raise BadRow(f"{tag!r:.40} is not a tag such as O, B-PER or I-PER. Correct it, or set data.label_column.")
    return match["prefix"] or "O", match["label"] or ""


def _from_tags(tokens: Sequence[Any], tags: Sequence[tuple[str, str]]) -> tuple[str, list[Span]]:
    """One rule reads IOB1, IOB2, BIOES and BILOU, as it does in conlleval and seqeval."""
    words = [as_text(token, "token") for token in tokens]
    if len(words) != len(tags):
        raise BadRow(f"it has {len(words)} tokens and {len(tags)} tags. Give one tag for each token.")
    if len(words) > 3 and all(word == str(number) for number, word in enumerate(words, start=1)):
        raise BadRow("its tokens are only line numbers. Name their column, as data.text_column=column_2.")
    spans: list[Span] = []
    start = 0
    for word, ((before, its_label), (prefix, label)) in zip(words, itertools.pairwise([("O", ""), *tags]), strict=True):
        if prefix in "IEL" and before in "BI" and label == its_label:
            spans[-1] = spans[-1]._replace(end=start + len(word))
        elif prefix != "O":
            spans.append(Span(start, start + len(word), label))
        start += len(word) + 1
    return _text_in(words, "text"), spans


def _from_annotations(items: Sequence[Any], text: str) -> list[Span]:
    """Label Studio's, with a `result` from each annotator."""
    if not all(isinstance(item, Mapping) and isinstance(item.get("result"), list) for item in items):
        return _from_spans(items, text)
    versions = {
        tuple(_from_spans([_value_of(one) for one in item["result"]], text))
        for item in items
        if not item.get("was_cancelled")
    }
    if len(versions) != 1:
        raise BadRow(
            "its annotations differ. Keep one." if versions else "it is not annotated. Annotate it, or remove it."
        )
    return list(versions.pop())


def _value_of(result: Any) -> Any:
    if not isinstance(result, Mapping) or result.get("type", "labels") != "labels":
        raise BadRow(f"{result!r:.80} is not a labelled span. Export only those.")
    return result.get("value")


def _from_spans(items: Sequence[Any], text: str) -> list[Span]:
    return sorted({span for item in items for span in _spans_in(item, text)})


def _spans_in(item: Any, text: str) -> list[Span]:
    given = dict(zip(Span._fields, item, strict=True)) if isinstance(item, list | tuple) and len(item) == 3 else item
    given = given if isinstance(given, Mapping) else {}
    start, end = (given.get(name, given.get(f"{name}_offset")) for name in ("start", "end"))
    labels = given.get("labels") or given.get("label")
    names = [as_name(one, "label") for one in (labels if isinstance(labels, list) else [labels])]
    if not (type(start) is type(end) is int and names and all(names)):
        raise BadRow(f"{item!r:.80} is not a span. Write it as [start, end, label].")
    if not 0 <= start < end <= len(text):
        raise BadRow(f"the span {start} to {end} does not lie in the text's {len(text)} characters. Correct it.")
    # Label Studio writes a line break in the quoted text as \n.
    if (
        str(given.get("text") or text[start:end]).replace("\\n", " ").split()
        != text[start:end].replace("\\n", " ").split()
    ):
        raise BadRow(f"the span {start} to {end} is {text[start:end]!r:.40}, not {given['text']!r:.40}. Correct it.")
    return [Span(start, end, name) for name in names]
