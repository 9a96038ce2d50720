"""How long a rank waits for the others in each step. The rank that waits least is the one that they wait for."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from trainkit.foundations.group import Group


class _HostEvent:
    """What a CUDA event is to a GPU."""

    def record(self) -> None:
        self._milliseconds = 1000 * time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: "_HostEvent") -> float:
        return end._milliseconds - self._milliseconds


class Waits:
    def __init__(self, device: torch.device, group: Group) -> None:
        self._is_on_gpu = device.type == "cuda"
        self._group = group
        self._steps: list[tuple[float, list[tuple[Any, Any]]]] = []
        """Each with its seconds in the group's collectives, and the start and end of each wait for gradients."""
        self._spans: list[tuple[Any, Any]] = []
        self._counted_seconds = group.waited_seconds

    @contextmanager
    def timing_all_reduce(self, parameters: Sequence[nn.Parameter]) -> Iterator[None]:
        """The first layer gets its gradient last. What is left of the backward pass after that is waiting."""
        first = next((parameter for parameter in parameters if parameter.requires_grad), None)
        if first is None:
            yield
            return
        starts = []
        with first.register_hook(lambda _gradient: starts.append(self._event())):
            yield
        if starts:
            self._spans.append((starts[-1], self._event()))

    def end_step(self) -> None:
        # A GPU's host runs ahead, so its waiting costs nothing. What counts there is the GPU's own.
        on_host = 0.0 if self._is_on_gpu else self._group.waited_seconds - self._counted_seconds
        self._counted_seconds = self._group.waited_seconds
        self._steps.append((on_host, self._spans))
        self._spans = []

    def take(self) -> list[float]:
        """The seconds of each step since the last call. Waits for the device."""
        steps, self._steps = self._steps, []
        return [on_host + sum(_seconds(start, end) for start, end in spans) for on_host, spans in steps]

    def _event(self) -> Any:
        event = torch.cuda.Event(enable_timing=True) if self._is_on_gpu else _HostEvent()
        event.record()
        return event


def _seconds(start: Any, end: Any) -> float:
    end.synchronize()
    return start.elapsed_time(end) / 1000
