"""A model's output layer, and the features that go into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model

DenseOrConvolution = (
    nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
)


def find_head(model: nn.Module) -> nn.Module:
    """The output layer: timm's classifier, or else the last dense or convolution layer."""
    if hasattr(model, "get_classifier") and isinstance(head := model.get_classifier(), nn.Module):  # type: ignore[operator]
        return head
    layers = [module for module in model.modules() if isinstance(module, DenseOrConvolution)]
    return layers[-1] if layers else nn.Identity()


@contextmanager
def watching_the_head(model: nn.Module) -> Iterator[list[Tensor]]:
    """Yields a list that gets what goes into the model's head, as a row for each sample."""
    seen: list[Tensor] = []
    with find_head(model).register_forward_pre_hook(lambda _head, given: seen.append(given[0].flatten(1))):
        yield seen
    if not seen:
        raise UsageError("Features are the input of a model's last dense layer, and this model does not end in one.")


def features_of(model: nn.Module, inputs: Any) -> Tensor:
    with watching_the_head(model) as seen:
        call_model(model, inputs)
    return seen[-1]
