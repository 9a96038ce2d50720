"""A loss that must not count, but that a rank must still go backward through, because FSDP's collectives are there."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

_MARK = "trainkit.zero_loss"
_Gradients = Sequence[Tensor | None]


def zero_loss(outputs: Sequence[Tensor]) -> Any:
    """A zero whose backward pass goes where theirs would, and adds nothing. None without outputs."""
    if not outputs:
        return None
    # Multiplying by zero would keep a NaN.
    zeros = [torch.where(torch.zeros_like(output, dtype=torch.bool), output, 0).sum() for output in outputs]
    zero: Any = torch.stack([zero.float() for zero in zeros]).sum()
    if zero.grad_fn:
        zero.grad_fn.metadata[_MARK] = True
    for node in _nodes(zero, through_zeros=True):
        if node.next_functions:  # a parameter's own node outlives the pass
            node.register_hook(_keep_zero)
    return zero


def leaves_of(loss: Tensor | None, through_zeros: bool) -> list[Tensor]:
    """The tensors that will get a gradient."""
    return [node.variable for node in _nodes(loss, through_zeros) if hasattr(node, "variable")]


def _keep_zero(computed: _Gradients, received: _Gradients) -> _Gradients:
    """A node that receives only zeros passes on zeros. A mean over no targets would give 0 / 0."""
    flags = [gradient.any() for gradient in received if gradient is not None]
    if not flags:
        return computed
    is_needed = torch.stack([flag.to(flags[0].device) for flag in flags]).any()
    return tuple(None if one is None else torch.where(is_needed.to(one.device), one, 0) for one in computed)


def _nodes(loss: Tensor | None, through_zeros: bool) -> Iterator[Any]:
    waiting: list[Any] = [] if loss is None else [loss.grad_fn]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node not in seen and (through_zeros or _MARK not in node.metadata):
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node
