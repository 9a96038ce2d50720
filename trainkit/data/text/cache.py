"""Tokenises a split's files once, into arrays on disk that ranks, workers and sweep trials map into memory."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.files.mapped import MappedBytes
from trainkit.data.split import Indices
from trainkit.data.text.samples import Sample
from trainkit.data.text.store import TokenStore
from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError

_LAYOUT_VERSION = 1
_PARTS = ("records", "tokens", "scored", "texts")
_MOST_PROBLEMS_KEPT = 100
RECORD = np.dtype(
    [
        ("tokens_end", "<i8"),
        ("text_end", "<i8"),
        ("identity", "<i8"),
        ("group", "<i8"),
        ("number", "<i8"),
        ("length", "<i8"),
        ("scored", "<i4"),
        ("labels", "<i4"),
        ("file", "<i4"),
        ("split", "<i4"),
    ]
)


class Entry(NamedTuple):
    """A sample and where it came from."""

    sample: Sample
    file: int
    number: int
    """Of its line or row."""
    identity: str = ""
    group: str = ""
    split: int = -1
    """Its place in `SPLITS`, if the row names one."""


class TokenCache(TokenStore):
    def __init__(self, folder: Path, index: dict[str, Any]) -> None:
        self._parts = {}
        for name, (size, _) in index["parts"].items():
            with (folder / name).open("rb") as file:
                self._parts[name] = MappedBytes(file, folder / name, size)
        self._token_type = index["token_type"]
        self._checksums = {name: checksum for name, (_, checksum) in index["parts"].items()}
        self.label_sets = [tuple(labels) for labels in index["label_sets"]]
        self.problems = index["problems"]
        self.problem_count = index["problem_count"]

    @property
    def records(self) -> NDArray[Any]:
        return self._array("records", RECORD)

    @property
    def tokens(self) -> NDArray[Any]:
        """Of all samples, end to end."""
        return self._array("tokens", self._token_type)

    @property
    def fingerprint(self) -> str:
        return f"{self._checksums['tokens']:08x}{self._checksums['scored']:08x}"

    def samples(self, rows: Indices) -> list[Sample]:
        return list(map(self.sample, rows.tolist()))

    def stretches(self, starts: Indices, ends: Indices) -> list[NDArray[Any]]:
        tokens = self.tokens
        return [tokens[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def sample(self, row: int) -> Sample:
        record = self.records[row]
        span = self._span(row, "tokens_end")
        scored = self._array("scored", bool)
        text = self._array("texts", np.uint8)[self._span(row, "text_end")].tobytes().decode()
        labels = self.label_sets[record["labels"]]
        return Sample(self.tokens[span], int(record["length"]), scored[span] if len(scored) else None, text, labels)

    def is_sound(self) -> bool:
        return all(part.checksum() == self._checksums[name] for name, part in self._parts.items())

    def _span(self, row: int, field: str) -> slice:
        ends = self.records[field]
        return slice(ends[row - 1] if row else 0, ends[row])

    def _array(self, name: str, dtype: Any) -> NDArray[Any]:
        array = self._parts[name].array
        if array is None:
            raise UsageError(f"The cache in {self._parts[name].path.parent} was removed. Run the command again.")
        return array.view(dtype)


def open_cache(
    home: Path, paths: Sequence[Path], settings: object, vocab_size: int, entries: Iterable[Entry | str]
) -> TokenCache:
    """`entries`, with a text for each bad row, are only read if no process has cached these files yet."""
    folder = folder_for(home, paths, settings)
    state = state_of(paths)
    if cache := _existing(folder, state):
        return cache
    with files.locked(folder / "lock"):
        if cache := _existing(folder, state):  # another process has written it meanwhile
            return cache
        if files.read_json(folder / "index.json").get("state") == state:
            terminal.say(f"The cache in {folder} is damaged, so it is built again.")
        files.clear_partials(folder)
        with ExitStack() as stack:
            temporary = {name: stack.enter_context(files.atomic_path(folder / name)) for name in _PARTS}
            opened = {name: stack.enter_context(path.open("wb")) for name, path in temporary.items()}
            index = write_parts(opened, vocab_size, entries) | {"state": state}
        files.write_json(folder / "index.json", index)
        return TokenCache(folder, index)


def folder_for(home: Path, paths: Sequence[Path], settings: object) -> Path:
    """The first file stands for the set, so that a set that grows replaces its earlier cache."""
    key = hashlib.sha256(ascii((_LAYOUT_VERSION, str(paths[0]), settings)).encode()).hexdigest()
    return home / "text" / f"{paths[0].stem[:40]}-{key[:16]}"


def state_of(paths: Sequence[Path]) -> str:
    found = [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in paths for stat in [path.stat()]]
    return hashlib.sha256(ascii(found).encode()).hexdigest()


def _existing(folder: Path, state: str) -> TokenCache | None:
    index = files.read_json(folder / "index.json")
    with suppress(OSError, ValueError, KeyError, TypeError):  # any part may be missing or cut short
        if index["state"] == state and (cache := TokenCache(folder, index)).is_sound():
            return cache
    return None


def write_parts(opened: Mapping[str, IO[bytes]], vocab_size: int, entries: Iterable[Entry | str]) -> dict[str, Any]:
    """`opened` has a file for the records, tokens, scored and texts. Returns what is needed to read them."""
    token_type = "<u2" if vocab_size <= 2**16 else "<u4"
    label_sets: dict[tuple[str, ...], int] = {}
    problems: list[str] = []
    problem_count = 0
    sizes = dict.fromkeys(_PARTS, 0)
    checksums = dict.fromkeys(_PARTS, 0)

    def append(name: str, content: bytes) -> None:
        opened[name].write(content)
        sizes[name] += len(content)
        checksums[name] = zlib.crc32(content, checksums[name])

    for entry in entries:
        if isinstance(entry, str):
            problem_count += 1
            problems += [entry] if len(problems) < _MOST_PROBLEMS_KEPT else []
            continue
        sample = entry.sample
        append("tokens", np.asarray(sample.tokens, token_type).tobytes())
        append("scored", bytes(sample.scored or ()))
        append("texts", sample.text.encode())
        record = (
            sizes["tokens"] // np.dtype(token_type).itemsize,
            sizes["texts"],
            _digest(entry.identity),
            _digest(entry.group) if entry.group else 0,
            entry.number,
            sample.length,
            len(sample.tokens) if sample.scored is None else sum(sample.scored[1:]),
            label_sets.setdefault(sample.labels, len(label_sets)),
            entry.file,
            entry.split,
        )
        append("records", np.array(record, RECORD).tobytes())
    return {
        "parts": {name: (sizes[name], checksums[name]) for name in _PARTS},
        "token_type": token_type,
        "label_sets": list(label_sets),
        "problems": problems,
        "problem_count": problem_count,
    }


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little", signed=True)
