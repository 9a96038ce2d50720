"""Batches, outputs and states: tensors and other values inside dicts, lists, tuples and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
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
    if (fields := fields_of(value)) is not None:
        return _with_fields(value, {name: map_tensors(item, change) for name, item in fields.items()})
    return value


def _with_fields(value: Any, fields: Mapping[Any, Any]) -> Any:
    changed = dict(value) if isinstance(value, Mapping) and not isinstance(value, MutableMapping) else copy.copy(value)
    for name, item in fields.items():
        if isinstance(changed, MutableMapping):
            changed[name] = item  # Hugging Face's outputs refuse `update`
        else:
            object.__setattr__(changed, name, item)  # it may be frozen
    return changed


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


def concatenated(batches: Sequence[Any], sizes: Sequence[int]) -> Any:
    """One batch with the samples of all, of which each has that many. Raises ValueError if their shapes differ."""
    first = batches[0]
    if isinstance(first, Tensor):
        if len(shapes := {tuple(batch.shape[1:]) for batch in batches}) > 1:
            raise ValueError(f"its samples have the shapes {min(shapes)} and {max(shapes)}")
        return torch.cat(list(batches)) if first.ndim else torch.stack(list(batches))
    if isinstance(first, list) and not all(map(_has_batched_items, batches, sizes)):
        return [item for batch in batches for item in batch]
    if isinstance(first, list | tuple):
        items = [concatenated(parts, sizes) for parts in zip(*batches, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
    if fields := fields_of(first):
        return _with_fields(
            first, {name: concatenated([(fields_of(one) or {})[name] for one in batches], sizes) for name in fields}
        )
    return first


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


def _has_batched_items(items: list[Any], size: int) -> bool:
    """As torch collates a tuple. Any other list has an entry for each sample."""
    tensors = tensors_in(items)
    return len(items) != size or (bool(tensors) and all(tensor.shape[:1] == (size,) for tensor in tensors))


def _holds_structure(item: Any) -> bool:
    if isinstance(item, tuple):
        return any(map(_holds_structure, item))
    return isinstance(item, Tensor | list) or fields_of(item) is not None
