from typing import Any

import torch
from torch import nn


class Frozen:
    """A model that a task only consults, such as a teacher. Keep it directly in an attribute, and call it.

    The engine puts it on the device, or shards it. It runs in eval mode and without gradients, and is never
    trained, averaged or saved. So the task's constructor must build it with the same weights each time.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model = model.eval().requires_grad_(False)

    @torch.no_grad()
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)


def frozen_models(task: nn.Module) -> list[nn.Module]:
    """Each once, in the same order on every rank."""
    attributes = (value for module in task.modules() for value in vars(module).values())
    return list(dict.fromkeys(value.model for value in attributes if isinstance(value, Frozen)))
