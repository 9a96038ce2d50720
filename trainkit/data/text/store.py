"""Where a split's tokenised samples are kept: in one entry of the cache, or shard by shard."""

import functools
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import Cache, Entry, Mapped, key_for
from trainkit.data.labels import Labels, labels_in
from trainkit.data.readers.locating import ShardFile
from trainkit.data.readers.rows import place_of
from trainkit.data.split import Indices, Sharding
from trainkit.data.table import cells_at
from trainkit.data.text.samples import Sample
from trainkit.data.text.token_file import TokenFile
from trainkit.data.text.tokenising import Findings, Tokeniser

_ROWS_AT_ONCE = 4096


class TokenStore(ABC):
    """Samples by their row. Their tokens are numbered too, end to end."""

    files: Sequence[ShardFile]
    tokeniser: Tokeniser
    cache: Cache
    findings: list[Findings]
    labels: Labels
    fingerprint: str
    breaks: Indices
    """The first row of each part that is stored by itself, and then the number of rows."""

    @property
    @abstractmethod
    def records(self) -> Any:
        """By the name of a field, an array with its value in each row."""

    @abstractmethod
    def part(self, number: int) -> TokenFile: ...

    @abstractmethod
    def place(self, row: int) -> str:
        """Where it came from, for messages."""

    def sharding(self, bounds: Indices) -> Sharding | None:
        """For a split that has reached these samples at the breaks."""
        return None

    def __len__(self) -> int:
        return int(self.breaks[-1])

    @property
    def token_count(self) -> int:
        return int(self.token_breaks[-1])

    @functools.cached_property
    def token_breaks(self) -> Indices:
        return np.array([self.records["tokens_end"][row - 1] if row else 0 for row in self.breaks], np.int64)

    def kept_lengths(self) -> Indices:
        return np.diff(self.records["tokens_end"], prepend=0)

    def samples(self, rows: Indices) -> list[Sample]:
        return [part.sample(row) for part, row in self._located(rows, self.breaks)]

    def each_sample(self) -> Iterator[Sample]:
        for rows in np.array_split(np.arange(len(self)), len(self) // _ROWS_AT_ONCE + 1):
            yield from self.samples(rows)

    def stretches(self, starts: Indices, ends: Indices) -> list[NDArray[Any]]:
        """The tokens between each pair of places, which have no break between them."""
        located = zip(self._located(starts, self.token_breaks), (ends - starts).tolist(), strict=True)
        return [part.tokens[start : start + length].copy() for (part, start), length in located]

    def cells(self, rows: Indices) -> list[dict[str, Any]]:
        """The user's own columns, from the files."""
        parts = np.searchsorted(self.breaks, rows, side="right") - 1
        files, numbers = np.zeros((2, len(rows)), np.int64)
        for part in np.unique(parts).tolist():
            records = self.part(part).records[rows[parts == part] - self.breaks[part]]
            files[parts == part], numbers[parts == part] = part + records["file"], records["number"] + 1
        found: dict[int, dict[str, Any]] = {}
        for file in np.unique(files).tolist():
            with (
                tempfile.TemporaryDirectory() as folder,
                self.tokeniser.reader.rows(self.files[file], Path(folder, "copy")) as table,
            ):
                own = np.flatnonzero(files == file)
                found |= zip(own.tolist(), cells_at(table, numbers[own].tolist()), strict=True)
        return [found[place] for place in range(len(rows))]

    def _located(self, places: Indices, breaks: Indices) -> list[tuple[TokenFile, int]]:
        numbers = np.searchsorted(breaks, places, side="right") - 1
        parts = {number: self.part(number) for number in set(numbers.tolist())}
        return list(zip(map(parts.__getitem__, numbers.tolist()), (places - breaks[numbers]).tolist(), strict=True))


class FileTokens(TokenStore):
    """Ranks, workers and sweep trials map one entry, so the text may be larger than memory."""

    def __init__(self, files: Sequence[ShardFile], tokeniser: Tokeniser, cache: Cache) -> None:
        self.files, self.tokeniser, self.cache = files, tokeniser, cache
        write = functools.partial(tokeniser.write, files)
        entry = Entry(key_for(tokeniser.settings, files), sum(file.size for file in files), write)
        self._mapped: Mapped = cache.mapped(entry)
        facts = self._file.facts
        self.findings = [Findings(**facts["findings"])]
        self.fingerprint = facts["checksum"]
        self.breaks = np.array([0, len(self.records)])

    @property
    def records(self) -> NDArray[Any]:
        return self._file.records

    @property
    def labels(self) -> Labels:  # type: ignore[override]
        return labels_in(self._file.facts, self.records["labels"])

    def part(self, number: int) -> TokenFile:
        return self._file

    def place(self, row: int) -> str:
        file, number = self.records[["file", "number"]][row].tolist()
        name = self.files[file].name
        key = self._file.keys[row] if self.files[file].is_tar else None
        return place_of(name, self.findings[0].units[file], number + 1, key)

    @functools.cached_property
    def _file(self) -> TokenFile:
        return TokenFile(self._mapped.array)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_file"}  # a worker maps it again
