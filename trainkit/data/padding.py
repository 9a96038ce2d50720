"""Runs a segmenter that takes only sides that are a multiple of its stride, on images of any size."""

from collections.abc import Callable, Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor


def padded_scores(model: Callable[[Tensor], Any], images: Tensor, multiple: int | None = None) -> Any:
    """The model's output for normalised N×C×H×W images, aligned with them.

    The images are padded below and to the right, up to `multiple` or else the one that the model
    states. Each map of scores, in a dict too, is brought to the padded size and cropped to H×W.
    """
    multiple = multiple or stated_multiple(model)
    if multiple == 1:
        return model(images)
    height, width = images.shape[-2:]
    # No branch on the size, so that an exported model pads too. Zero is the mean colour, as in training crops.
    padded_size = (_round_up(height, multiple), _round_up(width, multiple))
    output = model(F.pad(images, (0, padded_size[1] - width, 0, padded_size[0] - height)))

    def cropped(scores: Any) -> Any:
        if not isinstance(scores, Tensor) or scores.ndim != 4:
            return scores
        enlarged = F.interpolate(scores.float(), padded_size, mode="bilinear")
        return F.pad(enlarged, (0, width - padded_size[1], 0, height - padded_size[0]))  # exports, unlike a slice

    if isinstance(output, Mapping):
        return {name: cropped(scores) for name, scores in output.items()}
    return cropped(output)


def stated_multiple(model: Any) -> int:
    """A model's `pad_multiple`, or the stride that one from segmentation_models_pytorch insists on; or else 1."""
    if hasattr(model, "check_input_shape") and getattr(model, "requires_divisible_input_shape", True):
        return getattr(getattr(model, "encoder", None), "output_stride", 1)
    return getattr(model, "pad_multiple", 1)


def _round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple
