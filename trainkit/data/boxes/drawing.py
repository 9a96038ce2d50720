"""Boxes on a picture."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from PIL import ImageDraw, ImageFont
from torch import Tensor

from trainkit.data.pictures import to_pil

Color = tuple[int, ...]
_BRIGHT = 140
_LONGEST_TEXT = 40


class Mark(NamedTuple):
    corners: Iterable[float]
    color: Color
    text: str = ""


def with_boxes(image: Tensor, marks: Iterable[Mark]) -> Tensor:
    """A colour copy of a uint8 image. Lines and letters grow with it, and later marks lie on top."""
    picture = to_pil(image if len(image) == 3 else image[:1])  # further bands have no colours
    pen = ImageDraw.Draw(picture)
    thickness = max(1, round(max(picture.size) / 320))
    font = ImageFont.load_default(max(10, round(max(picture.size) / 50)))
    for corners, color, text in marks:
        left, top, right, bottom = corners
        pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=color, width=thickness)
        if text := " ".join(text.split())[:_LONGEST_TEXT]:
            _, _, width, height = pen.textbbox((0, 0), text, font)
            x, y = max(min(left, picture.width - width - 2), 0), max(top - height - 1, 0)
            pen.rectangle((x, y, x + width + 2, y + height + 1), fill=color)
            is_bright = np.dot(color, [0.299, 0.587, 0.114]) > _BRIGHT
            pen.text((x + 1, y), text, "black" if is_bright else "white", font)
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1)
