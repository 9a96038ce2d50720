"""A corpus as a split."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainkit.data.split import UNREADABLE, Request, Split
from trainkit.data.text.samples import Sample, next_token_batch
from trainkit.data.text.splits import Cached, shortened
from trainkit.data.text.tokenizers import Tokenization


@dataclass
class Windows(Split):
    """A stretch of tokens in windows that follow each other, so that all tokens but the first are predicted once."""

    cached: Cached
    span: range
    tokenization: Tokenization
    shifts: bool
    """Whether each window is moved by a random amount, so that the text is cut elsewhere in each epoch."""

    is_resident = True

    def __len__(self) -> int:
        return math.ceil((len(self.span) - 1) / self.tokenization.max_length)

    def read(self, request: Request) -> dict[str, Any]:
        size = self.tokenization.max_length
        tokens = self.cached.cache.tokens[self.span.start : self.span.stop]
        starts = request.indices * size
        if self.shifts:
            shifts = (request.seeds % np.uint64(size)).astype(np.int64) - size // 2
            starts = (starts + shifts).clip(0, max(len(tokens) - size - 1, 0))
        windows = [tokens[start : start + size + 1] for start in starts.tolist()]
        return next_token_batch([Sample(one, len(one)) for one in windows], self.tokenization.tokenizer.pad_id)

    def fingerprint(self) -> str:
        return f"{self.cached.cache.fingerprint} {self.span} {self.tokenization.max_length}"

    def name(self, index: int) -> str:
        start = self.span[index * self.tokenization.max_length]
        row = int(np.searchsorted(self.cached.cache.records["tokens_end"], start, side="right"))
        return f"token {start:,}, from {self.cached.place(row)} on"

    def unaugmented(self) -> Split:
        return dataclasses.replace(self, shifts=False)

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        tokenizer = self.tokenization.tokenizer
        counts = ", ".join(f"{len(split.span):,} {name}" for name, split in splits.items())
        first = self.cached.cache.tokens[self.span.start :][: self.tokenization.max_length + 1].tolist()
        return {
            "Tokens": f"{counts}, of {tokenizer.vocab_size:,} kinds, in windows of {self.tokenization.max_length}",
            "A sample, ⟦scored⟧": f"{tokenizer.decode(first[:1])}⟦{shortened(tokenizer.decode(first[1:]))}⟧",
        }

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        caches = {id(split.cached): split.cached.cache for split in splits.values()}.values()
        repeated = []
        own, own_rows = self._documents()
        for name, split in splits.items():
            theirs, their_rows = split._documents()
            _, here, there = np.intersect1d(own, theirs[:0] if split is self else theirs, return_indices=True)
            pairs = zip(own_rows[here], their_rows[there], strict=True)
            repeated += [f"{self.cached.place(a)} (train) = {split.cached.place(b)} ({name})" for a, b in pairs]
        return {UNREADABLE: [line for one in caches for line in one.problems], "Duplicates across splits": repeated}

    def _documents(self) -> tuple[Any, Any]:
        """The identities and rows of those that end in this span."""
        records = self.cached.cache.records
        rows = np.flatnonzero((records["tokens_end"] > self.span.start) & (records["tokens_end"] <= self.span.stop))
        return records["identity"][rows], rows
