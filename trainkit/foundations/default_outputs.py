"""Where a file goes that the user did not name: never over one that trainkit did not write."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from trainkit.foundations import terminal

if TYPE_CHECKING:
    from PIL.PngImagePlugin import PngInfo

PNG_MARK = {"Software": "trainkit"}
_MARK_WITHIN_BYTES = 1 << 16
_MARKS = {
    ".png": re.compile(rb"tEXtSoftware\0trainkit"),
    ".html": re.compile('<meta name="generator" content="trainkit| · trainkit</title>'.encode()),
    ".csv": re.compile(rb"\Adir,.*,status,seconds\b"),  # a leaderboard's header
}


def default_output(path: Path) -> Path:
    """`path` if it is free or trainkit's own. Otherwise the first such among `NAME-2.EXT`, `NAME-3.EXT` and so on."""
    chosen = path
    number = 1
    while os.path.lexists(chosen) and not is_own(chosen):
        number += 1
        chosen = path.with_stem(f"{path.stem}-{number}")
    if chosen != path:
        terminal.say(f"trainkit did not write {terminal.short_path(path)}, so it is kept, and {chosen.name} is used.")
    return chosen


def is_own(path: Path) -> bool:
    mark = _MARKS.get(path.suffix.lower())
    if mark is None or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return bool(mark.search(file.read(_MARK_WITHIN_BYTES)))
    except OSError:
        return False


def png_mark() -> "PngInfo":
    """Pass it to `Image.save` as `pnginfo`, so that a later command may replace the file."""
    from PIL.PngImagePlugin import PngInfo

    mark = PngInfo()
    for key, text in PNG_MARK.items():
        mark.add_text(key, text)
    return mark
