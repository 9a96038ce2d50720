"""The files under a URL, by their relative names. Each appears whole or not at all."""

import hashlib
import posixpath
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.foundations import files, pulse, remote

_ATOMIC = {"s3", "gs", "abfs"}
"""Object stores. They show an upload only once it is complete, and have no folders to make."""


class Entry(NamedTuple):
    size: int
    stamp: str
    """What the store says of the file: its size, and its ETag or times if it has any."""
    version: str
    """Changes when the file does, and every time if the store does not tell."""


class Store:
    def __init__(self, url: str, key: str = "") -> None:
        self.url = url
        self._fs, root = remote.file_system(url, key)
        self._root = root.rstrip("/")
        protocols = self._fs.protocol
        self._protocols = [protocols] if isinstance(protocols, str) else protocols
        self._is_atomic = not _ATOMIC.isdisjoint(self._protocols)

    def is_file(self) -> bool:
        with self._reaching(), suppress(FileNotFoundError):
            return self._fs.info(self._root)["type"] == "file"
        return False

    def entry(self) -> Entry:
        """Of a URL that is a file itself, whose name is then ""."""
        with self._reaching():
            return _entry(self._fs.info(self._root))

    def listing(self) -> dict[str, Entry]:
        found: dict[str, Any] = {}
        with self._reaching(), suppress(FileNotFoundError):
            found = self._fs.find(self._root, detail=True)
        start = f"{self._root.lstrip('/')}/"
        inside = {path.lstrip("/"): info for path, info in found.items() if path.lstrip("/").startswith(start)}
        named = {path.removeprefix(start): info for path, info in inside.items()}
        return {name: _entry(info) for name, info in named.items() if _is_plain(name)}

    def read(self, name: str) -> bytes | None:
        with self._reaching(), suppress(FileNotFoundError):
            return self._fs.cat_file(self._path(name))
        return None

    def digest(self, name: str) -> str | None:
        """Reads the file back."""
        digest = hashlib.sha256()
        with self._reaching(), suppress(FileNotFoundError), self._fs.open(self._path(name), "rb") as file:
            while block := file.read(1 << 24):
                digest.update(block)
            return digest.hexdigest()
        return None

    def write(self, name: str, content: bytes) -> None:
        self._create(name, lambda path: self._fs.pipe_file(path, content))

    def upload(self, source: Path, name: str) -> None:
        self._create(name, lambda path: self._fs.put_file(str(source), path))

    def duplicate(self, original: str, name: str) -> bool:
        """Within the store, so that nothing travels. False if the store cannot."""
        try:
            self._create(name, lambda path: self._fs.cp_file(self._path(original), path))
        except remote.StoreFailed:
            return False
        return True

    def download(self, name: str, target: Path) -> None:
        from fsspec.callbacks import Callback

        ticking = Callback(hooks={"pulse": lambda *_, **__: pulse.tick()})
        with files.atomic_path(target) as temporary, self._reaching():
            self._fs.get_file(self._path(name), str(temporary), callback=ticking)

    def remove(self, names: Collection[str]) -> None:
        with self._reaching():
            for name in names:
                with suppress(FileNotFoundError):
                    self._fs.rm_file(self._path(name))
            for folder in () if self._is_atomic else set(filter(None, map(posixpath.dirname, names))):
                with suppress(OSError):  # it is not empty
                    self._fs.rmdir(self._path(folder))

    def _create(self, name: str, write: Callable[[str], object]) -> None:
        path = self._path(name)
        with self._reaching():
            if self._is_atomic:
                write(path)
                return
            if "file" in self._protocols and not self._fs.isdir(around := posixpath.dirname(self._root)):
                raise OSError(f"there is no folder {around}. Mount it, or create it.")  # or this disk would fill in
            folder = posixpath.dirname(path)
            temporary = f"{folder}/.{uuid.uuid4().hex[:16]}{files.PARTIAL}"
            self._fs.makedirs(folder, exist_ok=True)
            write(temporary)
            self._fs.mv(temporary, path)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            with remote.reaching(self.url):
                yield
        except remote.StoreFailed:
            if not self._is_atomic:  # such a driver keeps one connection, and never opens it again
                self._fs.clear_instance_cache()
                with suppress(remote.StoreFailed):
                    self._fs, _ = remote.file_system(self.url)
            raise


def joined(url: str, name: str) -> str:
    return f"{url.rstrip('/')}/{name}"


def _is_plain(name: str) -> bool:
    """A store allows names that would lead out of the folder which they are downloaded to."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def _entry(info: dict[str, Any]) -> Entry:
    signs = [info.get(key) for key in ("size", "ETag", "etag", "generation", "mtime", "modify", "blob_id", "created")]
    is_telling = any(signs[1:])
    return Entry(info.get("size") or 0, str(signs), str(signs) if is_telling else uuid.uuid4().hex)
