"""One spelling for names that people and programs write in several ways."""

import re
import unicodedata

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"))


def composed(name: str) -> str:
    """macOS spells an accented letter in two code points, and most other systems in one."""
    return unicodedata.normalize("NFC", name)


def simplified(name: str) -> str:
    """`File Name`, `file_name` and `filename` are one column name."""
    return re.sub(r"[\W_]", "", name.casefold())


def clean_cell(cell: str) -> str:
    """Without the padding and invisible marks that spreadsheets leave."""
    if not cell.isascii():
        cell = composed(cell.translate(_INVISIBLE).replace("\N{NO-BREAK SPACE}", " "))
    cell = cell.strip()
    is_kept_as_text = len(cell) > 2 and cell.startswith('="') and cell.endswith('"')  # keeps leading zeros
    return cell[2:-1] if is_kept_as_text else cell
