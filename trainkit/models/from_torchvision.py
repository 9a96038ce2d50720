import functools
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, nearest
from trainkit.foundations.tensor_files import read_state_dict
from trainkit.models.published_head import PublishedHead
from trainkit.models.transfer import downloading

# These keep auxiliary classifiers, and a normalisation of their own, unless told otherwise.
_INCEPTIONS = ("googlenet", "inception_v3")


def torchvision_model(
    num_classes: int,
    in_channels: int = 3,
    input_shape: tuple[int, ...] | None = None,
    restoring: bool = False,
    name: str = "resnet18",
    pretrained: bool | str = False,
    weights: str | None = None,
    options: dict[str, Any] | None = None,
    classes: Sequence[str] = (),
) -> nn.Module:
    """Any torchvision classifier or segmenter, with a head for the data's classes.

    Args:
        name: torchvision's name for the model.
        pretrained: true for the default published weights, or their name, such as IMAGENET1K_V1.
        weights: A local file with those weights, instead of a download.
        options: Further arguments of the model's builder, such as `aux_loss`.
    """
    from torchvision import models

    published = _published(name, pretrained)
    arguments: dict[str, Any] = {"num_classes": num_classes}
    if name in models.list_models(models.segmentation):
        arguments["weights_backbone"] = None
    elif name in _INCEPTIONS:
        arguments |= {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_") and input_shape:
        arguments["image_size"] = input_shape[-1]
    arguments |= options or {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = models.get_model(name, **arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise UsageError(f"Cannot build {name} with {arguments}: {error}") from None
    if (pretrained or weights) and not restoring:
        if weights:
            state = read_state_dict(Path(weights).expanduser())
        else:
            with downloading(name):
                state = published.get_state_dict(progress=terminal.console().is_terminal, weights_only=True)
        source = f"model.weights={weights}" if weights else str(published)
        wider = functools.partial(models.get_model, name, **arguments | {"num_classes": num_classes + 1})
        by_name = PublishedHead(published.meta["categories"], classes if len(classes) == num_classes else ())
        by_name.load_with_the_rest(model, wider, _with_current_names(name, state), source)
    if (pretrained or weights) and name in _INCEPTIONS:
        model.transform_input = in_channels == 3
    if name.startswith(("alexnet", "vgg")):
        model.avgpool = _GridPool(model.avgpool.output_size)
    if in_channels != 3:
        _adapt_first_convolution(model, in_channels)
    model.channels_last = True
    return model


def expected_input(name: str = "resnet18", pretrained: bool | str = False, **_others: Any) -> dict[str, Any]:
    """The preprocessing that the published weights were trained with."""
    preset = _published(name, pretrained).transforms()
    found = {"mean": preset.mean, "std": preset.std}
    if hasattr(preset, "crop_size"):
        found |= {
            "image_size": preset.crop_size[0],
            "crop_fraction": min(preset.crop_size[0] / preset.resize_size[0], 1.0),
            "takes_any_size": not name.startswith(("vit_", "maxvit")),
            "interpolation": preset.interpolation.value,
        }
    return found


torchvision_model.expected_input = expected_input  # type: ignore[attr-defined]


def _published(name: str, pretrained: bool | str) -> Any:
    from torchvision import models

    known = models.list_models(models) + models.list_models(models.segmentation)
    if name not in known:
        guess = f" Did you mean {match}?" if (match := nearest(name, known)) else ""
        raise UsageError(f"model.name: torchvision has no classifier or segmenter {name!r}.{guess}")
    choices = models.get_model_weights(name).__members__
    wanted = pretrained if isinstance(pretrained, str) else "DEFAULT"
    if wanted not in choices:
        raise UsageError(f"model.pretrained must be true, false or one of {', '.join(choices)}, not {wanted!r}.")
    return choices[wanted]


def _with_current_names(name: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Some published files use names that their models have since changed."""
    if name.startswith("densenet"):
        return {re.sub(r"(denselayer\d+\.(?:norm|relu|conv))\.([12])", r"\1\2", k): v for k, v in state.items()}
    if name.startswith("vit_"):
        return {k.replace("mlp.linear_1", "mlp.0").replace("mlp.linear_2", "mlp.3"): v for k, v in state.items()}
    return state


class _GridPool(nn.Module):
    """Adaptive pooling. CUDA has no deterministic gradient for it, and MPS only sizes that divide one another."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.output_size = size

    def forward(self, features: Tensor) -> Tensor:
        return _pooled(features, self.output_size)


@torch.fx.wrap  # so that torchvision's feature extractor can still trace the model
def _pooled(features: Tensor, size: tuple[int, int]) -> Tensor:
    if not torch.jit.is_scripting() and _lacks_adaptive_pooling(features):
        return _pooled_along(_pooled_along(features, -2, size[0]), -1, size[1])
    return F.adaptive_avg_pool2d(features, size)


@torch.jit.unused
def _lacks_adaptive_pooling(features: Tensor) -> bool:
    return features.is_mps or (not features.is_cpu and torch.are_deterministic_algorithms_enabled())


@torch.jit.unused
def _pooled_along(features: Tensor, axis: int, count: int) -> Tensor:
    length = features.shape[axis]
    bins = [(n * length // count, math.ceil((n + 1) * length / count)) for n in range(count)]
    return torch.stack([features.narrow(axis, start, end - start).mean(axis) for start, end in bins], axis)


def _adapt_first_convolution(model: nn.Module, in_channels: int) -> None:
    """Give every input channel the mean filter, scaled so that a grey image gets the same response."""
    first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    with torch.no_grad():
        first.weight = nn.Parameter(first.weight.sum(1, keepdim=True).repeat(1, in_channels, 1, 1) / in_channels)
    first.in_channels = in_channels
