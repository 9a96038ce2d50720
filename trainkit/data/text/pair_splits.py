"""Batches of queries and documents. Each text has a key, by which duplicates and known positives are told."""

import copy
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.split import Indices, Inventory, Request, checksum
from trainkit.data.text.samples import padded
from trainkit.data.text.splits import TextRows

PART = "part"
"""For each token of a sample: 0 in the query, 1 in the document, and higher in the negatives."""


class Text(NamedTuple):
    tokens: NDArray[Any]
    shown: str
    key: int


class Pairs(TextRows):
    """A batch has each distinct text once, under `input`. `places` leads from a row's query and documents to them.

    A row with fewer negatives than others repeats its document, and is spared those like any other duplicate.
    """

    is_labelled = False
    mined: Indices | None = None
    """For each row, those whose documents are further negatives."""

    def __init__(self, rows: TextRows) -> None:
        super().__init__(rows.store, rows.rows, rows._problems)

    def read(self, request: Request) -> dict[str, Any]:
        rows = [self._row(index, seed) for index, seed in zip(request.indices, request.seeds.tolist(), strict=True)]
        width = self._relations.width + (0 if self.mined is None else self.mined.shape[1])
        rows = [[*row, *[row[1]] * (width - len(row))] for row in rows]
        distinct = {text.tokens.tobytes(): text.tokens for row in rows for text in row}
        place_of = {tokens: place for place, tokens in enumerate(distinct)}
        return {
            "input": padded(list(distinct.values()), self.tokenizer.pad_id),
            "places": torch.tensor([[place_of[text.tokens.tobytes()] for text in row] for row in rows]),
            "keys": torch.tensor([[text.key for text in row] for row in rows]),
            "positives": torch.from_numpy(np.stack([self.positives_of(row[0].key) for row in rows])),
            "is_labelled": torch.full((len(rows),), self.is_labelled),
            "meta": {
                "length": np.array(list(map(len, distinct.values()))),
                "texts": [json.dumps([text.shown for text in row]) for row in rows],
            },
        }

    def texts(self, index: int) -> list[Text]:
        (sample,) = self.samples(np.array([index]))
        parts = np.split(np.asarray(sample.tokens), np.flatnonzero(np.diff(sample.per_token[PART])) + 1)
        return [Text(part, shown, _key_of(part)) for part, shown in zip(parts, json.loads(sample.text), strict=True)]

    def positives_of(self, query: int) -> Indices:
        """The sorted keys of what is never a negative for it, repeated to the same number for every query."""
        known = self._relations.positives[query]
        return np.sort(np.resize([query, *known], self._relations.most_positives + 1))

    def subset(self, indices: Indices) -> "Pairs":
        return type(self)(super().subset(indices))

    def unaugmented(self) -> "Pairs":
        plain = copy.copy(self)
        plain.mined = None
        return plain

    def inventory(self) -> Inventory | None:
        return None

    def text(self, index: int) -> str:
        return " → ".join(text.shown for text in self.texts(index)[:2])

    def shown(self, index: int, shorten: Callable[[str], str] = str) -> str:
        texts = [shorten(self.tokenizer.decode(text.tokens.tolist())) for text in self.texts(index)]
        roles = ["query", "document", *["negative"] * len(texts)]
        return "\n".join(f"{role}: {text}" for role, text in zip(roles, texts, strict=False))

    def _example(self) -> dict[str, str]:
        return {"A sample": self.shown(0)}

    def _row(self, index: int, seed: int) -> list[Text]:
        others: Sequence[int] = () if self.mined is None else self.mined[index]
        return [*self.texts(index), *(self.texts(other)[1] for other in others)]

    @functools.cached_property
    def _relations(self) -> "_Relations":
        positives: dict[int, set[int]] = {}
        width = 2
        for index in range(len(self)):
            query, document, *negatives = self.texts(index)
            positives.setdefault(query.key, set()).add(document.key)
            width = max(width, 2 + len(negatives))
        return _Relations(positives, max(map(len, positives.values())), width)


class _Relations(NamedTuple):
    positives: dict[int, set[int]]
    most_positives: int
    width: int
    """The most texts in a row."""


class LabelledTexts(Pairs):
    """A text's document is another with its label, drawn anew in each epoch. Both have the label as their key."""

    is_labelled = True

    def fingerprint(self) -> str:
        return super().fingerprint() + checksum(self._labels)

    def _row(self, index: int, seed: int) -> list[Text]:
        label = int(self._labels[index])
        alike = self._members[label]
        other = alike[(np.searchsorted(alike, index) + 1 + seed % max(len(alike) - 1, 1)) % len(alike)]
        return [self.texts(one)[0]._replace(key=label) for one in (index, other)]

    @functools.cached_property
    def _labels(self) -> Indices:
        return self.store.labels.numbers[self.rows].astype(np.int64)

    @functools.cached_property
    def _members(self) -> dict[int, Indices]:
        order = np.argsort(self._labels, kind="stable")
        labels, starts = np.unique(self._labels[order], return_index=True)
        return dict(zip(labels.tolist(), np.split(order, starts[1:]), strict=True))

    @functools.cached_property
    def _relations(self) -> _Relations:
        return _Relations({label: set() for label in self._members}, 0, 2)


def _key_of(tokens: NDArray[Any]) -> int:
    return int.from_bytes(hashlib.sha1(tokens.tobytes()).digest()[:8], "little", signed=True)
