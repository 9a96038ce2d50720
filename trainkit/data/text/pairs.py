"""`data=pairs`: what an embedding model trains on."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.columns.base import Names
from trainkit.data.columns.pairs import Pair
from trainkit.data.columns.text import joined
from trainkit.data.grouping import Grouping
from trainkit.data.info import DataInfo
from trainkit.data.inputs.embedded_texts import EmbeddedTexts
from trainkit.data.readers.locating import ShardFile
from trainkit.data.splits import Membership
from trainkit.data.table import SampleTable, Schema
from trainkit.data.text.encoder import Encoder
from trainkit.data.text.pair_splits import PART, LabelledTexts, Pairs
from trainkit.data.text.row_source import AllRows, RowSource
from trainkit.data.text.samples import Sample
from trainkit.data.text.source import Stores
from trainkit.data.text.splits import shortened
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError
from trainkit.foundations.sentence_config import SentenceConfig


@dataclass(frozen=True)
class PairEncoder(Encoder):
    """A sample has the tokens of its query, its document and its negatives, one after another."""

    pair: Pair

    @property
    def schema(self) -> Schema:
        return {"label": self.pair.label, "texts": self.pair}

    @property
    def token_fields(self) -> Mapping[str, str]:
        return {PART: "<u2"}

    def tokenise(self, table: SampleTable, tokenization: Tokenization) -> list[Sample]:
        """A row with several documents gives a sample for each."""
        rows = [
            (row, [joined(query), *document, *negatives])
            for row, (query, documents, negatives) in enumerate(table["texts"])
            for document in [[one] for one in documents] or [[]]
        ]
        prompts = tokenization.prompts or {}
        prompted = [
            [prompts.get("document" if part else "query", "") + text.strip()]
            for _, texts in rows
            for part, text in enumerate(texts)
        ]
        encoded = iter(tokenization.tokenizer.encode_whole(prompted, tokenization.max_length))
        samples = []
        for row, texts in rows:
            parts = [next(encoded) for _ in texts]
            samples.append(
                Sample(
                    [token for part in parts for token in part.ids],
                    sum(part.length for part in parts),
                    text=json.dumps(list(map(shortened, texts))),
                    per_token={PART: np.repeat(np.arange(len(parts)), [len(part.ids) for part in parts])},
                    identity="\0".join(map(_plain, texts[:2])),
                    row=row,
                )
            )
        return samples


@dataclass(kw_only=True)
class TextPairs(RowSource):
    """Queries with their documents and optional hard negatives. It also takes labelled texts, where texts with the same
    label belong together.

    Args:
        max_length: Each text is cut off after this many tokens. By default, the base model's own limit.
        query_column: The column with the queries. By default query, anchor or question, or for labelled texts one such
            as text.
        document_column: The column with the documents. By default document, positive, passage or answer. A cell may
            list several.
        negative_column: The columns with hard negatives. By default negative, negative_1 and so on. A cell may list
            several.
        label_column: The column with the labels, for texts without documents. By default, one such as label or
            category.
        query_prompt: A text to put in front of each query. By default, the base model's own.
        document_prompt: A text to put in front of each document. By default, the base model's own.
    """

    max_length: PositiveInt | None = None
    query_column: Names = None
    document_column: str | None = None
    negative_column: Names = None
    label_column: str | None = None
    query_prompt: str | None = None
    document_prompt: str | None = None

    def encoder(self) -> PairEncoder:
        return PairEncoder(Pair(self.query_column, self.document_column, self.negative_column, self.label_column))

    def tokenization(self, files: Sequence[ShardFile]) -> Tokenization:
        is_new = isinstance(self.expected_text, Mapping) and not self.saved_info
        base = SentenceConfig.of(self.expected_text["repository"]) if is_new else SentenceConfig()  # type: ignore[index]
        self.usual_max_length = base.max_length or self.usual_max_length
        tokenization = super().tokenization(files)
        typed = {"query": self.query_prompt, "document": self.document_prompt}
        prompts = {**base.prompts, **(tokenization.prompts or {})}
        prompts |= {role: prompt for role, prompt in typed.items() if prompt is not None}
        return dataclasses.replace(tokenization, prompts=prompts)

    def assemble(self, stores: Stores, tokenization: Tokenization) -> Data:
        rows = AllRows(stores)
        uses = [use.used for store in rows.stores for found in store.findings for use in found.column_uses()]
        if len({"label" in used for used in uses}) > 1:
            raise UsageError("Some files have pairs, and others labelled texts. Give all the same columns.")
        splits: Mapping[str, Pairs]
        if "label" in uses[0]:
            labels = rows.labels()
            unlabelled = labels.leave_out_unlabelled(rows.is_usable, rows.given)
            self.judge_problems([f"{rows.place(row)}: it has no label." for row in unlabelled])
            names, numbers = np.unique([", ".join(label or ()) for label in labels.distinct], return_inverse=True)
            plain, fingerprint = self.splits_of(rows, lambda: Membership.of(names.tolist(), numbers[labels.numbers]))
            splits = {name: LabelledTexts(split) for name, split in plain.items()}
        else:
            samples = (sample for store in rows.stores for sample in store.each_sample())
            queries = Grouping("query", [_plain(json.loads(sample.text)[0]) for sample in samples])
            plain, fingerprint = self.splits_of(rows, groupings=[queries])
            splits = {name: Pairs(split) for name, split in plain.items()}
        reader = EmbeddedTexts(tokenization, uses[0]["texts"][:1], uses[0]["texts"][1:2])
        return Data(*map(splits.get, ("train", "val", "test")), info=DataInfo(fingerprint=fingerprint), input=reader)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
