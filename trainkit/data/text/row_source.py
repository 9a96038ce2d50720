"""Text data in which each row is a sample, and how its rows are divided into splits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.bundle import Data
from trainkit.data.columns.membership import GroupName, Identifier, SplitName
from trainkit.data.division import Division, Undivided
from trainkit.data.grouping import Grouping
from trainkit.data.labels import Labels
from trainkit.data.readers.locating import ShardFile
from trainkit.data.split import Flags, Indices
from trainkit.data.splits import NO_SPLIT, SPLITS, TRAIN, VAL, Membership, split_numbers
from trainkit.data.table import ColumnUse, Schema
from trainkit.data.text.source import Stores, TextSource
from trainkit.data.text.splits import TextRows
from trainkit.data.text.store import TokenStore
from trainkit.data.text.tokenising import Tokeniser
from trainkit.foundations import terminal
from trainkit.foundations.arguments import PositiveInt
from trainkit.foundations.errors import UsageError, listing


class AllRows:
    """Those of all stores, one after another."""

    def __init__(self, stores: Stores) -> None:
        self.stores = list(stores.values())
        self.starts = np.cumsum([0, *map(len, self.stores)])
        stated = self.column("split").astype(np.int8)
        self.given = np.where(stated == NO_SPLIT, np.repeat(split_numbers(stores), np.diff(self.starts)), stated)
        """A row's own split counts before its file's."""
        self.is_usable = np.ones(len(self.given), bool)
        self._refuse_strays(stores)

    def column(self, field: str) -> NDArray[Any]:
        return np.concatenate([store.records[field] for store in self.stores if len(store)])

    def labels(self) -> Labels:
        """Each store's distinct labels follow those of the one before."""
        parts = [store.labels for store in self.stores]
        offsets = np.cumsum([0, *(len(part.distinct) for part in parts)], dtype=np.int32)
        numbers = [part.numbers.astype(np.int32) + offset for part, offset in zip(parts, offsets, strict=False)]
        return Labels([label for part in parts for label in part.distinct], np.concatenate(numbers))

    def locate(self, rows: Indices) -> tuple[TokenStore, Indices]:
        """They are of one store."""
        number = int(np.searchsorted(self.starts, rows[0], side="right")) - 1
        return self.stores[number], rows - self.starts[number]

    def place(self, row: int) -> str:
        store, (own,) = self.locate(np.array([row]))
        return store.place(own)

    def _refuse_strays(self, stores: Stores) -> None:
        """A split is read from one store."""
        homes = {split: number for number, split in enumerate(stores)}
        for number, given in enumerate(np.split(np.maximum(self.given, TRAIN), self.starts[1:-1])):
            for split in np.flatnonzero(np.bincount(given)).tolist():
                if homes.setdefault(SPLITS[split], number) != number:
                    raise UsageError(
                        f"{self.stores[number].place(int((given == split).argmax()))} is of the {SPLITS[split]} split, "
                        "which other files hold. Move it there, or rename its split column."
                    )


@dataclass(kw_only=True)
class RowSource(TextSource, Division):
    """
    Args:
        split_column: The column that says train, val or test. By default, `split` if there is one.
        group_column: The column whose equal values keep rows in one split. See also `group_by`.
        max_eval_samples: Evaluate at most this many rows of the validation and test splits, evenly spaced.
    """

    split_column: str | None = None
    group_column: str | None = None
    max_eval_samples: PositiveInt | None = None

    kind_of_split = TextRows

    def load(self) -> Data:
        self.holdout()
        data = super().load()
        data.groups = self.groups
        data.info = replace(data.info, has_own_val=data.info.has_own_val and not self.folds)
        return data

    def by_split(self, files: Sequence[ShardFile]) -> dict[str | None, list[ShardFile]]:
        """A split is read from one store, so with folds the validation files join the training files."""
        pooled = next((file.split for file in files if file.split in (None, "train")), "train")
        return super().by_split(
            [replace(file, split=pooled) if self.folds and file.split == "val" else file for file in files]
        )

    def other_columns(self) -> Schema:
        guesses = self.group_by != "none" and not self.group_column
        return {
            "split": SplitName(self.split_column),
            "group": Identifier() if guesses else GroupName(self.group_column),
        }

    def read(self, files: Sequence[ShardFile], tokeniser: Tokeniser) -> Stores:
        """Each file looks for an identifier by itself. If they disagree, all are read by the first one's."""
        stores = self.stores(files, tokeniser)
        uses = _column_uses(stores.values())
        column = _group_column(uses)
        if not any(column in use.unused for use in uses):
            return stores
        reader = replace(tokeniser.reader, others={**tokeniser.reader.others, "group": Identifier(column)})
        return self.stores(files, replace(tokeniser, reader=reader))

    def may_train(self, rows: AllRows) -> Flags:
        return rows.given <= (VAL if self.folds else TRAIN)

    def splits_of(
        self, rows: AllRows, classes: Callable[[], Membership] | None = None, groupings: Sequence[Grouping] = ()
    ) -> tuple[dict[str, TextRows], str]:
        """The splits, and the fingerprint of all rows."""
        groupings = list(groupings)
        if column := _group_column(_column_uses(rows.stores)):
            names = [str(number or "") for number in rows.column("group").tolist()]
            groupings.append(Grouping(column, names, is_guess=not self.group_column))
        samples = Undivided(rows.given, rows.is_usable, rows.column("identity"), rows.place, classes, groupings)
        chosen, fingerprint = self.divide(samples)
        problems = [problem for store in rows.stores for found in store.findings for problem in found.problems]
        splits = {}
        for name, members in chosen.items():
            store, own = rows.locate(members)
            if len(own := self._evaluable(name, store, own)):
                splits[name] = self.kind_of_split(store, own, problems)
        _count_cut_texts(splits)
        return splits, fingerprint

    def _evaluable(self, name: str, store: TokenStore, rows: Indices) -> Indices:
        is_scored = store.records["scored"][rows] > 0
        if unscored := rows[~is_scored].tolist():
            terminal.warn(
                f"{len(unscored):,} {name} sample(s) have no scored token, and are left out: "
                f"{listing(map(store.place, unscored), most=3)}. Each lacks an answer, or has it past data.max_length."
            )
        rows = rows[is_scored]
        if name == "train" or not self.max_eval_samples or len(rows) <= self.max_eval_samples:
            return rows
        chosen = rows[self.evaluated_rows(store.records["identity"][rows], self.max_eval_samples)]
        terminal.say(f"Of {len(rows):,} {name} samples, {len(chosen):,} are evaluated.")
        return chosen

    def evaluated_rows(self, identities: Indices, most: int) -> Indices:
        """The places of those that `max_eval_samples` keeps."""
        return np.arange(most) * len(identities) // most


def _column_uses(stores: Iterable[TokenStore]) -> list[ColumnUse]:
    return [use for store in stores for found in store.findings for use in found.column_uses()]


def _group_column(uses: Iterable[ColumnUse]) -> str | None:
    return next((use.used["group"][0] for use in uses if "group" in use.used), None)


def _count_cut_texts(splits: Mapping[str, TextRows]) -> None:
    cut = {name: np.count_nonzero(split.column("length") > split.kept_lengths()) for name, split in splits.items()}
    if any(cut.values()):
        counts = ", ".join(f"{cut[name]:,} of {len(split):,} in {name}" for name, split in splits.items() if cut[name])
        tokeniser = next(iter(splits.values())).store.tokeniser
        fate, max_length = tokeniser.reader.encoder.when_too_long, tokeniser.tokenization.max_length
        terminal.warn(f"Samples {fate} after data.max_length={max_length} tokens: {counts}.")
