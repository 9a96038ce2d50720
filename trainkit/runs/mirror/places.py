"""Where the cache keeps what is at a URL, and the way back for messages."""

from pathlib import Path
from urllib.parse import quote, unquote

from trainkit.foundations import terminal
from trainkit.foundations.paths import cache_folder

_NOT_NAMES = {".": "%2E", "..": "%2E%2E"}


def shown(path: Path) -> str:
    return url_of(path) or terminal.short_path(path)


def url_of(path: Path) -> str | None:
    """What a path in the cache stands for."""
    for start in root(), root().resolve():
        if path.is_relative_to(start) and len(parts := path.relative_to(start).parts) > 1:
            protocol, *rest = map(unquote, parts)
            return f"{protocol}://{'/' * (protocol == 'file')}{'/'.join(rest)}"
    return None


def root() -> Path:
    return cache_folder().absolute() / "runs"


def in_the_cache(url: str) -> Path:
    protocol, _, rest = url.rstrip("/").partition("://")
    parts = [quote(part, safe="=,+") for part in (protocol, *rest.split("/"))]
    return root().joinpath(*(_NOT_NAMES.get(part, part) for part in parts))
