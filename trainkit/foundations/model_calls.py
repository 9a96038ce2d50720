"""Calling a model whose input is not one tensor, and finding the scores in what it returns."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor, nn

from trainkit.foundations.nested import fields_of

_SCORE_NAMES = ("logits", "out")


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
