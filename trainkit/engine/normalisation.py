"""BatchNorm's special cases."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

_INSTANCE_NORMS = nn.InstanceNorm1d | nn.InstanceNorm2d | nn.InstanceNorm3d


def batch_norms(model: nn.Module) -> dict[str, Any]:
    """Those that keep running statistics, other libraries' included."""
    return {
        name: module
        for name, module in model.named_modules()
        if getattr(module, "track_running_stats", False)
        and hasattr(module, "running_var")
        and not isinstance(module, _INSTANCE_NORMS)
    }


@contextmanager
def tolerating_one_sample(*roots: nn.Module) -> Iterator[None]:
    """A layer that gets one value for each channel has no batch statistics; let it use its running ones."""
    found = (layer for root in roots for layer in batch_norms(root).values())
    layers = [layer for layer in found if layer.training and not isinstance(layer, nn.SyncBatchNorm)]

    def choose_mode(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        layer.training = inputs[0].numel() > inputs[0].shape[1]

    handles = [layer.register_forward_pre_hook(choose_mode) for layer in layers]
    try:
        yield
    finally:
        for layer, handle in zip(layers, handles, strict=True):
            handle.remove()
            layer.training = True
