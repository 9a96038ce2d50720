"""Text as editors and spreadsheets save it: Unicode, unless the user names another encoding."""

import functools
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from trainkit.foundations.errors import UsageError


class _Nul(UnicodeError):
    """With the number of its line. Naming an encoding would not help."""


def read_text(path: Path, encoding: str | None = None, key: str | None = None) -> str:
    """`key` is the config key or flag that gives `encoding`, where there is one."""
    return "".join(read_lines(path, encoding, key))


def read_lines(
    path: Path, encoding: str | None = None, key: str | None = None, most_characters: int = -1
) -> Iterator[str]:
    """With their line ends, as `\\n`. A line of more than `most_characters` comes in pieces."""
    try:
        with path.open("rb") as file:
            yield from decoded_lines(file, encoding, most_characters)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except _Nul as error:
        raise UsageError(f"{path} is not text, as line {error} has a NUL character. Remove that.") from None
    except UnicodeError:
        raise UsageError(f"{path} {not_text(encoding, key)}") from None


def decoded_lines(file: IO[bytes], encoding: str | None, most_characters: int = -1) -> Iterator[str]:
    """Raises UnicodeError."""
    encoding = encoding or json.detect_encoding(file.read(4))  # tells UTF-8, UTF-16 and UTF-32 apart
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise UsageError(f"{encoding!r} is not an encoding. Some are cp1252, cp1251, gbk and cp932.") from None
    with text:
        ended = 0
        for number, line in enumerate(iter(functools.partial(text.readline, most_characters), "")):
            if "\0" in line:
                raise _Nul(ended + 1)
            ended += line.endswith("\n")
            yield (line if number else line.lstrip("\ufeff")).removesuffix("\x1a")


def not_text(encoding: str | None, key: str | None) -> str:
    """The rest of a sentence about bytes that could not be decoded. No library can tell their encoding reliably."""
    fix = f", or name its encoding: {key}=cp1252 for Western European text, cp1251 for Cyrillic" if key else ""
    return f"is not text in {encoding or 'Unicode'}. Save it as UTF-8{fix}."
