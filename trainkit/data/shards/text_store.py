"""The tokens of one split's shards. The cache holds each shard's token file, and the index what must stay at hand."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import Cache, Entry
from trainkit.data.labels import JoinedLabels, Labels, labels_in
from trainkit.data.readers.locating import ShardFile
from trainkit.data.shards.index import Index, Parts, key_of
from trainkit.data.shards.options import ShardOptions
from trainkit.data.shards.shard_set import ShardSet
from trainkit.data.split import Indices, Sharding
from trainkit.data.text.store import TokenStore
from trainkit.data.text.token_file import TokenFile
from trainkit.data.text.tokenising import Findings, Tokeniser
from trainkit.foundations import pulse


def index_tokens(tokeniser: Tokeniser, cache: Cache, shard: ShardFile) -> Parts:
    def write(path: Path) -> Parts:
        facts = tokeniser.write([shard], path)
        file = TokenFile(np.memmap(path, mode="r"))
        records = file.records
        columns = {name: _narrowed(records[name]) for name in ("tokens_end", "length", "labels", "split")}
        columns |= {"scored": records["scored"] > 0, "identity": records["identity"]}
        columns |= {"group": records["group"]} if records["group"].any() else {}
        kept = np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
        names = [key or str(number) for key, number in zip(file.keys, records["number"].tolist(), strict=True)]
        return {"records": np.asarray(kept), "facts": facts, "names": names}

    return cache.make_anew(key_of(shard, tokeniser.settings), shard.size, write)


class ShardTokens(TokenStore):
    def __init__(self, files: Sequence[ShardFile], tokeniser: Tokeniser, index: Index, options: ShardOptions) -> None:
        self.files, self.tokeniser, self.cache = files, tokeniser, index.cache
        self._facts = []
        self._verified: set[object] = set()
        labels, columns, token_count = JoinedLabels(), defaultdict(list), 0
        for shard in files:
            pulse.tick()
            records, facts = index.read(shard, "records", "facts")
            own = {name: records[name] for name in records.dtype.names}
            own.setdefault("group", np.zeros(len(records), np.int8))
            labels.add(labels_in(facts, own.pop("labels")))
            own["tokens_end"] = own["tokens_end"].astype(np.int64) + token_count
            for name, column in own.items():
                columns[name].append(column)
            token_count += int(records["tokens_end"][-1]) if len(records) else 0
            self._facts.append(facts | {"labels": None})
        entries = [
            Entry(key_of(shard, tokeniser.settings), facts["size"], functools.partial(tokeniser.write, [shard]))
            for shard, facts in zip(files, self._facts, strict=True)
        ]
        digests = [facts["digest"] for facts in self._facts]
        counts = list(map(len, columns["tokens_end"]))
        self.shards = ShardSet(
            files, counts, digests, dict(enumerate(entries)), self.cache, index, options.window, options.full_shuffle
        )
        self._records = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
        distinct, numbers = labels.whole()
        self.labels = Labels(distinct, _narrowed(numbers))
        self.findings = [Findings(**facts["findings"]) for facts in self._facts]
        self.fingerprint = f"{zlib.crc32(''.join(digests).encode()):08x}"
        self.breaks = self.shards.starts

    @property
    def records(self) -> Mapping[str, NDArray[Any]]:
        return self._records

    def part(self, number: int) -> TokenFile:
        """It is mapped only for a batch, so that the cache can evict it."""
        mapped = self.cache.mapped(self.shards.copies[number], self._verified)
        self._verified.add(mapped.stamp)
        file = TokenFile(mapped.array, self._facts[number])
        if file.digest != self._facts[number]["digest"]:
            self.cache.discard(self.shards.copies[number].key)
            raise self.shards.changed(number, "its text is not what it was")
        return file

    def place(self, row: int) -> str:
        return self.shards.name(row)

    def sharding(self, bounds: Indices) -> Sharding:
        return self.shards.sharding(bounds)


def _narrowed(numbers: NDArray[Any]) -> NDArray[Any]:
    """In the smallest signed type that holds them. None is below -1."""
    return numbers.astype(np.min_scalar_type(-1 - int(numbers.max(initial=0))))
