"""BatchNorm over all ranks. torch's own converter drops whatever a subclass adds, such as timm's activations."""

import functools
import sys
from typing import Any

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from trainkit.foundations.errors import UsageError

_INSTANCE_NORMS = (
    nn.InstanceNorm1d,
    nn.InstanceNorm2d,
    nn.InstanceNorm3d,
    nn.LazyInstanceNorm1d,
    nn.LazyInstanceNorm2d,
    nn.LazyInstanceNorm3d,
)


def synchronize_batch_norms(model: nn.Module) -> nn.Module:
    """Make each BatchNorm of `model` a `SyncBatchNorm`, in place, and return `model`. A refusal changes nothing.

    The layers stay the same objects, with their tensors, modes and hooks. They also stay instances of their
    class, so code that freezes every `BatchNorm2d` still finds them.
    """
    layers = {name: layer for name, layer in model.named_modules() if _needs_synchronizing(layer)}
    for name, layer in layers.items():
        _refuse_if_unknown(name or "the model", layer)
    for layer in layers.values():
        layer.__class__ = _synchronized_class(layer.__class__)
        vars(layer)["process_group"] = None  # all ranks
    return model


def _needs_synchronizing(layer: nn.Module) -> bool:
    """Layers with fixed statistics, such as `FrozenBatchNorm2d`, have no `track_running_stats`."""
    is_norm = hasattr(layer, "track_running_stats") and hasattr(layer, "running_var")
    return is_norm and not isinstance(layer, (nn.SyncBatchNorm, *_INSTANCE_NORMS))


def _refuse_if_unknown(name: str, layer: nn.Module) -> None:
    if isinstance(layer, LazyModuleMixin):
        problem = "has no size yet. Give it one"
    elif "forward" in vars(layer) or _counterpart(type(layer)) is None:
        problem = "has a forward of its own, which would be lost. Derive it from torch.nn.SyncBatchNorm"
    else:
        return
    raise UsageError(f"trainer.sync_bn: {name} ({type(layer).__name__}) {problem}, or turn sync_bn off.")


def _counterpart(original: type[nn.Module]) -> type[nn.Module] | None:
    """The synchronized layer that computes what `original` does."""
    if original.forward is nn.BatchNorm2d.forward:  # the same function for any number of dimensions
        return nn.SyncBatchNorm
    timm_layers = sys.modules.get("timm.layers")  # a model with such a layer has imported it
    if timm_layers and original.forward is timm_layers.BatchNormAct2d.forward:
        return timm_layers.SyncBatchNormAct
    return None


@functools.cache
def _synchronized_class(original: type[nn.Module]) -> type[nn.Module]:
    def reduce(layer: nn.Module) -> tuple[Any, ...]:
        """Pickle cannot find a class that was made here by its name."""
        return _blank_layer, (original,), layer.__getstate__()

    counterpart = _counterpart(original)
    assert counterpart is not None
    return type(f"Sync{original.__name__}", (counterpart, original), {"__reduce__": reduce})


def _blank_layer(original: type) -> nn.Module:
    return object.__new__(_synchronized_class(original))
