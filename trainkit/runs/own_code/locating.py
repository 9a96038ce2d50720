"""Where a module's source is, and whether it is the user's own. Nothing is imported to find out."""

import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trainkit.foundations.registry import may_be_the_users

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_TRAINKIT = Path(__file__).parents[2]


def homes_of(name: str) -> list[Path]:
    """The file or the package folders that importing this top-level name would use here."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations is not None:
        return [Path(folder).absolute() for folder in spec.submodule_search_locations]
    return [Path(spec.origin).absolute()] if spec.origin and spec.has_location else []


def file_in(homes: Sequence[Path], relative: str) -> Path | None:
    """Where these homes have a file such as `pkg/net.py` or `net.py`."""
    inner = relative.partition("/")[2]
    candidates = (home / inner if inner else home for home in homes)
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


def top_name(relative: str) -> str:
    return relative.partition("/")[0].removesuffix(".py")


def is_own(home: Path) -> bool:
    """An editable install is the user's own, as its files lie outside the libraries' folders."""
    if _LIBRARY_FOLDERS.intersection(home.parts):
        return False
    real = home.resolve()
    is_library = _LIBRARY_FOLDERS.intersection(real.parts) or real.is_relative_to(_standard_library())
    return not is_library and not _was_installed(home)


def is_users_file(name: str) -> bool:
    """For the file of a frame, which may also be `<string>` or `~`."""
    path = Path(name).absolute()
    return path.suffix == ".py" and not path.is_relative_to(_TRAINKIT) and is_own(path)


def may_be_own(name: str) -> bool:
    """By the top-level name alone."""
    is_pythons = name == "__main__" or name in sys.stdlib_module_names
    return name.isidentifier() and may_be_the_users(name) and not is_pythons


@functools.cache
def _standard_library() -> Path:
    return Path(sysconfig.get_path("stdlib")).resolve()


def _was_installed(home: Path) -> bool:
    """As by `pip install --target`, into a folder of any name."""
    for record in home.parent.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            lines = record.read_text(errors="replace").splitlines()
            if any(line.startswith((f"{home.name}/", f"{home.name},")) for line in lines):
                return True
    return False
