"""`data=entities`: texts with their named entities. A sample is a whole row, however long."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.columns.class_label import ClassLabel
from trainkit.data.columns.entities import AnnotatedText, EntityLabels
from trainkit.data.info import IGNORED, DataInfo
from trainkit.data.inputs.whole_texts import WholeTexts
from trainkit.data.label_checks import check_names
from trainkit.data.labels import LabelEncoder
from trainkit.data.readers.conll import CONLL, ConllRows
from trainkit.data.readers.formats import JSON, WORKBOOKS
from trainkit.data.readers.rows import BadRow, ReadOptions, Rows
from trainkit.data.split import Indices, Request, checksum
from trainkit.data.splits import SPLITS, Membership
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.row_source import AllRows, RowSource
from trainkit.data.text.samples import Sample, padded, stacked
from trainkit.data.text.source import Stores
from trainkit.data.text.splits import TextRows, shortened
from trainkit.data.text.tagging import Words, labels_of, tagged, tags_of, words_in
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError


@dataclass(frozen=True)
class EntityEncoder(Encoder):
    """Its tags number each row's own labels, as those of all rows are not yet known."""

    text: AnnotatedText
    widens: bool

    # A folder's .txt files count last: beside other data, they are notes.
    endings = ((*CONLL[:-1], *JSON, ".csv", ".parquet"), WORKBOOKS, (".arrow",), CONLL)

    @property
    def schema(self) -> Schema:
        return {"text": self.text, "label": EntityLabels(self.text)}

    @property
    def token_fields(self) -> Mapping[str, str]:
        return {"tags": "<i4", "starts": "<i4", "ends": "<i4"}

    def open(self, path: Path, options: ReadOptions, name: str) -> AbstractContextManager[Rows]:
        is_conll = name.lower().endswith(CONLL)
        return nullcontext(ConllRows(path, name, options)) if is_conll else super().open(path, options, name)

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        texts, spans = zip(*map(json.loads, table["text"]), strict=True)
        samples = []
        for words, own, labels in zip(words_in(texts, tokenization.tokenizer), spans, table["label"], strict=True):
            if not (words.starts >= 0).any():
                raise BadRow("the text has no character that the tokenizer reads. Remove the row.")
            fields = {"tags": tagged(words, own, labels, self.widens), "starts": words.starts, "ends": words.ends}
            identity = " ".join(words.text.casefold().split())
            samples.append(Sample(words.ids, len(words.ids), text=words.text, per_token=fields, identity=identity))
        return samples


class EntityRows(TextRows):
    def __init__(self, rows: TextRows, labels: Sequence[str]) -> None:
        super().__init__(rows.store, rows.rows, rows._problems)
        self._labels = labels
        own = self.store.labels
        self._distinct, self._numbers = own.distinct, own.numbers[self.rows]

    def read(self, request: Request) -> dict[str, Any]:
        words, tags = zip(*self._tagged(request.indices), strict=True)
        target = stacked(tags, IGNORED)
        return {
            "input": padded([one.ids for one in words], self.tokenizer.pad_id),
            "target": target,
            "meta": {
                "length": np.array(list(map(len, tags))),
                "words": np.fromiter(words, object),
                "tags": target.numpy(),
            },
        }

    def fingerprint(self) -> str:
        return super().fingerprint() + checksum(self._numbers, np.array(json.dumps(self._distinct).encode()))

    def subset(self, indices: Indices) -> "EntityRows":
        return EntityRows(super().subset(indices), self._labels)

    def text(self, index: int) -> str:
        return shortened(super().text(index) or "")

    def shown(self, index: int, shorten: Callable[[str], str] = str) -> str:
        ((words, tags),) = self._tagged(np.array([index]))
        text = words.text
        for (start, end, label), _ in reversed(list(words.entities(tags[words.starts >= 0], self._labels))):
            text = f"{text[:start]}⟦{text[start:end]}: {label}⟧{text[end:]}"
        return shorten(text)

    def _tagged(self, indices: Indices) -> list[tuple[Words, Indices]]:
        found = []
        for sample, number in zip(self.samples(indices), self._numbers[indices], strict=True):
            tags, starts, ends = (np.asarray(sample.per_token[name]) for name in ("tags", "starts", "ends"))
            own = [2 * self._labels.index(label) + step for label in self._distinct[number] or () for step in (1, 2)]
            found.append((Words(sample.text, sample.tokens, starts, ends), np.array([0, *own, IGNORED])[tags]))
        return found

    def _example(self) -> dict[str, str]:
        with_entities = (index for index, number in enumerate(self._numbers) if self._distinct[number])
        return {"A sample": self.shown(next(with_entities, 0), shortened)}


@dataclass(kw_only=True)
class EntityTexts(RowSource):
    """Texts with named entities: CoNLL columns, tables of tokens and tags, or doccano's and Label Studio's spans.

    Args:
        max_length: The tokens in a window. A longer text is read in several that overlap. By default 256, or the
            model's limit if that is lower.
        text_column: The column with the tokens or the text. The inner columns of a CoNLL file are called column_2,
            column_3 and so on.
        label_column: The column with the tags or spans. By default, ner_tags, tags, entities, spans, label or
            annotations.
        tag_names: The names of tags that are numbers, in order. By default, those that the file declares.
        widen_spans: Extend a span that cuts through a word to the whole word, instead of refusing its row.
        verbatim_labels: Keep labels such as PER and per apart, instead of refusing them as two spellings of one.
    """

    max_length: PositiveInt | None = None
    text_column: str | None = None
    label_column: str | None = None
    tag_names: Sequence[str] | None = None
    widen_spans: bool = False
    verbatim_labels: bool = False

    usual_max_length = 256

    def encoder(self) -> Encoder:
        text = AnnotatedText(self.text_column, self.label_column, tuple(self.tag_names or ()))
        return EntityEncoder(text, self.widen_spans)

    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data:
        rows = AllRows(stores)
        labels, may_train = rows.labels(), self.may_train(rows)
        if not (self.saved_info or any(labels.distinct[number] for number in np.unique(labels.numbers[may_train]))):
            raise UsageError(f"No training row in {self.root} has an entity. Check data.root and data.label_column.")
        if not (self.saved_info or self.continued or self.verbatim_labels):
            firsts = zip(*np.unique(labels.numbers, return_index=True), strict=True)
            check_names({name: rows.place(row) for own, row in firsts for name in labels.distinct[own] or ()}, "label")
        saved, continued = (
            info and dataclasses.replace(info, classes=labels_of(info.classes or ()), multi_label=True)
            for info in (self.saved_info, self.continued)
        )
        encoder = LabelEncoder(ClassLabel(multi_label=True, verbatim=True), None, saved, continued, rows.place, "texts")
        names, flags = encoder.encode(labels, rows.is_usable, may_train)
        splits, fingerprint = self.splits_of(rows, lambda: Membership.of(names, flags[labels.numbers]))
        train, val, test = (EntityRows(splits[name], names) if name in splits else None for name in SPLITS)
        info = DataInfo(tags_of(names), fingerprint=fingerprint)
        return Data(train, val, test, info=info, input=WholeTexts(tokenization, self.text_column, self.encoding))
