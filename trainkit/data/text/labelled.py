"""`data=labelled_text`: texts with one label each, or several."""

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.bundle import Data
from trainkit.data.files import label_cells, label_checks
from trainkit.data.files.scanning import composed
from trainkit.data.files.table import clean_cell
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import Texts
from trainkit.data.split import Indices
from trainkit.data.text.columns import SPARE_TEXT_TITLES, TEXT_TITLES, Columns, Titles, has_title, is_empty, text_in
from trainkit.data.text.encoder import Encoder, Parsed, Parser
from trainkit.data.text.reading import Reader
from trainkit.data.text.row_source import RowSource, fingerprint_of
from trainkit.data.text.rows import BadRow
from trainkit.data.text.samples import Sample
from trainkit.data.text.splits import Cached, LabelledRows, TextRows, shortened
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError, listing, nearest

_SPARE_LABEL_TITLES = ("intent", "sentiment", "topic", "categories")
_TWO_FLAGS = "Two flags cannot be told from class numbers. Give the labels' names, or a column for each."


@dataclass(frozen=True)
class LabelledEncoder(Encoder):
    text_column: Titles = None
    label_column: Titles = None
    multi_label: bool | None = None
    label_separator: str | None = None
    verbatim_labels: bool = False

    def is_header(self, cells: list[str]) -> bool:
        has_text = has_title(cells, self.text_column, TEXT_TITLES, SPARE_TEXT_TITLES)
        return has_text and has_title(cells, self.label_column, label_cells.TITLES, _SPARE_LABEL_TITLES)

    def parser(self, columns: Columns) -> Parser:
        texts = columns.require("data.text_column", self.text_column, TEXT_TITLES, SPARE_TEXT_TITLES)
        titles = columns.require("data.label_column", self.label_column, label_cells.TITLES, _SPARE_LABEL_TITLES)
        names = columns.rows.class_names.get(titles[0], ())
        has_flag_columns = isinstance(self.label_column, list | tuple)

        def parse(values: Mapping[str, Any]) -> Parsed:
            text = text_in(values, texts)
            if has_flag_columns:
                labels = [title for title in titles if _is_set(values.get(title), title)]
            else:
                labels = [_named(label, names) for label in self._labels_in(values.get(titles[0]))]
            return Parsed(text, " ".join(text.casefold().split()), tuple(sorted(set(labels))))

        return parse

    def tokenise(self, contents: Sequence[str], tokenization: Tokenization) -> list[Sample]:
        encoded = tokenization.tokenizer.encode_whole(contents, tokenization.max_length)
        return [
            Sample(ids, length, text=shortened(text)) for (ids, length), text in zip(encoded, contents, strict=True)
        ]

    def _labels_in(self, value: Any) -> list[str]:
        is_list = isinstance(value, list)
        cell = json.dumps(value, ensure_ascii=False) if is_list else _as_cell(value)
        # A real list leaves no doubt, unlike a cell of text.
        multi_label = True if is_list and self.multi_label is None else self.multi_label
        flags = (label_cells.flags_in(cell) or []) if multi_label else []
        if len(flags) > 2:
            return [str(place) for place, is_set in enumerate(flags) if is_set]
        if len(flags) == 2 and flags[0] == flags[1]:
            raise BadRow(f"the label is {cell}. {_TWO_FLAGS}")
        try:
            found, _ = label_cells.labels_in(
                cell, multi_label, self.label_separator, self.verbatim_labels and not is_list
            )
        except label_cells.BadCell as problem:
            raise BadRow(str(problem)) from None
        labels = [" ".join(label.split()) for label in found if label.strip()]
        if not labels and not multi_label:
            raise BadRow("the label is empty. Give one, or remove the row.")
        return labels


@dataclass(kw_only=True)
class LabelledText(RowSource):
    """Texts with their labels, in CSV, TSV, JSON Lines or Parquet.

    Args:
        max_length: Texts are cut off after this many tokens. By default 512, or fewer if the model takes no more.
        text_column: By default, the one with a title such as text or sentence. Those in a list are joined.
        label_column: By default, label, category or the like. A list names one 0/1 column for each label.
        classes: The class names, in order. By default, those of the training rows, sorted.
        multi_label: Whether a text may have several labels.
        label_separator: Between the labels in a cell. By default, any of `;`, `|` and `,`.
        verbatim_labels: Take labels as they are written, even where they do not look like classes.
    """

    max_length: PositiveInt | None = None
    text_column: Titles = None
    label_column: Titles = None
    classes: Sequence[str | float] | None = None
    multi_label: bool | None = None
    label_separator: str | None = None
    verbatim_labels: bool = False

    def reader(self) -> Reader:
        encoder = LabelledEncoder(
            self.text_column, self.label_column, self._says_multi_label(), self.label_separator, self.verbatim_labels
        )
        return Reader(encoder, self.encoding, self.split_column, self.group_column)

    def assemble(self, caches: Mapping[str | None, Cached], tokenization: Tokenization) -> Data:
        splits = self.divide(caches, tokenization)
        has_several = any(len(labels) != 1 for one in caches.values() for labels in one.cache.label_sets)
        multi_label = self.known.multi_label if self.known else bool(self._says_multi_label() or has_several)
        if has_several and not multi_label:
            raise UsageError("Some of these rows have several labels or none, but the model gives exactly one.")
        if all(labels == ("0", "1") for one in caches.values() for labels in one.cache.label_sets):
            raise UsageError(f"Every row has the labels 0 and 1. {_TWO_FLAGS}")
        examples = {name: _examples(split) for name, split in splits.items()}
        classes = self._class_names(examples, sum(map(len, splits.values())), multi_label)
        labelled = {
            name: LabelledRows(split, _targets(split, examples[name], classes, multi_label))
            for name, split in splits.items()
        }
        if "train" in labelled and not self.known:
            counts = labelled["train"].class_counts(len(classes)) or []
            if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
                terminal.warn(f"No training text is of the class {listing(absent)}.")
        return Data(
            labelled.get("train"),
            labelled.get("val"),
            labelled.get("test"),
            info=DataInfo(classes, multi_label=multi_label, fingerprint=fingerprint_of(caches)),
            input=Texts(tokenization, self.text_column, self.encoding),
        )

    def memberships(self, cached: Cached, rows: Indices) -> Indices:
        numbers: dict[str, int] = {}
        of_sets = [[numbers.setdefault(name, len(numbers)) for name in labels] for labels in cached.cache.label_sets]
        table = np.full((len(of_sets), max(map(len, of_sets))), -1)
        for row, classes in zip(table, of_sets, strict=True):
            row[: len(classes)] = classes
        of_rows = table[cached.cache.records["labels"][rows]]
        return np.stack([np.nonzero(of_rows >= 0)[0], of_rows[of_rows >= 0]], 1)

    def _says_multi_label(self) -> bool | None:
        is_implied = bool(self.label_separator) or isinstance(self.label_column, list | tuple)
        if is_implied and self.multi_label is False:
            raise UsageError("data.label_separator and a list in data.label_column need data.multi_label=true.")
        return True if is_implied else self.multi_label

    def _class_names(self, examples: Mapping[str, dict[str, str]], count: int, multi_label: bool) -> list[str]:
        if self.known and self.known.classes:
            return self.known.classes
        if "train" not in examples:
            raise UsageError(f"There are no training rows in {self.root}. Put `train` in the name of their file.")
        if not (self.classes or self.verbatim_labels):
            label_checks.check_examples(dict(ChainMap(*examples.values())), count, multi_label, "texts")
        classes = [composed(str(name)) for name in self.classes or sorted(examples["train"])]
        if len(set(classes)) < len(classes):
            raise UsageError("data.classes names a class twice.")
        if len(classes) < (1 if multi_label else 2):
            raise UsageError(
                f"The training rows have {len(classes)} class(es): {listing(classes) or 'none'}. "
                "Training needs at least two. Is data.label_column right?"
            )
        return classes


def _examples(split: TextRows) -> dict[str, str]:
    """For each label, the place of a row that has it."""
    sets, firsts = np.unique(split.column("labels"), return_index=True)
    label_sets = split.cached.cache.label_sets
    return {name: split.name(first) for one, first in zip(sets, firsts, strict=True) for name in label_sets[one]}


def _targets(split: TextRows, examples: Mapping[str, str], classes: list[str], multi_label: bool) -> NDArray[Any]:
    """For each of the cache's sets of labels."""
    numbers = {name: number for number, name in enumerate(classes)}
    for name, place in examples.items():
        if name not in numbers:
            guess = f" Did you mean {match!r}?" if (match := nearest(name, classes)) else ""
            raise UsageError(
                f"{place} is of the class {name!r}, which is not among the training classes "
                f"({listing(classes)}).{guess} Correct or remove it."
            )
    label_sets = split.cached.cache.label_sets
    if not multi_label:  # a set that only another split has may be unknown
        return np.array([numbers.get(labels[0], -1) for labels in label_sets], np.int64)
    targets = np.zeros((len(label_sets), len(classes)), np.float32)
    for row, labels in zip(targets, label_sets, strict=True):
        row[[numbers[name] for name in labels if name in numbers]] = 1
    return targets


def _as_cell(value: Any) -> str:
    if isinstance(value, Mapping | bytes):
        raise BadRow(f"the label is a {type(value).__name__}. Give a name, a number or a list of them.")
    if isinstance(value, float) and value.is_integer():  # pandas turns a column with a gap into floats
        value = int(value)
    return "" if is_empty(value) else clean_cell(str(value))


def _is_set(value: Any, title: str) -> bool:
    cell = _as_cell(value).lower()
    if cell not in label_cells.TRUTH:
        raise BadRow(f"the {title} is {cell!r}, which is neither 0 nor 1.")
    return label_cells.TRUTH[cell]


def _named(label: str, names: Sequence[str]) -> str:
    if not names:
        return label
    if not (label.isdecimal() and int(label) < len(names)):
        raise BadRow(f"the label {label} is none of the file's {len(names)} classes. Is this split unlabelled?")
    return names[int(label)]
