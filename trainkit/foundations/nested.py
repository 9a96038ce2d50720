"""Batches, outputs and states: tensors and other values inside dicts, lists, tuples and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """The named parts of a mapping or a dataclass. None for anything else."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """A copy of the containers with `change` applied to each tensor. Other values pass through."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, list):
        return [map_tensors(item, change) for item in value]
    if isinstance(value, tuple):
        items = [map_tensors(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, item in value.items():  # Hugging Face's outputs refuse `update`
            changed[key] = map_tensors(item, change)
        return changed
    if fields := fields_of(value):
        instance = copy.copy(value)
        for name, item in fields.items():
            object.__setattr__(instance, name, map_tensors(item, change))  # it may be frozen
        return instance
    return value


def leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key. A list of strings is one value: it is a collated column."""
    if (fields := fields_of(value)) is not None:
        children: list[tuple[Any, Any]] = list(fields.items())
    elif isinstance(value, list | tuple) and any(map(_holds_structure, value)):
        children = list(enumerate(value))
    else:
        yield prefix, value
        return
    for key, child in children:
        yield from leaves(child, f"{prefix}.{key}" if prefix else str(key))


def tensors_in(value: Any) -> list[Tensor]:
    """In the order in which `map_tensors` meets them."""
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, Tensor)]


def to_device(value: Any, device: torch.device) -> Any:
    """Move to `device`. Copies to a CUDA device go through pinned memory, so the host does not wait."""
    if device.type != "cuda":
        return map_tensors(value, lambda tensor: _in_a_type_for(device, tensor).to(device))
    return map_tensors(value, lambda t: (t.pin_memory() if t.is_cpu else t).to(device, non_blocking=True))


def to_cpu(value: Any) -> Any:
    return map_tensors(value, lambda tensor: tensor.detach().cpu())


def _in_a_type_for(device: torch.device, tensor: Tensor) -> Tensor:
    """MPS has no float64, which is what torch collates Python's floats into."""
    return tensor.float() if tensor.dtype == torch.float64 and torch.empty(0, device=device).is_mps else tensor


def _holds_structure(item: Any) -> bool:
    if isinstance(item, tuple):
        return any(map(_holds_structure, item))
    return isinstance(item, Tensor | list) or fields_of(item) is not None
