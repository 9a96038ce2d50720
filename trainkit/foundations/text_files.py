"""Text as editors and spreadsheets save it."""

import functools
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError

_MOST_BYTES_TO_DETECT = 32_000_000
_WESTERN = "cp1252"
# A short file fits most code pages equally well, so the library is offered only one of them.
_NARROW = ["utf_8", "utf_16", "utf_32", _WESTERN]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def read_text(path: Path, encoding: str | None = None, key: str | None = None) -> str:
    """Unicode or Windows-1252, unless `encoding` names another, with any line ends.

    `key` is the config key that gives `encoding`, where there is one.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    fix = f"name its encoding, as in {key}=cp1251" if key else "save it as UTF-8"
    text = _decode_as(path, content, encoding, key) if encoding else _decode(path, content, fix)
    if text is None or "\0" in text:
        raise UsageError(f"{path} is not a text file in {encoding or 'a known encoding'}. If it is text, {fix}.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_lines(
    path: Path, encoding: str | None = None, key: str | None = None, most_characters: int = -1
) -> Iterator[str]:
    """With their line ends. A large file is streamed, and must be UTF-8 unless `encoding` names another.

    A line of more than `most_characters` comes in pieces.
    """
    if not path.is_file() or path.stat().st_size <= _MOST_BYTES_TO_DETECT:
        yield from iter(functools.partial(io.StringIO(read_text(path, encoding, key)).readline, most_characters), "")
        return
    try:
        with path.open(encoding=encoding or "utf-8-sig") as file:
            yield from iter(functools.partial(file.readline, most_characters), "")
    except (OSError, UnicodeError, LookupError) as error:
        fix = f"Name its encoding, as in {key}=cp1251" if key else "Save it as UTF-8"
        raise UsageError(f"Cannot read {path}: {error}. {fix}.") from None


def _decode(path: Path, content: bytes, fix: str) -> str | None:
    from charset_normalizer import from_bytes

    # Paths and labels are not prose: however messy they look, that must not rule an encoding out.
    matches = from_bytes(
        content, threshold=math.inf, cp_isolation=_WIDE if b"\0" in content[:2] else _NARROW, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == _WESTERN, default=None)  # Unicode first
    if match is None:
        return None
    text = str(match)
    if match.encoding == _WESTERN and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text)):
        terminal.warn(f"{path} is not Unicode, and was read as Windows-1252 (cp1252). If {word[0]!r} is wrong, {fix}.")
    return text


def _decode_as(path: Path, content: bytes, encoding: str, key: str | None) -> str | None:
    try:
        return content.decode(encoding)
    except LookupError:
        raise UsageError(f"{key or path}: {encoding!r} is not an encoding. Some are cp1251, gbk and cp932.") from None
    except UnicodeError:
        return None
