"""Splits whose samples are rows of a cache."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.labels import Encoded
from trainkit.data.split import UNREADABLE, Indices, Inventory, Request, Split, checksum
from trainkit.data.text import samples
from trainkit.data.text.samples import Sample
from trainkit.data.text.store import TokenStore

_LONGEST_SHOWN = 1200


class TextRows(Split):
    """Chats as they stand; labelled texts add their targets."""

    is_resident = True

    def __init__(self, store: TokenStore, rows: Indices, problems: Sequence[str] = ()) -> None:
        self.store = store
        self.rows = rows
        self.tokenizer = store.tokeniser.tokenization.tokenizer
        self.sharding = store.sharding(np.searchsorted(rows, store.breaks))
        self._problems = list(problems)

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, request: Request) -> dict[str, Any]:
        return samples.next_token_batch(self.samples(request.indices), self.tokenizer.pad_id)

    def samples(self, indices: Indices) -> list[samples.Sample]:
        return self.store.samples(self.rows[indices])

    def column(self, field: str) -> NDArray[Any]:
        """Of the samples' records."""
        return self.store.records[field][self.rows]

    def kept_lengths(self) -> Indices:
        return self.store.kept_lengths()[self.rows]

    def token_counts(self, indices: Indices | slice = slice(None)) -> Indices:
        rows, ends = self.rows[indices], self.store.records["tokens_end"]
        return ends[rows] - np.where(rows > 0, ends[rows - 1], 0)

    def fingerprint(self) -> str:
        return self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        """Every checkpoint asks for it."""
        return self.store.fingerprint + checksum(self.rows, self.kept_lengths())

    def name(self, index: int) -> str:
        return self.store.place(self.rows[index])

    def hashes(self) -> Indices:
        return self.column("identity")

    def cells(self, indices: Indices) -> list[dict[str, Any]]:
        return self.store.cells(self.rows[indices])

    def text(self, index: int) -> str | None:
        return self.samples(np.array([index]))[0].text or None

    def subset(self, indices: Indices) -> "TextRows":
        return TextRows(self.store, self.rows[indices], self._problems)

    def overview(self, splits: Mapping[str, Any]) -> Mapping[str, str]:
        shown = {f"Tokens in a {name} sample": split.lengths_in_words() for name, split in splits.items()}
        return shown | self._example()

    def lengths_in_words(self) -> str:
        lengths, kept = self.column("length"), self.kept_lengths()
        median, high = np.percentile(lengths, [50, 95])
        words = f"median {median:,.0f}, 95% up to {high:,.0f}, longest {lengths.max():,}; "
        if cut := np.count_nonzero(lengths > kept):
            fate, lost = self.store.tokeniser.reader.encoder.when_too_long, 1 - kept.sum() / lengths.sum()
            return f"{words}{cut:,} sample(s) {fate}, which loses {lost:.1%} of the tokens"
        return f"{words}none is cut off"

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return {UNREADABLE: self._problems, "Duplicates across splits": _duplicates_across(splits)}

    def shown(self, index: int, shorten: Callable[[str], str] = str) -> str:
        return "\n".join(self._marked(sample, shorten) for sample in self.samples(np.array([index])))

    def _marked(self, sample: Sample, shorten: Callable[[str], str]) -> str:
        if sample.loss_mask is None:
            return shorten(self.tokenizer.decode(np.asarray(sample.tokens).tolist()))
        edges = np.flatnonzero(np.diff(sample.loss_mask)) + 1
        stretches = zip(np.split(sample.tokens, edges), np.split(sample.loss_mask, edges), strict=True)
        texts = [(shorten(self.tokenizer.decode(tokens.tolist())), scored[0]) for tokens, scored in stretches]
        return "".join(f"⟦{text}⟧" if is_scored else text for text, is_scored in texts)

    def _example(self) -> dict[str, str]:
        return {"A sample, ⟦scored⟧": self.shown(0, shortened)}


class LabelledRows(TextRows):
    def __init__(self, rows: TextRows, encoded: Encoded, are_pairs: bool) -> None:
        """`encoded` has a target for each of the store's distinct labels."""
        super().__init__(rows.store, rows.rows, rows._problems)
        self._encoded = encoded
        self._targets = encoded.targets.astype(np.float32) if encoded.multi_label else encoded.targets
        self._numbers = self.store.labels.numbers[self.rows]
        self._are_pairs = are_pairs

    def read(self, request: Request) -> dict[str, Any]:
        targets = self._targets[self._numbers[request.indices]]
        return samples.labelled_batch(self.samples(request.indices), targets, self.tokenizer.pad_id, self._are_pairs)

    def fingerprint(self) -> str:
        return super().fingerprint() + checksum(self._numbers, self._targets)

    def subset(self, indices: Indices) -> "LabelledRows":
        return LabelledRows(super().subset(indices), self._encoded, self._are_pairs)

    def inventory(self) -> Inventory:
        return Inventory(self.column("identity"), self._targets[self._numbers])

    def labels(self) -> Indices | None:
        return self._targets[self._numbers] if self._targets.ndim == 1 else None

    def class_counts(self, classes: int) -> list[int] | None:
        if self._targets.ndim == 1:
            return super().class_counts(classes)
        times = np.bincount(self._numbers, minlength=len(self._targets))
        return (times @ self._targets.astype(np.int64)).tolist()

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        return {**super().findings(splits), "Duplicates with conflicting labels": _conflicts(splits)}

    def shown(self, index: int, shorten: Callable[[str], str] = str) -> str:
        return f"{super().shown(index, shorten)} → {self.label_in_words(index)}"

    def _example(self) -> dict[str, str]:
        return {"A sample": self.shown(0, shortened)}

    def label_in_words(self, index: int) -> str:
        target = self._targets[self._numbers[index]]
        return ", ".join(
            self._encoded.classes[number] for number in (np.flatnonzero(target) if target.ndim else [target])
        )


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


def _conflicts(splits: Mapping[str, LabelledRows]) -> list[str]:
    identities, counts = np.unique(
        np.concatenate([one.column("identity") for one in splits.values()]), return_counts=True
    )
    places: dict[int, dict[str, str]] = {}
    for split in splits.values():
        own = split.column("identity")
        for index in np.flatnonzero(np.isin(own, identities[counts > 1])).tolist():
            places.setdefault(own[index], {}).setdefault(split.label_in_words(index), split.name(index))
    conflicts = [by_labels for by_labels in places.values() if len(by_labels) > 1]
    return [" = ".join(f"{place} ({labels})" for labels, place in one.items()) for one in conflicts]
