"""Puts objects back as they were, for dry runs."""

import copy
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainkit.foundations import dtensors
from trainkit.foundations.nested import leaves


@contextmanager
def undoing_changes(
    objects: Iterable[object], stateful: Iterable[Any] = (), constants: Iterable[object] = ()
) -> Iterator[None]:
    """Afterwards the objects have the attributes that they had, and those have the contents that they had.

    That covers tensors, arrays, containers, random generators, modules, and instances of classes from the
    objects' own packages. Anything else in a `stateful` object is put back through its `state_dict`.
    No copy is made of `constants`.
    """
    states = [(one, copy.deepcopy(one.state_dict())) for one in stateful]
    memento = _Memento([*objects, *(one for one, _ in states)], constants)
    try:
        yield
    finally:
        memento.restore()
        for one, state in states:
            if not are_equal(one.state_dict(), state):
                one.load_state_dict(state)


def constant_parameters(model: nn.Module) -> set[nn.Parameter]:
    """Those that are frozen and that no checkpoint holds, such as LoRA's base. A run cannot depend on changing them."""
    frozen = {name: parameter for name, parameter in model.named_parameters() if not parameter.requires_grad}
    saved = model.state_dict() if frozen else {}
    return {parameter for name, parameter in frozen.items() if name not in saved}


class SavedBuffers:
    def __init__(self, roots: Iterable[nn.Module]) -> None:
        self._slots = [
            (module, name, buffer.clone())
            for root in roots
            for module in root.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """Each buffer as it is now, and as it was."""
        return [(getattr(module, name), saved) for module, name, saved in self._slots]

    def restore(self) -> None:
        for module, name, saved in self._slots:
            if (buffer := getattr(module, name)).shape == saved.shape:
                buffer.detach().copy_(saved)
            else:
                setattr(module, name, saved)


class _Memento:
    def __init__(self, roots: list[object], constants: Iterable[object]) -> None:
        self._own_packages = {_package_of(root) for root in roots} - {"trainkit", "torch"}
        self._undo: list[Callable[[], object]] = []
        seen = {id(one): one for one in constants}  # holds each value, so that its id is not reused
        waiting: list[Any] = [vars(root) for root in roots]
        while waiting:
            value = waiting.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                waiting += self._remember(value)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _remember(self, value: Any) -> Iterable[Any]:
        """Returns what the value holds."""
        if isinstance(value, dict | list | set | deque):
            self._undo.append(_refiller(value))
            return value.values() if isinstance(value, dict) else value
        if isinstance(value, tuple):
            return value
        if isinstance(value, Tensor) and value.layout is torch.strided and not value.is_meta:
            self._undo.append(_tensor_restorer(dtensors.local(value)))
        elif type(value) is np.ndarray and value.flags.writeable and value.flags.owndata:
            self._undo.append(_applied_later(lambda saved: np.copyto(value, saved), value.copy()))
        elif isinstance(value, torch.Generator | np.random.RandomState):
            self._undo.append(_applied_later(value.set_state, value.get_state()))
        elif isinstance(value, np.random.Generator):
            bits = value.bit_generator
            self._undo.append(_applied_later(lambda saved: setattr(bits, "state", saved), bits.state))
        elif type(value) is random.Random:
            self._undo.append(_applied_later(value.setstate, value.getstate()))
        elif isinstance(value, nn.Module) or (_package_of(value) in self._own_packages and hasattr(value, "__dict__")):
            return [vars(value)]
        return ()


def _applied_later(restore: Callable[[Any], object], saved: Any) -> Callable[[], object]:
    return lambda: restore(saved)


def _refiller(container: Any) -> Callable[[], None]:
    def contents() -> list[Any]:
        return [*container, *container.values()] if isinstance(container, dict) else list(container)

    saved = contents()

    def refill() -> None:
        now = contents()
        if len(now) == len(saved) and all(one is other for one, other in zip(now, saved, strict=True)):
            return  # it may be one that refuses any change
        container.clear()
        if isinstance(container, dict):
            for key, item in zip(saved, saved[len(saved) // 2 :], strict=False):
                container[key] = item
        else:
            (container.update if isinstance(container, set) else container.extend)(saved)

    return refill


def _tensor_restorer(tensor: Tensor) -> Callable[[], None]:
    saved = tensor.detach().to("cpu", copy=True)  # a second copy might not fit on the device

    def restore() -> None:
        if tensor.shape != saved.shape:  # as a quantisation observer's does
            tensor.data = saved.to(tensor.device)
        elif not torch.equal(tensor.detach().cpu(), saved):
            tensor.detach().copy_(saved)

    return restore


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def are_equal(state: Any, other: Any) -> bool:
    ours = dict(leaves(state))
    theirs = dict(leaves(other))
    return ours.keys() == theirs.keys() and all(_is_same_value(value, theirs[key]) for key, value in ours.items())


def _is_same_value(value: Any, other: Any) -> bool:
    if isinstance(value, Tensor):
        return isinstance(other, Tensor) and torch.equal(dtensors.local(value), dtensors.local(other))
    return bool(np.all(value == other))
