"""Building a model without its values, on the ranks that FSDP gives their shards from rank 0."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from trainkit.foundations.nested import tensors_in


def built_on_meta(build: Callable[[], nn.Module]) -> nn.Module:
    """With its parameters on the meta device, so that only one layer ever takes memory. Buffers are real.

    A model that cannot be built so, because its constructor needs the values, is built whole.
    """
    with suppress(Exception), register_module_parameter_registration_hook(_without_values):
        model = build()
        # Other tensors do not come from rank 0, and might be drawn differently when the layers draw nothing.
        held = tensors_in([list(vars(module).values()) for module in model.modules()])
        if set(held) <= {*model.parameters(), *(buffer for buffer in model.buffers() if not buffer.is_meta)}:
            return model
    return build()


def _without_values(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
    """One that is registered again is a tied weight, and must stay the same object."""
    return None if parameter.is_meta else nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)
