"""Finds which of a dict sample's tensors a task gives to its model, by watching it make the call."""

import inspect
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import nn

from trainkit.engine.undo import undoing_changes
from trainkit.foundations.nested import tensors_in
from trainkit.foundations.seeds import globals_preserved
from trainkit.tasks.base import Task


class _Called(BaseException):
    """Ends the step before any layer runs."""


def watched_inputs(task: Task, model: nn.Module, batch: Any) -> Any:
    """None unless the model is called with tensors of the batch as they are."""
    calls: list[dict[str, Any]] = []

    def watch(module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if module is model:
            calls.append(dict(zip(inspect.signature(model.forward).parameters, arguments, strict=False)) | keywords)
        raise _Called

    with undoing_changes([task]), ExitStack() as stack, globals_preserved(), torch.no_grad(), suppress(_Called):
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(watch, prepend=True, with_kwargs=True))
        task.train_step(model, batch)
    own = set(map(id, tensors_in(batch)))
    if not calls or not calls[0] or not all(id(value) in own for value in calls[0].values()):
        return None
    return next(iter(calls[0].values())) if len(calls[0]) == 1 else calls[0]
