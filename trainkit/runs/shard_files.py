"""The sharded tensors of a checkpoint: a safetensors file for each shard, in a folder beside the record.

In the record, each such tensor's place is held by its name in those files, its shape and its type.
"""

import hashlib
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainkit.foundations import dtensors, files, process, pulse, tensor_files
from trainkit.foundations.paths import is_utf8
from trainkit.foundations.tensor_files import DamagedFile

Manifest = dict[str, dict[str, Any]]
"""The `bytes` and `sha256` of each file, by its name. In the order of the names, the files hold the rows in order."""

_PLACEHOLDER = "_sharded_"
_CHUNK_BYTES = 1 << 22


def folder_of(record: Path, step: int) -> Path:
    """`record` may be `last.pt`."""
    return record.with_name(f"step-{step:08}.shards")


class Split(NamedTuple):
    record: dict[str, Any]
    rows: dict[str, Tensor]
    """This rank's, by name."""
    aliases: dict[str, str]
    """Names of tied weights, and the name under which each is stored."""


def split(state: Mapping[str, Any]) -> Split:
    """Take the sharded tensors out of a state. Only rank 0 can tell the aliases, as another may hold no rows."""
    rows: dict[str, Tensor] = {}
    aliases: dict[str, str] = {}
    first_names: dict[object, str] = {}

    def take_out(name: str, tensor: Any) -> Any:
        if not tensor.placements[-1].is_shard(0):  # such as an optimizer's sum over the rows
            return tensor.full_tensor()
        own = rows[name] = dtensors.local(tensor)
        first = first_names.setdefault((own.data_ptr(), own.shape), name)
        if first != name:
            aliases[name] = first
        return {_PLACEHOLDER: first, "shape": list(tensor.shape), "dtype": tensor.dtype}

    return Split(_replaced(state, dtensors.is_sharded, take_out), rows, aliases)


def write(folder: Path, shard: int, rows: Mapping[str, Tensor]) -> Manifest:
    """The name holds part of the hash, so that saving a step again spoils no file that its record names."""
    import safetensors.torch

    unnamed = folder / f".{shard}{files.PARTIAL}"
    with files.writing(folder):
        files.make_folder(folder)
        if is_utf8(unnamed):
            try:
                safetensors.torch.save_file(dict(rows), unnamed)
            except safetensors.SafetensorError as error:
                raise OSError(None, "the write failed") from error
        else:  # the library cannot open it
            unnamed.write_bytes(safetensors.torch.save(dict(rows)))
        shutil.copymode(folder, unnamed)  # the library makes it private to its owner
        unnamed.chmod(unnamed.stat().st_mode & 0o666)
        files.sync(unnamed)
        entry = _entry_of(unnamed)
        name = f"rank-{shard:05}-{entry['sha256'][:8]}.safetensors"
        unnamed.replace(folder / name)
        files.sync(folder)
    return {name: entry}


def prune(checkpoints: Path, kept_steps: Collection[int], step: int, manifest: Manifest) -> None:
    """Remove what no record names, once that of `step` is written. Other nodes may be removing the same."""
    kept = {folder_of(checkpoints / "last.pt", one) for one in kept_steps}
    current = folder_of(checkpoints / "last.pt", step)
    for folder in checkpoints.glob("step-*.shards"):
        if folder not in kept or (folder == current and not manifest):
            shutil.rmtree(folder, ignore_errors=True)
    for path in current.glob("*"):
        if path.name not in manifest:
            with suppress(OSError):  # it only takes room
                path.unlink()


class ShardFiles:
    """Those of one checkpoint. Each is verified once, and mapped into memory when rows are first needed from it."""

    def __init__(self, path: Path, record: Mapping[str, Any]) -> None:
        self._record = record
        self._folder = folder_of(path, record["step"])
        self._names = sorted(record["shards"])
        self._verified: set[str] = set()
        self._opened: dict[str, Mapping[str, Tensor]] = {}
        if any(Path(name).name != name for name in self._names):
            raise DamagedFile(f"{path} is damaged: it names files outside {self._folder.name}.")

    def verify(self) -> None:
        list(process.map_in_threads(self._verify, self._names))

    def filled_in(self, state: Any, like: Tensor | None = None) -> Any:
        """`state`, a part of the record, with its tensors: whole, or spread over the ranks as `like` is."""
        tied: dict[str, Tensor] = {}

        def fill_in(_name: str, placeholder: Mapping[str, Any]) -> Tensor:
            stored = _StoredTensor(
                self, placeholder[_PLACEHOLDER], torch.Size(placeholder["shape"]), placeholder["dtype"]
            )
            if stored.name not in tied:
                tied[stored.name] = stored[:] if like is None else dtensors.sharded_like(like, stored)
            return tied[stored.name]

        return _replaced(state, lambda value: isinstance(value, Mapping) and _PLACEHOLDER in value, fill_in)

    def pieces(self, name: str, rows: int, wanted: range) -> list[Tensor]:
        found = []
        for shard, file in enumerate(self._names):
            held = dtensors.rows_of(shard, len(self._names), rows)
            start, stop = max(held.start, wanted.start), min(held.stop, wanted.stop)
            if start < stop:
                found.append(self._open(file)[name][start - held.start : stop - held.start])
        return found

    def _open(self, name: str) -> Mapping[str, Tensor]:
        pulse.tick()
        if name not in self._opened:
            self._verify(name)
            self._opened[name] = tensor_files.read(self._folder / name)
        return self._opened[name]

    def _verify(self, name: str) -> None:
        path = self._folder / name
        if name in self._verified:
            return
        if not path.is_file():
            raise DamagedFile(f"{path} is missing, and the checkpoint beside its folder needs it.")
        if _entry_of(path) != self._record["shards"][name]:
            raise DamagedFile(f"{path} is damaged: its checksum does not match.")
        self._verified.add(name)


class _StoredTensor:
    def __init__(self, source: ShardFiles, name: str, shape: torch.Size, dtype: torch.dtype) -> None:
        self._source = source
        self.name = name
        self.shape = shape
        self._dtype = dtype

    def __getitem__(self, rows: slice) -> Tensor:
        pieces = self._source.pieces(self.name, self.shape[0], range(self.shape[0])[rows])
        return torch.cat(pieces) if pieces else torch.empty(0, *self.shape[1:], dtype=self._dtype)


def _entry_of(path: Path) -> dict[str, Any]:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            pulse.tick()
            digest.update(chunk)
        return {"bytes": file.tell(), "sha256": digest.hexdigest()}


def _replaced(value: Any, is_wanted: Callable[[Any], bool], change: Callable[[str, Any], Any], name: str = "") -> Any:
    """`change` gets each wanted value with its name, such as `optimizer/state/head.weight/exp_avg`."""
    if is_wanted(value):
        return change(name.removeprefix("/"), value)
    if isinstance(value, Mapping):
        return {key: _replaced(item, is_wanted, change, f"{name}/{key}") for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, is_wanted, change, f"{name}/{n}") for n, item in enumerate(value))
    return value
