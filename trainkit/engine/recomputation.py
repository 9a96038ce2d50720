"""`trainer.activation_checkpointing`: a block keeps only its inputs, and runs again in the backward pass."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from trainkit.engine.blocks import blocks_of
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import map_tensors, tensors_in
from trainkit.foundations.seeds import globals_preserved
from trainkit.foundations.torch_internals import changes_to

Surrounding = Callable[[], AbstractContextManager[object]]


def recompute_activations(model: nn.Module, classes: str | Sequence[str] | None, device: torch.device) -> None:
    """No module is wrapped, so the names in the state dict stay."""
    blocks = blocks_of(model, classes)
    if not blocks:
        raise UsageError(
            "trainer.activation_checkpointing found no list of blocks in the model. Name their class in trainer.blocks."
        )
    if not any(any(block.children()) for block in blocks):
        terminal.warn("The model's blocks are single layers, so trainer.activation_checkpointing saves little.")
    for block in blocks:
        if not isinstance(block.forward, _Recomputed):
            block.forward = _Recomputed(block, device)  # type: ignore[method-assign]
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if getattr(config, "use_cache", None) is True:  # a transformers block would add its keys to the cache twice
            config.use_cache = False


@contextmanager
def around_second_runs(model: nn.Module, surrounding: Surrounding) -> Iterator[None]:
    blocks = [module.forward for module in model.modules() if isinstance(module.forward, _Recomputed)]
    for block in blocks:
        block.around_second_run = surrounding
    try:
        yield
    finally:
        for block in blocks:
            block.around_second_run = nullcontext


class _Recomputed:
    """A block's `forward`. It is an object and not a closure, so that a copy of the model runs its own blocks."""

    def __init__(self, block: nn.Module, device: torch.device) -> None:
        self._block = block
        self._forward = block.forward
        self._device = device
        self.around_second_run: Surrounding = nullcontext
        self._changes_its_inputs: bool | None = None
        """As one that begins with an in-place ReLU does. The first call shows it."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if not torch.is_grad_enabled():
            return self._forward(*arguments, **keywords)
        # torch replays the generators of those devices that it finds among the positional arguments.
        witness = torch.empty(0, device=self._device)
        given = arguments, keywords
        if torch.compiler.is_compiling():
            return checkpoint(self._run, witness, given, use_reentrant=False)

        kept = _KeptInputs(given, are_copied=self._changes_its_inputs is not False)
        first_run = [given]  # the caller's own, since it may count on changes to them

        def run(witness: torch.Tensor) -> Any:
            return self._run(witness, first_run.pop() if first_run else kept.as_they_were())

        before = _changes_to(given)
        result = checkpoint(run, witness, use_reentrant=False, context_fn=self._contexts)
        self._changes_its_inputs = self._changes_its_inputs or _changes_to(given) != before
        return result

    def _run(self, _witness: torch.Tensor, inputs: Any) -> Any:
        arguments, keywords = inputs
        return self._forward(*arguments, **keywords)

    def _contexts(self) -> tuple[Any, Any]:
        replay = _Replay(self._block, self.around_second_run)
        return replay.recording(), replay


class _KeptInputs:
    """For the second run, by when a list may have grown, as DenseNet's does."""

    def __init__(self, inputs: Any, are_copied: bool) -> None:
        self._each = torch.Tensor.clone if are_copied else lambda tensor: tensor
        self._inputs = map_tensors(inputs, self._each)
        self._changes = _changes_to(self._inputs)

    def as_they_were(self) -> Any:
        if _changes_to(self._inputs) != self._changes:
            raise UsageError(
                "trainer.activation_checkpointing needs a block's input again, but the model has since changed it in "
                "place. Write `x = x + block(x)`, and not `x += block(x)`."
            )
        return map_tensors(self._inputs, self._each)


def _changes_to(inputs: Any) -> list[int]:
    return [changes_to(tensor) for tensor in tensors_in(inputs)]


class _Replay:
    """Gives the second run what the first had, and keeps it from changing anything, such as BatchNorm's statistics.

    It is entered once for each backward pass, of which a gradient penalty has two.
    """

    def __init__(self, block: nn.Module, surrounding: Surrounding) -> None:
        self._modules = list(block.modules())
        self._surrounding = surrounding

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._generators = np.random.get_state(), random.getstate()
        self._buffers = [
            (module, name, buffer.clone())
            for module in self._modules
            for name, buffer in module.named_buffers(recurse=False)
        ]
        yield
        self._modes = [module.training for module in self._modules]  # BatchNorm's changes for a lone sample

    def __enter__(self) -> None:
        self._undo = ExitStack()
        self._undo.enter_context(self._surrounding())
        self._undo.enter_context(globals_preserved())
        np.random.set_state(self._generators[0])
        random.setstate(self._generators[1])
        for module, name, buffer in self._buffers:
            self._swap(module, name, buffer.clone())
        for module, training in zip(self._modules, self._modes, strict=True):
            self._swap(module, "training", training)

    def __exit__(self, *_error: object) -> None:
        self._undo.close()

    def _swap(self, module: nn.Module, name: str, value: Any) -> None:
        self._undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)
