"""A command's results replace a file only if trainkit wrote it, and it has not changed since.

Each folder of results has a hidden record, with a line of checksum and name for each file that was written there.
"""

import functools
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError

RECORD = ".trainkit-outputs"
_CHUNK_BYTES = 1 << 20


@contextmanager
def replacing(path: Path, syncs: bool = True) -> Iterator[Path]:
    """As `files.atomic_path`, for a result."""
    with files.atomic_path(path, syncs) as temporary:
        yield temporary
        entry = _entry(temporary, path.name)
        refuse_to_replace(path)  # it may have been edited while the command ran
        # Before the file appears, and beside the earlier line, so that a kill leaves neither version unknown.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(path.with_name(RECORD), flags, 0o666), "ab") as record:
            record.write(entry + b"\n")


def write_text(path: Path, text: str, syncs: bool = True) -> None:
    with replacing(path, syncs) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def refuse_to_replace(path: Path, flag: str = "") -> None:
    if not is_replaceable(path):
        raise UsageError(
            f"{f'{flag}: ' if flag else ''}{path} would be lost: it has changed since trainkit wrote it, "
            "or trainkit did not write it. Choose another name, or delete it."
        )


def default_output(path: Path) -> Path:
    """For a file that the user did not name: the first replaceable one of `path`, `NAME-2.EXT` and so on."""
    chosen = path
    number = 1
    while not is_replaceable(chosen):
        number += 1
        chosen = path.with_stem(f"{path.stem}-{number}")
    if chosen != path:
        shown = terminal.short_path(path)
        terminal.say(f"{shown} is not as trainkit wrote it, so it is kept, and {chosen.name} is used.")
    return chosen


def is_replaceable(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    record = path.absolute().with_name(RECORD)
    if not (path.is_file() and record.is_file()):
        return False
    try:
        entry = _entry(path, path.name)
        if entry not in _entries_in(record):
            _entries_in.cache_clear()
        return entry in _entries_in(record)
    except OSError:
        return False


@functools.cache
def _entries_in(record: Path) -> set[bytes]:
    """Cached, as a folder may get a file for each of a million images."""
    return set(record.read_bytes().splitlines())


def _entry(content: Path, name: str) -> bytes:
    digest = hashlib.sha256()
    with content.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return f"{digest.hexdigest()} {json.dumps(name)}".encode()
