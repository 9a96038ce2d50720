"""Tokenised samples as one entry of the cache: their arrays end to end, a record for each, and a table of contents."""

import functools
import hashlib
import json
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.columns.class_label import flagged, is_flags
from trainkit.data.splits import split_numbers
from trainkit.data.table import SampleTable
from trainkit.data.text.samples import Sample

Facts = dict[str, Any]
"""Plain values that describe a file. Its `digest` changes when its samples do."""

RECORD = np.dtype(
    [
        *((name, "<i8") for name in ("tokens_end", "text_end", "identity", "group", "number", "length")),
        *((name, "<i4") for name in ("scored", "labels", "file", "split")),
    ]
)
"""Stored runs know their shards by a checksum of these, so the layout is part of the format."""

_ALIGNMENT = 8
_DIGEST_LENGTH = 16
_TAIL = _DIGEST_LENGTH + 8


class TokenFile:
    """Over an entry's bytes."""

    def __init__(self, content: NDArray[np.uint8], facts: Facts | None = None) -> None:
        self._content = content
        self.digest = content[-_DIGEST_LENGTH:].tobytes().decode()
        size = int.from_bytes(content[-_TAIL:-_DIGEST_LENGTH].tobytes(), "little")
        self.facts = facts or json.loads(content[-_TAIL - size : -_TAIL].tobytes())

    @functools.cached_property
    def records(self) -> NDArray[Any]:
        return self.part("records", RECORD)

    @functools.cached_property
    def tokens(self) -> NDArray[Any]:
        return self.part("tokens", self.facts["token_type"])

    @functools.cached_property
    def keys(self) -> list[str | None]:
        """For each sample, its name in a tar."""
        return [json.loads(line) for line in self.part("keys", np.uint8).tobytes().splitlines()]

    def part(self, name: str, dtype: Any) -> NDArray[Any]:
        start, size = self.facts["spans"][name]
        return self._content[start : start + size].view(dtype)

    def sample(self, row: int) -> Sample:
        """Its arrays are copies, which keep no file mapped."""
        record, before = self.records[row], self.records[row - 1]
        span, text = (slice(before[end] if row else 0, record[end]) for end in ("tokens_end", "text_end"))
        loss_mask = self.part("scored", bool)
        return Sample(
            self.tokens[span].copy(),
            int(record["length"]),
            loss_mask[span].copy() if len(loss_mask) else None,
            self.part("texts", np.uint8)[text].tobytes().decode(),
            {name: self.part(name, dtype)[span].copy() for name, dtype in self.facts["token_fields"].items()},
        )


class TokenWriter(ExitStack):
    def __init__(self, destination: Path, vocab_size: int, token_fields: Mapping[str, str]) -> None:
        super().__init__()
        self._token_type = "<u2" if vocab_size <= 2**16 else "<u4"
        self._token_fields = dict(token_fields)
        self._labels: dict[tuple[str, ...] | None, int] = {}
        self._file = self.enter_context(destination.open("wb"))
        names = ["records", "tokens", "scored", "texts", *token_fields, "keys"]
        aside: Any = functools.partial(tempfile.TemporaryFile, dir=destination.parent)
        self._parts: dict[str, IO[bytes]] = {
            name: self._file if name == "tokens" else self.enter_context(aside()) for name in names
        }
        self._sizes = dict.fromkeys(names, 0)
        self._checksums = dict.fromkeys(names, 0)

    def add(self, table: SampleTable, samples: list[Sample], file: int) -> None:
        """A sample for each row of the table, which is of the file with that number."""
        labels = table["label"] if "label" in table else [()] * len(table)
        records = []
        for sample, row, key, group, label, split in zip(
            samples, table["row"], table["key"], table["group"], labels, split_numbers(table["split"]), strict=True
        ):
            self._append("tokens", np.asarray(sample.tokens, self._token_type).tobytes())
            self._append("scored", bytes(sample.loss_mask or ()))
            self._append("texts", sample.text.encode())
            self._append("keys", b"null\n" if key is None else json.dumps(key).encode() + b"\n")
            for name, dtype in self._token_fields.items():
                self._append(name, np.asarray(sample.per_token[name], dtype).tobytes())
            ends = self._sizes["tokens"] // np.dtype(self._token_type).itemsize, self._sizes["texts"]
            hashes = _hash_of(sample.identity), _hash_of(group) if group else 0
            scored = len(sample.tokens) if sample.loss_mask is None else sum(sample.loss_mask[1:])
            number = self._labels.setdefault(None if label is None else tuple(label), len(self._labels))
            records.append((*ends, *hashes, row - 1, sample.length, scored, number, file, split))
        self._append("records", np.array(records, RECORD).tobytes())

    def finish(self, facts: Facts) -> Facts:
        """Returns `facts` with the file's own."""
        spans = {"tokens": (0, self._sizes["tokens"])}
        for name, part in self._parts.items():
            if part is not self._file:
                self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
                spans[name] = self._file.tell(), self._sizes[name]
                part.seek(0)
                shutil.copyfileobj(part, self._file)
        parts = {name: (self._sizes[name], self._checksums[name]) for name in self._parts if name != "keys"}
        names = [flagged(one) if one and len(one) > 2 and is_flags(one) else one for one in self._labels]
        digest = hashlib.sha256(json.dumps([parts, names]).encode()).hexdigest()[:_DIGEST_LENGTH]
        facts = facts | {
            "spans": spans,
            "token_type": self._token_type,
            "token_fields": self._token_fields,
            "labels": list(self._labels),
            "digest": digest,
            "checksum": "".join(f"{self._checksums[name]:08x}" for name in ("tokens", "scored", *self._token_fields)),
        }
        contents = json.dumps(facts).encode()
        self._file.write(contents + len(contents).to_bytes(8, "little") + digest.encode())
        return facts | {"size": self._file.tell()}

    def _append(self, name: str, content: bytes) -> None:
        self._parts[name].write(content)
        self._sizes[name] += len(content)
        self._checksums[name] = zlib.crc32(content, self._checksums[name])


def _hash_of(text: str) -> int:
    """It decides a row's split, so it must never change."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little", signed=True)
