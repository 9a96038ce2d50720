"""Reads files of tensors without running any code that they hold."""

import json
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainkit.foundations import dtensors
from trainkit.foundations.errors import UsageError
from trainkit.foundations.out_of_memory import is_out_of_memory
from trainkit.foundations.paths import is_utf8
from trainkit.foundations.torch_internals import with_module_versions

_HEADER_LENGTH_BYTES = 8  # with which a safetensors file starts


class DamagedFile(UsageError):
    """Truncated, altered, or not a file of tensors at all."""


class TensorFile(NamedTuple):
    content: Any
    metadata: Mapping[str, str]
    """The text in a safetensors header. Other files have none."""


def read(path: Path, mapped: bool = False) -> Any:
    """With `mapped`, tensors are views of the file, and take memory only where they are read."""
    return read_with_metadata(path, mapped).content


def read_with_metadata(path: Path, mapped: bool = False) -> TensorFile:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    try:
        with path.open("rb") as file:
            start = file.read(_HEADER_LENGTH_BYTES + 1)
        if start.startswith(b"PK\3\4"):
            _verify_archive(path)
        elif start[_HEADER_LENGTH_BYTES:] == b"{":
            return _read_safetensors(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            mapped = mapped and is_utf8(path)
            return TensorFile(torch.load(path, map_location="cpu", weights_only=True, mmap=mapped), {})
    except DamagedFile:
        raise
    except PermissionError as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    except Exception as error:  # a damaged file can fail in any layer, and none says anything of use
        if is_out_of_memory(error):
            raise
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise UsageError(
                f"{path} holds Python objects, and loading them could run code. Save `model.state_dict()` instead."
            ) from None
        cause = ", or is not a weights file" if start else ": it is empty"
        raise DamagedFile(f"{path} is damaged{cause}.") from None


def _verify_archive(path: Path) -> None:
    """torch.load does not check the checksums that it wrote."""
    if not zipfile.is_zipfile(path):
        raise DamagedFile(f"{path} is damaged: its end is missing.")
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:
            raise DamagedFile(f"{path} is damaged: a checksum does not match.")


def _read_safetensors(path: Path) -> TensorFile:
    import safetensors.torch

    if not is_utf8(path):  # the library cannot open it, and so cannot map it into memory
        content = path.read_bytes()
        length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
        header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length])
        return TensorFile(safetensors.torch.load(content), header.get("__metadata__") or {})
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        return TensorFile({name: file.get_tensor(name) for name in names}, file.metadata() or {})


def read_state_dict(path: Path) -> dict[str, Tensor]:
    return state_dict_in(read(path), path)


def state_dict_in(content: Any, path: Path) -> dict[str, Tensor]:
    """The model's tensors from a trainkit file, a plain or wrapped state dict, or safetensors."""
    for key in "model", "state_dict", "model_state_dict":
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    found = content.items() if isinstance(content, Mapping) else ()
    if tensors := {str(name): value for name, value in found if isinstance(value, Tensor)}:
        return tensors
    raise UsageError(f"{path} holds no state dict.")


def load_state(module: nn.Module, state: Mapping[str, Any], strict: bool = True) -> None:
    """`load_state_dict` for a stored dict, which is plain. A sharded module takes its own rows."""
    if any(map(dtensors.is_sharded, module.parameters())):
        own = module.state_dict()
        state = {name: dtensors.fitted_to(own.get(name), value) for name, value in state.items()}
    module.load_state_dict(with_module_versions(state, module), strict)
