"""A model's blocks: the parts that FSDP gathers one at a time, and that activation checkpointing runs again."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from torch import nn

from trainkit.foundations.errors import UsageError, suggest

_STACKS = nn.ModuleList | nn.Sequential | nn.ModuleDict


def blocks_of(model: nn.Module, classes: str | Sequence[str] | None) -> list[nn.Module]:
    """In the order of their definition; none lies within another. `classes` is `trainer.blocks`."""
    if classes is not None:
        return _named(model, [classes] if isinstance(classes, str) else classes)
    stacked = {item for stack in model.modules() if isinstance(stack, _STACKS) for item in stack.children()}
    stacked = {item for item in stacked if _can_be_called(item) and _has_matrices(item)}
    composites = {item for item in stacked if any(item.children())}

    def is_block(module: nn.Module) -> bool:
        """A stage that holds a stack of like blocks is not one itself."""
        inner = Counter(type(item) for item in module.modules() if item is not module and item in composites)
        return module in composites and max(inner.values(), default=0) < 2

    return _outermost(model, is_block) or _outermost(model, stacked.__contains__)


def _named(model: nn.Module, classes: Sequence[str]) -> list[nn.Module]:
    present = {type(module).__name__ for module in model.modules() if module is not model and _can_be_called(module)}
    for name in classes:
        if name not in present:
            raise UsageError(f"trainer.blocks: the model has no layer of the class {name}. {suggest(name, present)}")
    return _outermost(model, lambda module: type(module).__name__ in classes)


def _outermost(model: nn.Module, is_wanted: Callable[[nn.Module], bool]) -> list[nn.Module]:
    def within(parent: nn.Module) -> Iterator[nn.Module]:
        for child in parent.children():
            yield from [child] if is_wanted(child) else within(child)

    return list(dict.fromkeys(within(model)))


def _can_be_called(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward


def _has_matrices(module: nn.Module) -> bool:
    return any(parameter.ndim > 1 for parameter in module.parameters())
