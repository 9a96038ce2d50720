"""Collects the user's own source files, by following imports from the modules that a run names."""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainkit.runs.own_code import imports, locating

MOST_BYTES = 5_000_000


@dataclass(frozen=True)
class SourceFile:
    path: Path
    content: bytes


class Sources:
    def __init__(self) -> None:
        self.files: dict[str, SourceFile] = {}
        """By the path that their module's name gives, such as `pkg/net.py`."""
        self.script: str | None = None
        """The one of `files` that was run as the program."""
        self.too_large: list[str] = []
        self._bytes = 0
        self._homes: dict[str, list[Path]] = {}
        self._followed: set[str] = set()

    def include(self, names: Iterable[str]) -> None:
        """These modules or import paths, and all that they import."""
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name not in self._followed:
                self._followed.add(name)
                waiting += self._add_script() if name == "__main__" else self._add_module(name)

    @contextmanager
    def including_what_loads(self) -> Iterator[None]:
        """For modules that no import statement leads to: a computed name, or a folder added to `sys.path`."""
        before = set(sys.modules)
        yield
        roots = {home.parent for homes in self._homes.values() for home in homes}
        loaded = [name for name in list(sys.modules) if name not in before] if roots else []
        unknown = {name.partition(".")[0] for name in loaded if not self._homes.get(name.partition(".")[0])}
        for top in unknown:
            self._homes[top] = [home for home in _own_homes(top) if _is_in_project(home, roots)]
        self._followed.difference_update(loaded)
        self.include(loaded)

    def digests(self) -> dict[str, str]:
        return {name: digest(file.content) for name, file in sorted(self.files.items())}

    def _add_module(self, name: str) -> Iterator[str]:
        """Add it with the packages around it, and yield what they import."""
        parts = name.split(".")
        if parts[0] == "__main__":
            yield "__main__"
            return
        if parts[0] not in self._homes:
            self._homes[parts[0]] = _own_homes(parts[0])
        homes = self._homes[parts[0]]
        for depth in range(1, len(parts) + 1) if homes else ():
            stem = "/".join(parts[:depth])
            for relative in f"{stem}/__init__.py", f"{stem}.py":
                if path := locating.file_in(homes, relative):
                    yield from self._add_file(relative, path)
                    break

    def _add_script(self) -> Iterator[str]:
        main = sys.modules["__main__"]
        if spec := getattr(main, "__spec__", None):  # python -m
            yield spec.name
            return
        path = Path(getattr(main, "__file__", "")).absolute()
        if path.suffix == ".py" and path.is_file() and locating.is_own(path):
            self.script = path.name
            self._homes["__main__"] = [path]
            yield from self._add_file(path.name, path)

    def _add_file(self, relative: str, path: Path) -> Iterator[str]:
        if relative in self.files or relative in self.too_large:
            return
        try:
            if self._bytes + path.stat().st_size > MOST_BYTES:
                self.too_large.append(relative)
                return
            content = path.read_bytes()
        except OSError:
            return  # importing it will say why
        self.files[relative] = SourceFile(path, content)
        self._bytes += len(content)
        package = relative.rpartition("/")[0].replace("/", ".")
        for name in imports.imported_by(content, package):
            if name == imports.ANY_MODULE:
                yield from _modules_under(path.parent, package) if package else ()
            else:
                yield name


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _own_homes(top: str) -> list[Path]:
    return list(filter(locating.is_own, locating.homes_of(top))) if locating.may_be_own(top) else []


def _is_in_project(home: Path, roots: Iterable[Path]) -> bool:
    """Libraries load code from caches too, which are hidden folders."""
    inner_paths = (home.relative_to(root) for root in roots if home.is_relative_to(root))
    return any(not any(part.startswith(".") for part in inner.parts) for inner in inner_paths)


def _modules_under(folder: Path, package: str) -> Iterator[str]:
    for entry in sorted(folder.iterdir()):
        if entry.stem.isidentifier() and entry.suffix == ".py" and entry.stem != "__init__":
            yield f"{package}.{entry.stem}"
        elif entry.name.isidentifier() and not entry.is_symlink() and (entry / "__init__.py").is_file():
            yield f"{package}.{entry.name}"
            yield from _modules_under(entry, f"{package}.{entry.name}")
