"""A corpus as a split."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainkit.data.split import UNREADABLE, Indices, Request, Split, checksum
from trainkit.data.text.samples import Sample, next_token_batch
from trainkit.data.text.splits import shortened
from trainkit.data.text.store import TokenStore
from trainkit.data.text.tokenizers import Tokenization


@dataclass
class Windows(Split):
    """A stretch of tokens in windows that follow each other, so that all tokens but the first are predicted once."""

    store: TokenStore
    span: range
    tokenization: Tokenization
    shifts: bool
    """Whether each window is moved by a random amount, so that the text is cut elsewhere in each epoch."""

    is_resident = True

    def __post_init__(self) -> None:
        self._edges = self.store.token_breaks.clip(self.span.start, self.span.stop)
        """No window crosses one, so none needs two shards."""
        counts = np.ceil((np.diff(self._edges) - 1).clip(min=0) / self.tokenization.max_length)
        self._bounds = np.cumsum([0, *counts]).astype(np.int64)
        self.sharding = self.store.sharding(self._bounds)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def read(self, request: Request) -> dict[str, Any]:
        size = self.tokenization.max_length
        starts, low, high = self._starts_and_edges(request.indices)
        if self.shifts:
            shifts = (request.seeds % np.uint64(size)).astype(np.int64) - size // 2
            starts = (starts + shifts).clip(low, np.maximum(high - size - 1, low))
        windows = self.store.stretches(starts, np.minimum(starts + size + 1, high))
        return next_token_batch([Sample(one, len(one)) for one in windows], self.tokenization.tokenizer.pad_id)

    def token_counts(self, indices: Indices | slice = slice(None)) -> Indices:
        return np.broadcast_to(np.int64(self.tokenization.max_length), len(self))[indices]

    def fingerprint(self) -> str:
        return f"{self.store.fingerprint} {self.span} {self.tokenization.max_length}"

    def digest(self) -> str:
        return checksum(np.array(f"{self.store.fingerprint} {self.span}".encode()))

    def name(self, index: int) -> str:
        start = int(self._starts_and_edges(np.array([index]))[0][0])
        row = int(np.searchsorted(self.store.records["tokens_end"], start, side="right"))
        return f"token {start:,}, from {self.store.place(row)} on"

    def unaugmented(self) -> Split:
        return dataclasses.replace(self, shifts=False)

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        tokenizer = self.tokenization.tokenizer
        counts = ", ".join(f"{len(split.span):,} {name}" for name, split in splits.items())
        start, _, high = self._starts_and_edges(np.zeros(1, np.int64))
        end = np.minimum(start + self.tokenization.max_length + 1, high)
        first = self.store.stretches(start, end)[0].tolist()
        return {
            "Tokens": f"{counts}, of {tokenizer.vocab_size:,} kinds, in windows of {self.tokenization.max_length}",
            "A sample, ⟦scored⟧": f"{tokenizer.decode(first[:1])}⟦{shortened(tokenizer.decode(first[1:]))}⟧",
        }

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        stores = {id(split.store): split.store for split in splits.values()}.values()
        problems = [line for store in stores for found in store.findings for line in found.problems]
        repeated = []
        own, own_rows = self._documents()
        for name, split in splits.items():
            theirs, their_rows = split._documents()
            _, here, there = np.intersect1d(own, theirs[:0] if split is self else theirs, return_indices=True)
            pairs = zip(own_rows[here], their_rows[there], strict=True)
            repeated += [f"{self.store.place(a)} (train) = {split.store.place(b)} ({name})" for a, b in pairs]
        return {UNREADABLE: problems, "Duplicates across splits": repeated}

    def _starts_and_edges(self, indices: Indices) -> tuple[Indices, Indices, Indices]:
        """Where each window starts, and the edges on either side of it."""
        parts = np.searchsorted(self._bounds, indices, side="right") - 1
        low, high = self._edges[parts], self._edges[parts + 1]
        return low + (indices - self._bounds[parts]) * self.tokenization.max_length, low, high

    def _documents(self) -> tuple[Any, Any]:
        """The identities and rows of those that end in this span."""
        records = self.store.records
        rows = np.flatnonzero((records["tokens_end"] > self.span.start) & (records["tokens_end"] <= self.span.stop))
        return records["identity"][rows], rows
