"""Text data in which each row is a sample, and how its rows are divided into splits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainkit.data.holdout import Holdout
from trainkit.data.split import Indices, checksum
from trainkit.data.stable_holdout import choose_by_content
from trainkit.data.text.layout import SPLITS
from trainkit.data.text.source import TextSource
from trainkit.data.text.splits import Cached, TextRows
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Count, PositiveInt
from trainkit.foundations.errors import UsageError, listing

Chosen = dict[str, tuple[Cached, Indices]]


@dataclass(kw_only=True)
class RowSource(TextSource):
    """
    Args:
        split_seed: Chooses the rows that are held out. It is apart from `seed`, so that runs compare.
        split_column: Holds train, val or test. By default, `split` if there is one.
        group_column: Rows of one group are held out together.
        max_eval_samples: Evaluate only so many rows of the validation and test splits, evenly spaced.
    """

    split_seed: Count = 0
    split_column: str | None = None
    group_column: str | None = None
    max_eval_samples: PositiveInt | None = None

    def divide(self, caches: Mapping[str | None, Cached], tokenization: Tokenization) -> dict[str, TextRows]:
        chosen = self._as_the_files_say(caches)
        has_no_splits = None in caches and chosen.keys() == {"train"}
        if self.known and has_no_splits and self.known.fingerprint != fingerprint_of(caches):
            terminal.warn(
                f"These rows differ from the run's and have no splits, so all {len(chosen['train'][1]):,} are "
                "evaluated. If the model was trained on some of them, the scores are too high."
            )
            chosen = {"val": chosen["train"]}
        elif "val" not in chosen and "train" in chosen:
            cached, rows = chosen["train"]
            held = self._held_out(cached, rows)
            chosen |= {"train": (cached, rows[~held]), "val": (cached, rows[held])}

        problems = [problem for one in caches.values() for problem in one.cache.problems]
        splits = {}
        for name in SPLITS:
            if name in chosen and len(rows := self._usable(name, *chosen[name])):
                splits[name] = TextRows(chosen[name][0], rows, tokenization.tokenizer, problems)
        _count_cut_texts(splits, tokenization.max_length)
        return splits

    def memberships(self, cached: Cached, rows: Indices) -> Indices:
        """A row of (place in `rows`, class) for each class that a sample has. Every class is kept in training."""
        return np.zeros((0, 2), np.int64)

    def _as_the_files_say(self, caches: Mapping[str | None, Cached]) -> Chosen:
        """A row's own split counts before its file's."""
        chosen: Chosen = {}
        for of_file, cached in caches.items():
            stated = cached.cache.records["split"]
            numbers = np.where(stated < 0, SPLITS.index(of_file or "train"), stated)
            for number in np.unique(numbers).tolist():
                rows = np.flatnonzero(numbers == number)
                if (name := SPLITS[number]) != of_file and (name in caches or name in chosen):
                    raise UsageError(
                        f"{cached.place(rows[0])} is of the {name} split, which other files hold. "
                        "Move it there, or rename its split column."
                    )
                chosen[name] = cached, rows
        return chosen

    def _held_out(self, cached: Cached, rows: Indices) -> NDArray[np.bool_]:
        if not len(rows):
            return np.zeros(0, bool)
        records = cached.cache.records
        groups = records["group"][rows].astype(str).tolist() if self.group_column else []
        holdout = Holdout(self.val_fraction, self.split_seed)
        return choose_by_content(holdout, records["identity"][rows], self.memberships(cached, rows), groups)

    def _usable(self, name: str, cached: Cached, rows: Indices) -> Indices:
        is_scored = cached.cache.records["scored"][rows] > 0
        if unscored := rows[~is_scored].tolist():
            terminal.warn(
                f"{len(unscored):,} {name} sample(s) have no scored token, and are left out: "
                f"{listing(map(cached.place, unscored), most=3)}. Each lacks an answer, or has it past data.max_length."
            )
        rows = rows[is_scored]
        if name == "train" or not self.max_eval_samples or len(rows) <= self.max_eval_samples:
            return rows
        terminal.say(f"Of {len(rows):,} {name} samples, {self.max_eval_samples:,} are evaluated.")
        return rows[np.arange(self.max_eval_samples) * len(rows) // self.max_eval_samples]


def fingerprint_of(caches: Mapping[str | None, Cached]) -> str:
    """Of all rows, in whatever order and split."""
    return checksum(np.sort(np.concatenate([one.cache.records["identity"] for one in caches.values()])))


def _count_cut_texts(splits: Mapping[str, TextRows], max_length: int) -> None:
    cut = {name: np.count_nonzero(split.column("length") > split.kept_lengths()) for name, split in splits.items()}
    if any(cut.values()):
        counts = ", ".join(f"{cut[name]:,} of {len(split):,} in {name}" for name, split in splits.items() if cut[name])
        terminal.warn(f"Samples are cut off after data.max_length={max_length} tokens: {counts}.")
