"""Tensors whose rows are spread over the ranks, as FSDP leaves them. Each function takes plain tensors too.

They are recognised by their attributes, so that a run that shards nothing never imports DTensor.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def is_sharded(value: Any) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def local(tensor: Any) -> Any:
    """This rank's rows. They share the tensor's memory."""
    return tensor.detach().to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Any:
    """Collective, if it is sharded."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def rows_of(shard: int, shards: int, rows: int) -> range:
    """As `torch.chunk` cuts them: the last shards may be short, or empty."""
    each = math.ceil(rows / shards)
    return range(min(shard * each, rows), min((shard + 1) * each, rows))


def sharded_like(like: Any, source: Any) -> Any:
    """A copy of this rank's rows of `source`, spread as `like` is. `source` needs only a shape, and slicing."""
    mesh = like.device_mesh
    rows = rows_of(mesh.get_local_rank(mesh.ndim - 1), mesh.size(-1), source.shape[0])
    own = source[rows.start : rows.stop].to(like.device, copy=True, memory_format=torch.contiguous_format)
    return type(like).from_local(own, mesh, like.placements, shape=source.shape, stride=_strides(source.shape))


def fitted_to(like: Any, stored: Any) -> Any:
    """A stored tensor, cut up as `like` is. Anything else, such as a tensor of another shape, is left as it is."""
    is_whole = isinstance(stored, Tensor) and not is_sharded(stored)
    return sharded_like(like, stored) if is_whole and is_sharded(like) and stored.shape == like.shape else stored


def _strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
