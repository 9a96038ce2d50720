"""From what the user typed to a path that the file system takes."""

import os
import re
from pathlib import Path

from trainkit.foundations.errors import UsageError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]*://")
_FOLDER = r"""[^/\s'",]+(?:(?<![.:;]) [^/\s'",]+){0,8}/"""
"""Its name may have spaces, but does not run on into another sentence."""
_FOLDERS_OF_A_PATH = re.compile(rf"""(?:(?<![^\s='"`(\[,])|(?<=://))/+(?:{_FOLDER})*(?=[^/\s'",])""")
_MOST_NAME_BYTES = 255


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def is_utf8(path: Path) -> bool:
    """The file system allows any bytes in a name, but some libraries do not."""
    return as_utf8(str(path)) == str(path)


def as_utf8(text: str) -> str:
    """With an escape for each byte of a file's name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def local_path(text: str | os.PathLike[str], key: str = "") -> Path:
    """`key` names the config key or flag, for messages."""
    where = f"{key}: " if key else ""
    if is_url(str(text)):
        raise UsageError(f"{where}{text} is a URL. Give a local path: download it or mount its storage first.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path raises for a name such as `~draft`)
    if "\0" in str(path) or any(len(os.fsencode(part)) > _MOST_NAME_BYTES for part in path.parts):
        raise UsageError(f"{where}{text} cannot be a path: a name holds at most {_MOST_NAME_BYTES} bytes, and no NUL.")
    return path


def cache_folder() -> Path:
    if "TRAINKIT_CACHE" in os.environ:
        return Path(os.environ["TRAINKIT_CACHE"])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainkit"


def with_ending(path: Path, ending: str) -> Path:
    """`path` with `ending` added to its name, which is cut short if both would not fit."""
    name = path.name
    while len(os.fsencode(name + ending)) > _MOST_NAME_BYTES:
        name = name[:-1]
    return path.with_name(name + ending)


def without_folders(text: object) -> str:
    """For what is made to be shared: each absolute path in `text` becomes `.../NAME`."""
    return _FOLDERS_OF_A_PATH.sub(".../", str(text))
