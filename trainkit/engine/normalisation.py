"""BatchNorm's special cases."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm


def batch_norms(model: nn.Module) -> dict[str, BatchNorm]:
    """Those that keep running statistics."""
    return {n: m for n, m in model.named_modules() if isinstance(m, BatchNorm) and m.track_running_stats}


@contextmanager
def tolerating_one_sample(model: nn.Module) -> Iterator[None]:
    """A layer that gets one value for each channel has no batch statistics; let it use its running ones."""
    layers = [m for m in batch_norms(model).values() if m.training and not isinstance(m, nn.SyncBatchNorm)]

    def choose_mode(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        layer.training = inputs[0].numel() > inputs[0].shape[1]

    handles = [layer.register_forward_pre_hook(choose_mode) for layer in layers]
    try:
        yield
    finally:
        for layer, handle in zip(layers, handles, strict=True):
            handle.remove()
            layer.training = True
