"""Splits whose samples are rows of a cache."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.split import UNREADABLE, Indices, Inventory, Request, Split, checksum
from trainkit.data.text import samples
from trainkit.data.text.store import TokenStore
from trainkit.data.text.tokenizers import Tokenizer

_LONGEST_SHOWN = 1200


class Cached(NamedTuple):
    cache: TokenStore
    place: Callable[[int], str]
    """Where a row came from, for messages."""


class TextRows(Split):
    """Chats as they stand; labelled texts add their targets."""

    is_resident = True

    def __init__(self, cached: Cached, rows: Indices, tokenizer: Tokenizer, problems: Sequence[str] = ()) -> None:
        self.cached = cached
        self.rows = rows
        self.tokenizer = tokenizer
        self.sharding = cached.cache.sharding(np.searchsorted(rows, cached.cache.breaks))
        self._problems = list(problems)

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, request: Request) -> dict[str, Any]:
        return samples.next_token_batch(self.samples(request.indices), self.tokenizer.pad_id)

    def samples(self, indices: Indices) -> list[samples.Sample]:
        return self.cached.cache.samples(self.rows[indices])

    def column(self, field: str) -> NDArray[Any]:
        """Of the samples' records."""
        return self.cached.cache.records[field][self.rows]

    def kept_lengths(self) -> Indices:
        return self.cached.cache.kept_lengths()[self.rows]

    def fingerprint(self) -> str:
        return self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        """Every checkpoint asks for it."""
        return self.cached.cache.fingerprint + checksum(self.rows, self.kept_lengths())

    def name(self, index: int) -> str:
        return self.cached.place(self.rows[index])

    def text(self, index: int) -> str | None:
        return self.samples(np.array([index]))[0].text or None

    def subset(self, indices: Indices) -> "TextRows":
        return TextRows(self.cached, self.rows[indices], self.tokenizer, self._problems)

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        shown = {f"Tokens in a {name} sample": split.lengths_in_words() for name, split in splits.items()}
        return shown | self._example()

    def lengths_in_words(self) -> str:
        lengths, kept = self.column("length"), self.kept_lengths()
        median, high = np.percentile(lengths, [50, 95])
        words = f"median {median:,.0f}, 95% up to {high:,.0f}, longest {lengths.max():,}; "
        if cut := np.count_nonzero(lengths > kept):
            return (
                f"{words}{cut:,} sample(s) are cut off, which loses {1 - kept.sum() / lengths.sum():.1%} of the tokens"
            )
        return f"{words}none is cut off"

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return {UNREADABLE: self._problems, "Duplicates across splits": _duplicates_across(splits)}

    def _example(self) -> dict[str, str]:
        (sample,) = self.samples(np.zeros(1, np.int64))
        assert sample.scored is not None
        edges = np.flatnonzero(np.diff(sample.scored)) + 1
        stretches = zip(np.split(sample.tokens, edges), np.split(sample.scored, edges), strict=True)
        texts = [(self.tokenizer.decode(tokens.tolist()), scored[0]) for tokens, scored in stretches]
        marked = "".join(f"⟦{shortened(text)}⟧" if is_scored else shortened(text) for text, is_scored in texts)
        return {"A sample, ⟦scored⟧": marked}


class LabelledRows(TextRows):
    def __init__(self, rows: TextRows, targets_of_sets: NDArray[Any]) -> None:
        """`targets_of_sets` has a class, or a row of flags, for each of the cache's sets of labels."""
        super().__init__(rows.cached, rows.rows, rows.tokenizer, rows._problems)
        self._targets_of_sets = targets_of_sets
        self._sets = self.column("labels")

    def read(self, request: Request) -> dict[str, Any]:
        targets = self._targets_of_sets[self._sets[request.indices]]
        return samples.labelled_batch(self.samples(request.indices), targets, self.tokenizer.pad_id)

    def fingerprint(self) -> str:
        return super().fingerprint() + checksum(self._sets, self._targets_of_sets)

    def subset(self, indices: Indices) -> "LabelledRows":
        return LabelledRows(super().subset(indices), self._targets_of_sets)

    def inventory(self) -> Inventory:
        return Inventory(self.column("identity"), self._targets_of_sets[self._sets])

    def labels(self) -> Indices | None:
        return self._targets_of_sets[self._sets] if self._targets_of_sets.ndim == 1 else None

    def class_counts(self, classes: int) -> list[int] | None:
        if self._targets_of_sets.ndim == 1:
            return super().class_counts(classes)
        times = np.bincount(self._sets, minlength=len(self._targets_of_sets))
        return (times @ self._targets_of_sets.astype(np.int64)).tolist()

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return {**super().findings(splits), "Duplicates with conflicting labels": _conflicts(splits)}

    def _example(self) -> dict[str, str]:
        (sample,) = self.samples(np.zeros(1, np.int64))
        text = shortened(self.tokenizer.decode(np.asarray(sample.tokens).tolist()))
        return {"A sample": f"{text} → {', '.join(sample.labels)}"}


def shortened(text: str) -> str:
    half = _LONGEST_SHOWN // 2
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:half]} … {text[-half:]}"


def _duplicates_across(splits: Mapping[str, TextRows]) -> list[str]:
    lines = []
    names = list(splits)
    for position, name in enumerate(names):
        for later in names[position + 1 :]:
            one, other = splits[name], splits[later]
            _, here, there = np.intersect1d(one.column("identity"), other.column("identity"), return_indices=True)
            lines += [f"{one.name(a)} ({name}) = {other.name(b)} ({later})" for a, b in zip(here, there, strict=True)]
    return lines


def _conflicts(splits: Mapping[str, TextRows]) -> list[str]:
    identities, counts = np.unique(
        np.concatenate([one.column("identity") for one in splits.values()]), return_counts=True
    )
    places: dict[int, dict[tuple[str, ...], str]] = {}
    for split in splits.values():
        own = split.column("identity")
        for index in np.flatnonzero(np.isin(own, identities[counts > 1])).tolist():
            (sample,) = split.samples(np.array([index]))
            places.setdefault(own[index], {}).setdefault(sample.labels, split.name(index))
    conflicts = [by_labels for by_labels in places.values() if len(by_labels) > 1]
    return [" = ".join(f"{place} ({', '.join(labels)})" for labels, place in one.items()) for one in conflicts]
