"""Removes what earlier releases cached. Nothing reads it, and it would lie outside the limit."""

import re
from contextlib import suppress
from pathlib import Path

_SET = r".*-[0-9a-f]{16}"
_PARTIAL = r"\.[0-9a-f]{16}\.partial"
_LAYOUTS = [
    (_SET, "[0-9a-f]{16}|[0-9a-f]{20}", rf"pixels(\.bin|\.lock|{_PARTIAL})|survey\.npz"),
    ("text", _SET, rf"records|tokens|scored|texts|(index|characters)\.json|lock|{_PARTIAL}"),
    ("features", "[0-9a-f]{20}", rf"[0-9a-f]{{24}}\.(npz|lock)|{_PARTIAL}"),
    ("shards", r"[0-9a-f]{24}\.(shard|\d+\.partial(\.scratch)?)"),
    ("shards", "locks", r"[0-9a-f]{24}\.(fetch|pin)"),
    ("shard-index", r"[0-9a-f]{24}\.(npz|lock)"),
]
"""A pattern for each part of a path. They are exact, since `data.cache_dir` may hold the user's own files."""


def remove_old_caches(home: Path) -> None:
    for layout in _LAYOUTS:
        _remove(home, *layout)


def _remove(folder: Path, pattern: str, *rest: str) -> bool:
    """Whether any file went. A folder goes only if that has emptied it, and a hash is in its name."""
    removed = False
    with suppress(OSError):  # it only takes room
        for path in [path for path in folder.iterdir() if re.fullmatch(pattern, path.name)]:
            if not rest:
                path.unlink(missing_ok=True)
                removed = True
            elif _remove(path, *rest):
                removed = True
                if not any(path.iterdir()) and pattern != path.name:
                    path.rmdir()
    return removed
