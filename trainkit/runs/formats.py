"""What checkpoints and weights files have in common: plain data, a `format` number and a `model`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainkit.foundations import files, tensor_files
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import map_tensors
from trainkit.runs.shard_files import ShardFiles
from trainkit.runs.upgrade import FORMAT, upgrade

_PLAIN = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size)


def write(path: Path, content: Mapping[str, Any]) -> None:
    with files.atomic_path(path) as temporary:
        try:
            torch.save({"format": FORMAT, **content}, temporary)
        except RuntimeError as error:  # how torch reports a failed write
            raise OSError(None, "the write failed") from error


def read(path: Path) -> dict[str, Any]:
    """For using the model. Of a sharded checkpoint, the optimizer's tensors stay on disk."""
    return with_whole_model(in_todays_form(tensor_files.read(path), path), path)


def with_whole_model(content: Any, path: Path) -> Any:
    """Anything but the record of a sharded checkpoint is left as it is."""
    if not isinstance(content, dict) or not {"format", "shards", "step", "model"} <= content.keys():
        return content
    return content | ShardFiles(path, content).filled_in({key: content.get(key) for key in ("model", "hooks")})


def in_todays_form(content: Any, path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise tensor_files.DamagedFile(f"{path} was not written by trainkit: it has no format number.")
    return upgrade("weights", content, path)


class Snapshots:
    """Copies a state to the CPU as data that `weights_only=True` loads.

    Each copy overwrites the last one's memory, which is much faster than getting new pages.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def take(self, state: Any, key: str = "") -> Any:
        copies: dict[Any, Tensor] = {}

        def copy(value: Any, key: str) -> Any:
            if isinstance(value, Tensor):
                if value.layout is not torch.strided:
                    return value.detach().cpu().clone()
                identity = (
                    value.data_ptr(),
                    value.shape,
                    value.stride(),
                    value.dtype,
                )  # tied weights stay tied
                if identity not in copies:
                    copies[identity] = self._buffer(value, key).copy_(value.detach())
                return copies[identity]
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, Mapping):
                return {copy(name, key): copy(item, f"{key}.{name}" if key else name) for name, item in value.items()}
            if type(value) in (list, tuple, set):
                return type(value)(copy(item, f"{key}.{position}") for position, item in enumerate(value))
            if type(value) in _PLAIN:
                return value
            raise UsageError(
                f"Cannot store {key}, a {type(value).__name__}: a state may hold only tensors, numbers, "
                "text, lists and dicts, so that it loads without running code."
            )

        return copy(state, key)

    def check(self, state: Any, key: str) -> None:
        """Refuse now what `take` would refuse at the first checkpoint."""
        self.take(map_tensors(state, lambda _: None), key)

    def _buffer(self, like: Tensor, key: str) -> Tensor:
        buffer = self._buffers.get(key)
        if buffer is None or (buffer.shape, buffer.dtype) != (like.shape, like.dtype):
            buffer = self._buffers[key] = torch.empty_like(like, device="cpu")
        return buffer
