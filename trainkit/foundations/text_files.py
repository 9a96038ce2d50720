"""Text as editors and spreadsheets save it."""

import codecs
from pathlib import Path

from trainkit.foundations.errors import UsageError


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte-order mark, and with any line ends."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    for encoding in _likely_encodings(content):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    raise UsageError(f"{path} is not a text file in a known encoding. Save it as text in UTF-8.")


def _likely_encodings(content: bytes) -> tuple[str, ...]:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return ("utf-32",)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if content[:2].count(0) == 1:
        return ("utf-16-be" if content[0] == 0 else "utf-16-le",)
    return "utf-8", "cp1252"
