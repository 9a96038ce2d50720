"""Calling a model whose input is not one tensor, and finding the scores in what it returns."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeGuard

from torch import Tensor, nn

from trainkit.foundations.nested import fields_of

LOGITS_AT_ONCE = 1 << 25
_SCORE_NAMES = ("logits", "out")


class Decoder(Protocol):
    """A language model that offers more than N×T×V logits for N×T tokens, which is all that one needs."""

    takes_packed: bool
    """Whether samples may share a row. Each begins where `position_ids` is 0, and must not see the others."""

    widest_row: int | None
    """The most tokens that such a row may have."""
    chunks_logits: bool
    """Whether its loss needs no more than `LOGITS_AT_ONCE`."""

    def __call__(
        self, input_ids: Tensor, *, scored: Tensor, targets: Tensor, position_ids: Tensor | None = None
    ) -> Tensor:
        """The cross-entropy of each of the K `targets`, at the K places in `scored`, which count along the rows."""

    def generate(
        self, prompts: Sequence[Tensor], choose: Callable[[Tensor], Tensor], max_tokens: int, stop_ids: Sequence[int]
    ) -> Tensor:
        """N×T new tokens. `choose` maps N×V logits to scores whose highest is taken."""


def is_decoder(model: Any) -> TypeGuard[Decoder]:
    """Not by `isinstance`, which would not look through the wrapper of `torch.compile`."""
    return hasattr(model, "takes_packed")


def call_model(model: Any, inputs: Any) -> Any:
    """A dict is passed as keywords, unless the model takes it whole."""
    if isinstance(inputs, Tensor) or not isinstance(inputs, Mapping) or _takes_whole(model, inputs):
        return model(inputs)
    return model(**inputs)


def scores_of(output: Any) -> Any:
    """The tensor in `{"logits": …}`, `{"out": …}` or an object with such a field. Anything else is left as it is."""
    if isinstance(output, Tensor):
        return output
    fields = fields_of(output) or {}
    for name in _SCORE_NAMES:
        found = fields.get(name, getattr(output, name, None))
        if isinstance(found, Tensor):
            return found
    return output


def _takes_whole(model: Any, keys: Collection[str]) -> bool:
    """Whether the model requires a first argument that none of the keys names."""
    if not isinstance(model, nn.Module):
        return False
    first = next(iter(inspect.signature(model.forward).parameters.values()), None)
    if first is None or first.kind in (first.VAR_POSITIONAL, first.VAR_KEYWORD):
        inner = list(model.children())  # a wrapper, such as torch.compile's, passes on whatever it gets
        return len(inner) == 1 and _takes_whole(inner[0], keys)
    return first.default is first.empty and first.name not in keys
