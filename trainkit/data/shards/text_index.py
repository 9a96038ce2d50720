"""Tokenises a shard. The cache holds the tokens, and the index what it takes to find and verify them."""

import functools
import hashlib
import io
import json
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.cache import Cache, scratch_beside
from trainkit.data.cache import Entry as Copy
from trainkit.data.shards.index import Parts, key_of
from trainkit.data.shards.locating import ShardFile
from trainkit.data.shards.rows import Damaged
from trainkit.data.shards.text_rows import open_rows
from trainkit.data.text.cache import RECORD, Entry, write_parts
from trainkit.data.text.columns import MissingColumn
from trainkit.data.text.corpus import with_line_end
from trainkit.data.text.reading import Found, Reader
from trainkit.data.text.tokenizers import Tokenization
from trainkit.foundations import pulse

BLOCK_BYTES = 1 << 14
"""Each has a checksum. One for each sample would make a window read the whole of a long document."""


@dataclass(frozen=True)
class TextIndexer:
    """A shard's copy holds all its tokens, then whether each is scored, then the texts for the report."""

    reader: Reader
    tokenization: Tokenization
    cache: Cache

    @functools.cached_property
    def settings(self) -> str:
        return hashlib.sha256(ascii(("text", self.reader, asdict(self.tokenization))).encode()).hexdigest()

    def copy_of(self, shard: ShardFile, size: int) -> Copy:
        return Copy(key_of(shard, self.settings), size, functools.partial(self._write, shard))

    def __call__(self, shard: ShardFile) -> Parts:
        key = key_of(shard, self.settings)
        try:
            return self.cache.make_anew(key, shard.size, functools.partial(self._write, shard))
        except Damaged as error:
            return self._index(io.BytesIO(), [f"{shard.name}: the shard is damaged ({error})."], [])
        except MissingColumn as error:
            if shard.split != "test":
                raise
            return self._index(io.BytesIO(), [], [], lacks=str(error))

    def _write(self, shard: ShardFile, destination: Path) -> Parts:
        with open_rows(shard, scratch_beside(destination), self.reader.encoding) as rows:
            found = () if rows.is_empty else self.reader.parsed(rows, 0)
            entries = self.reader.tokenised(found, lambda _, number: rows.place(number), self.tokenization)
            with destination.open("w+b") as copy:
                return self._index(copy, entries, rows.keys)

    def _index(self, copy: IO[bytes], entries: Iterable[Entry | str], keys: list[str], lacks: str = "") -> Parts:
        written = io.BytesIO()
        with self._temporary_file() as scored, self._temporary_file() as texts:
            opened = {"records": written, "tokens": copy, "scored": scored, "texts": texts}
            facts = write_parts(opened, self.tokenization.tokenizer.vocab_size, entries)
            for part in scored, texts:
                part.seek(0)
                shutil.copyfileobj(part, copy)
        copy.seek(0)
        checksums = np.fromiter(map(zlib.crc32, iter(lambda: copy.read(BLOCK_BYTES), b"")), np.uint32)
        digest = hashlib.sha256(json.dumps([facts["parts"], facts["label_sets"]]).encode()).hexdigest()[:16]
        facts |= {"size": copy.tell(), "digest": digest, "lacks": lacks}
        facts["label_sets"] = list(map(json.dumps, facts["label_sets"]))
        records = np.frombuffer(written.getvalue(), RECORD)
        names = [keys[number] for number in records["number"].tolist()]
        return {"records": self._in_little_room(records), "checksums": checksums, "facts": facts, "names": names}

    def _in_little_room(self, records: NDArray[Any]) -> NDArray[Any]:
        """All that stays in memory of a shard's rows."""
        columns = {name: narrowed(records[name]) for name in ("tokens_end", "text_end", "length", "labels", "split")}
        columns |= {"scored": records["scored"] > 0, "identity": records["identity"]}
        if self.reader.group_column:
            columns["group"] = records["group"]
        dtype = [(name, column.dtype) for name, column in columns.items()]
        return np.asarray(np.rec.fromarrays(list(columns.values()), dtype))

    def _temporary_file(self) -> Any:
        return tempfile.TemporaryFile(dir=self.cache.folder)


@dataclass(frozen=True)
class CharacterIndexer:
    """Finds the characters of a shard, which must all be known before any is tokenised."""

    reader: Reader
    cache: Cache

    @property
    def settings(self) -> object:
        return "characters", self.reader

    def __call__(self, shard: ShardFile) -> Parts:
        key = key_of(shard, self.settings)
        try:
            return self.cache.make_anew(key, shard.size, functools.partial(self._find, shard))
        except (Damaged, MissingColumn):  # tokenising will name it
            return {"characters": ""}

    def _find(self, shard: ShardFile, destination: Path) -> Parts:
        """It leaves its copy empty, and only takes the cache's room while it reads."""
        characters: set[str] = set()
        with open_rows(shard, scratch_beside(destination), self.reader.encoding) as rows:
            for row in () if rows.is_empty else self.reader.parsed(rows, 0):
                pulse.tick()
                characters.update(with_line_end(row.parsed.content) if isinstance(row, Found) else "")
        return {"characters": "".join(sorted(characters))}


def narrowed(numbers: NDArray[Any]) -> NDArray[Any]:
    """In the smallest signed type that holds them. None is below -1."""
    return numbers.astype(np.min_scalar_type(-1 - int(numbers.max(initial=0))))
