"""Which part of an image a classifier is evaluated on, and at what size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainkit.data.preprocessing import CropMode, Preprocessing

Size = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class Framing:
    """What a model expects. The data's own options may replace the size and the fractions."""

    size: Size
    fractions: tuple[float, float]
    """Of the resized image's height and width, that the crop takes. Above 1, the image is padded."""
    mode: CropMode = "center"
    rounds_down: bool = False
    """As timm does. torchvision states whole pixels, which only rounding to the nearest gives back."""

    @staticmethod
    def of_pretrained(expected: Mapping[str, Any]) -> "Framing":
        size = as_size(expected.get("image_size", 224))
        fraction = expected.get("crop_fraction", 0.875)
        mode = expected.get("crop_mode", "center")
        return Framing(size, (fraction, fraction), mode, expected.get("rounds_down", False))

    @staticmethod
    def of_trained(stored: Preprocessing) -> "Framing":
        if stored.size is None:
            return Framing.of_pretrained({})
        height, width = stored.size
        if stored.resize is None:
            return Framing((height, width), (1.0, 1.0))
        box = as_size(stored.resize)
        return Framing((height, width), (height / box[0], width / box[1]), stored.crop_mode)

    def resize_for(self, size: Size, crop_fraction: float | None) -> int | Size:
        """`Preprocessing.resize` for an input of `size`."""
        fractions = (crop_fraction, crop_fraction) if crop_fraction else self.fractions
        whole = math.floor if self.rounds_down and not crop_fraction else round
        height = whole(size[0] / fractions[0])
        width = whole(size[1] / fractions[1])
        return height if self.mode == "center" and height == width else (height, width)


def as_size(given: int | Sequence[int]) -> Size:
    return (given, given) if isinstance(given, int) else (given[0], given[1])
