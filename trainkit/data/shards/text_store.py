"""The tokens of one split's shards, read from the cache whenever they are asked for."""

import os
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.shards.index import Index
from trainkit.data.shards.labels import Labels
from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.rows import Damaged
from trainkit.data.shards.shard_set import ShardSet
from trainkit.data.shards.text_index import BLOCK_BYTES, TextIndexer, narrowed
from trainkit.data.split import Indices, Sharding
from trainkit.data.text.samples import Sample
from trainkit.data.text.store import TokenStore
from trainkit.foundations import pulse


class ShardTokens(TokenStore):
    def __init__(self, files: Sequence[ShardFile], index: Index, indexer: TextIndexer, window: int) -> None:
        self.facts: list[dict[str, Any]] = []
        self._checksums: list[NDArray[np.uint32]] = []
        labels = Labels()
        columns = defaultdict(list)
        row_count = token_count = 0
        for shard in files:
            pulse.tick()
            records, checksums, facts = index.read(shard, "records", "checksums", "facts")
            own = {name: records[name] for name in records.dtype.names}
            own["labels"] = narrowed(labels.add(facts.pop("label_sets"), own["labels"], row_count))
            own["tokens_end"] = own["tokens_end"].astype(np.int64) + token_count
            for name, column in own.items():
                columns[name].append(column)
            row_count += len(records)
            token_count += int(records["tokens_end"][-1]) if len(records) else 0
            self.facts.append(facts)
            self._checksums.append(checksums)
        self.shards = ShardSet(
            files,
            counts=list(map(len, columns["tokens_end"])),
            digests=[facts["digest"] for facts in self.facts],
            copies={n: indexer.copy_of(shard, self.facts[n]["size"]) for n, shard in enumerate(files)},
            cache=indexer.cache,
            index=index,
            window=window,
        )
        self._records = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
        self._first_tokens = self.token_breaks()
        self._token_type = np.dtype(self.facts[0]["token_type"])
        self.label_sets = list(map(tuple, labels.values()))
        self.problems = [problem for facts in self.facts for problem in facts["problems"]]
        self.problem_count = sum(facts["problem_count"] for facts in self.facts)

    @property
    def records(self) -> Mapping[str, NDArray[Any]]:
        """`text_end` counts within the row's shard."""
        return self._records

    @property
    def fingerprint(self) -> str:
        return f"{zlib.crc32(''.join(self.shards.digests).encode()):08x}"

    @property
    def breaks(self) -> Indices:
        return self.shards.starts

    def sharding(self, bounds: Indices) -> Sharding:
        return self.shards.sharding(bounds)

    def samples(self, rows: Indices) -> list[Sample]:
        return self.shards.read(*self.shards.locate(rows), self._sample)

    def stretches(self, starts: Indices, ends: Indices) -> list[NDArray[Any]]:
        shards = np.searchsorted(self._first_tokens, starts, side="right") - 1
        spans = np.stack([starts, ends], 1) - self._first_tokens[shards, None]
        return self.shards.read(shards, spans, self._tokens)

    def _sample(self, file: IO[bytes], shard: int, row_in_shard: int) -> Sample:
        row = self.shards.starts[shard] + row_in_shard
        token_ends, text_ends = self._records["tokens_end"], self._records["text_end"]
        start = int(token_ends[row - 1] - self._first_tokens[shard]) if row_in_shard else 0
        end = int(token_ends[row] - self._first_tokens[shard])
        text_start = int(text_ends[row - 1]) if row_in_shard else 0
        token_bytes, scored_bytes = (self.facts[shard]["parts"][name][0] for name in ("tokens", "scored"))
        texts_at = token_bytes + scored_bytes
        scored = self._verified(file, shard, token_bytes + start, token_bytes + end) if scored_bytes else None
        return Sample(
            self._tokens(file, shard, (start, end)),
            int(self._records["length"][row]),
            None if scored is None else np.frombuffer(scored, bool),
            self._verified(file, shard, texts_at + text_start, texts_at + int(text_ends[row])).decode(),
            self.label_sets[self._records["labels"][row]],
        )

    def _tokens(self, file: IO[bytes], shard: int, span: Sequence[int]) -> NDArray[Any]:
        start, end = (place * self._token_type.itemsize for place in span)
        return np.frombuffer(self._verified(file, shard, start, end), self._token_type)

    def _verified(self, file: IO[bytes], shard: int, start: int, end: int) -> bytes:
        if start == end:
            return b""
        numbers = range(start // BLOCK_BYTES, (end - 1) // BLOCK_BYTES + 1)
        blocks = [os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES) for number in numbers]
        if list(map(zlib.crc32, blocks)) != self._checksums[shard][numbers.start : numbers.stop].tolist():
            raise Damaged("its text is not what it was")
        return b"".join(blocks)[start % BLOCK_BYTES :][: end - start]
