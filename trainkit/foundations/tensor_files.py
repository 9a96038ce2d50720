"""Reads files of tensors without running any code that they hold."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.torch_internals import with_module_versions


class DamagedFile(UsageError):
    """Truncated, altered, or not a file of tensors at all."""


def read(path: Path) -> Any:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    try:
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{" and not start.startswith(b"PK"):
            from safetensors.torch import load_file

            return load_file(path)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:  # torch.load does not check the checksums it wrote
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile("a checksum does not match")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    except Exception as error:  # a damaged file can fail in any layer
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise UsageError(
                f"{path} holds Python objects, and loading them could run code. Save `model.state_dict()` instead."
            ) from None
        cause = str(error).partition("\n")[0][:80] if start else "it is empty"
        raise DamagedFile(f"{path} is damaged, or is not a weights file ({cause}).") from None


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The model's tensors from a trainkit file, a plain or wrapped state dict, or safetensors."""
    content = read(path)
    for key in "model", "state_dict", "model_state_dict":
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    found = content.items() if isinstance(content, Mapping) else ()
    if tensors := {str(name): value for name, value in found if isinstance(value, Tensor)}:
        return tensors
    raise UsageError(f"{path} holds no state dict.")


def load_state(module: nn.Module, state: Mapping[str, Any], strict: bool = True) -> None:
    """`load_state_dict` for a stored dict, which is plain."""
    module.load_state_dict(with_module_versions(state, module), strict)
