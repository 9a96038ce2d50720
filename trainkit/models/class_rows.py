"""The rows of a model's heads, which belong to one class each."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from trainkit.foundations.errors import UsageError, listing

Dimensions = dict[str, list[int]]
"""By a tensor's name, its dimensions whose size follows the number of classes."""


def match(stored: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """The stored row of each class that has one. Classes with the same name are paired in order."""
    unpaired: dict[str, deque[int]] = defaultdict(deque)
    for row, name in enumerate(stored):
        unpaired[name].append(row)
    return {row: unpaired[name].popleft() for row, name in enumerate(classes) if unpaired[name]}


def that_differ(model: nn.Module, wider: nn.Module) -> Dimensions:
    """`wider` is the same architecture with more classes."""
    others = wider.state_dict()
    found = {}
    for name, tensor in model.state_dict().items():
        if isinstance(tensor, Tensor) and name in others and tensor.shape != others[name].shape:
            sizes = enumerate(zip(tensor.shape, others[name].shape, strict=False))
            found[name] = [dimension for dimension, (size, other) in sizes if size != other]
    return found


def by_size(model: nn.Module, state: Mapping[str, Tensor], stored_count: int, count: int) -> Dimensions:
    """For a model whose number of classes is written into it: the layers with that many outputs."""
    layers = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and len(layer.weight) == count
    ]
    prefixes = [f"{name}." if name else "" for name in layers]
    heads = [prefix for prefix in prefixes if len(state.get(f"{prefix}weight", ())) == stored_count]
    if len(heads) > 1 and stored_count == count:
        raise UsageError(
            f"init_from has other classes, and any of the layers {listing(layers)} could be the head. "
            "Let the model take `num_classes` from the data, so that its heads can be told from the rest."
        )
    return {f"{prefix}{name}": [0] for prefix in heads for name in ("weight", "bias")}


def carried_over(
    stored: Tensor, initial: Tensor, dimensions: Sequence[int], rows: Mapping[int, int], stored_count: int, count: int
) -> Tensor | None:
    """`initial` with the stored row of each class in `rows`. None if the tensors do not have one row a class."""
    expected = [stored_count if dimension in dimensions else size for dimension, size in enumerate(initial.shape)]
    if list(stored.shape) != expected or any(initial.shape[dimension] != count for dimension in dimensions):
        return None
    sources = torch.tensor([rows.get(row, 0) for row in range(count)])
    is_known = torch.tensor([row in rows for row in range(count)])
    result = stored.to(initial.dtype)
    for dimension in dimensions:
        result = result.index_select(dimension, sources)
    for dimension in dimensions:
        shape = [count if other == dimension else 1 for other in range(initial.ndim)]
        result = torch.where(is_known.view(shape), result, initial.cpu())
    return result
