"""A second model, for an average of the weights."""

import copy
import pickle
from collections.abc import Mapping
from typing import Any

from torch import nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import tensors_in


def copy_of(model: nn.Module, substitutes: Mapping[int, Any] | None = None) -> nn.Module:
    """`substitutes` stand in for the objects with those ids."""
    # `deepcopy` refuses a tensor that was computed from parameters, as weight norm's or a cached output is.
    computed = [t for module in model.modules() for t in tensors_in(list(vars(module).values())) if not t.is_leaf]
    try:
        return copy.deepcopy(
            model, {id(tensor): tensor.detach().clone() for tensor in computed} | {**(substitutes or {})}
        )
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The EMA needs a copy of the model, and copy.deepcopy failed: {str(error).splitlines()[0][:200]}\n"
            "Give the model a __deepcopy__ that shares what cannot be copied, or remove the hook."
        ) from None
