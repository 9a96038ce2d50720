"""`data=labelled_text`: texts with one label each, or several."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.columns.base import Names
from trainkit.data.columns.class_label import ClassLabel
from trainkit.data.columns.text import Text, joined
from trainkit.data.info import DataInfo
from trainkit.data.inputs.texts import Texts
from trainkit.data.labels import Encoded, LabelEncoder, point_out_untrained
from trainkit.data.readers.plain_text import LabelledFile
from trainkit.data.readers.rows import ReadOptions, Rows
from trainkit.data.splits import TRAIN, Membership
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.row_source import AllRows, RowSource
from trainkit.data.text.samples import TYPE_IDS, Sample
from trainkit.data.text.source import Stores
from trainkit.data.text.splits import LabelledRows, shortened
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError, listing


@dataclass(frozen=True)
class LabelledEncoder(Encoder):
    text: Text
    label: ClassLabel

    endings = (*Encoder.endings, (".txt",))

    @property
    def schema(self) -> Schema:
        return {"label": self.label, "text": self.text}

    @property
    def token_fields(self) -> Mapping[str, str]:
        return {TYPE_IDS: "u1"} if self.text.finds_pairs else {}

    def open(self, path: Path, options: ReadOptions, name: str) -> AbstractContextManager[Rows]:
        is_plain = name.lower().endswith(".txt")
        return nullcontext(LabelledFile(path, name, options)) if is_plain else super().open(path, options, name)

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        texts = [parts if self.text.finds_pairs and len(parts) == 2 else [joined(parts)] for parts in table["text"]]
        encoded = tokenization.tokenizer.encode_whole(texts, tokenization.max_length)
        return [
            Sample(
                ids,
                length,
                text=shortened(joined(parts)),
                per_token={TYPE_IDS: type_ids},
                identity="\0".join(" ".join(part.casefold().split()) for part in parts),
            )
            for (ids, length, type_ids), parts in zip(encoded, texts, strict=True)
        ]


@dataclass(kw_only=True)
class LabelledText(RowSource):
    """Texts with their labels: in CSV, Excel, JSON Lines, Parquet or tar files, or as .txt files in class folders.

    Args:
        max_length: Texts are cut off after this many tokens. By default 512, or the model's limit if that is lower.
        text_column: The column with the text, or a list of several. By default, one with a name such as text or body.
        pair: Give two text columns to the tokenizer as a pair, and read a subject or title column beside the text. With
            false, or with more than two columns, they are joined into one text.
        label_column: The column with the labels. By default, one with a name such as label or category. A list names a
            0/1 column for each label.
        classes: The class names, in order. By default, those of the training rows, sorted.
        multi_label: Whether a text may have several labels.
        label_separator: What separates the labels in a cell. By default, any of `;`, `|` and `,`.
        verbatim_labels: Take labels as they are written, even if they look like misspellings, missing values or split
            names.
    """

    max_length: PositiveInt | None = None
    text_column: Names = None
    pair: bool = True
    label_column: Names = None
    classes: Sequence[str | float] | None = None
    multi_label: bool | None = None
    label_separator: str | None = None
    verbatim_labels: bool = False

    def encoder(self) -> LabelledEncoder:
        label = ClassLabel(self.label_column, self.multi_label, self.label_separator, self.verbatim_labels)
        return LabelledEncoder(Text(self.text_column, self.pair), label)

    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data:
        rows, pair = AllRows(stores), self._pair_in(stores)
        labels = rows.labels()
        self.judge_problems(
            [f"{rows.place(row)}: it has no label." for row in labels.leave_out_unlabelled(rows.is_usable, rows.given)]
        )
        if not (self.saved_info or (rows.given <= TRAIN).any()):
            raise UsageError(f"There are no training rows in {self.root}. Put `train` in the name of their file.")
        declared = dict.fromkeys(name for store in rows.stores for found in store.findings for name in found.classes)
        encoder = LabelEncoder(
            self.encoder().label, self.classes, self.saved_info, self.continued, rows.place, "texts", list(declared)
        )
        encoded = encoder.encode(labels, rows.is_usable, self.may_train(rows))
        splits, fingerprint = self.splits_of(
            rows, lambda: Membership.of(encoded.classes, encoded.targets[labels.numbers])
        )
        ends = np.cumsum([len(store.labels.distinct) for store in rows.stores])
        of_stores = dict(zip(map(id, rows.stores), np.split(encoded.targets, ends[:-1]), strict=True))
        labelled = {
            name: LabelledRows(split, Encoded(encoded.classes, of_stores[id(split.store)]), bool(pair))
            for name, split in splits.items()
        }
        if "train" in labelled and not self.saved_info:
            point_out_untrained(encoded.classes, labelled["train"].class_counts(len(encoded.classes)) or [])
        return Data(
            labelled.get("train"),
            labelled.get("val"),
            labelled.get("test"),
            info=DataInfo(encoded.classes, multi_label=encoded.multi_label, fingerprint=fingerprint),
            input=Texts(tokenization, pair or self.text_column, self.encoding, pair=bool(pair)),
        )

    def _pair_in(self, stores: Stores) -> list[str]:
        """The two columns, if the texts are pairs."""
        uses = [
            use.used["text"] for store in stores.values() for found in store.findings for use in found.column_uses()
        ]
        pairs = [columns for columns in uses if self.pair and len(columns) == 2]
        if 0 < len(pairs) < len(uses):
            raise UsageError(
                f"Some files have the columns {listing(pairs[0])}, and others only one text. "
                "Give all the same columns, or choose with data.text_column."
            )
        return pairs[0] if pairs else []
