"""Turning inputs and label maps into things to look at."""

import colorsys
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.nested import tensors_in

_MOST_LINES = 40
_NARROWEST_CAPTIONED = 160


class Originals:
    """In the `meta` of a batch that holds no images, but features or sound. It reads the pictures of some rows."""

    def __init__(self, read: Callable[[Any], Tensor]) -> None:
        self.read = read


def images_in(record: Mapping[str, Any], rows: Tensor | slice) -> Tensor | None:
    """Those behind some rows of an evaluated batch, if it has any."""
    inputs = record.get("input")
    if isinstance(originals := record.get("meta"), Originals):
        inputs = originals.read(rows if isinstance(rows, slice) else rows.cpu().numpy()).to(
            tensors_in(inputs)[0].device
        )
        rows = slice(None)
    return inputs[rows] if isinstance(inputs, Tensor) and are_images(inputs) else None


def are_images(inputs: object) -> bool:
    return isinstance(inputs, Tensor) and inputs.ndim == 4 and inputs.shape[1] in (1, 3)


def thumbnails(inputs: Tensor, preprocessing: Preprocessing | None, longest: int) -> Tensor:
    """Model inputs as uint8 images. Without a known normalisation, each is stretched to the full range."""
    inputs = inputs.float()
    if (scale := longest / max(inputs.shape[-2:])) < 1:
        size = [max(1, round(side * scale)) for side in inputs.shape[-2:]]
        # MPS has an area resize only for sizes that divide the input's, so average whole cells first.
        cell = min(math.floor(1 / scale), *inputs.shape[-2:])
        inputs = F.interpolate(F.avg_pool2d(inputs, cell), size, mode="bilinear")
    if preprocessing is not None:
        return preprocessing.to_pixels(inputs)
    low, high = inputs.amin((1, 2, 3), keepdim=True), inputs.amax((1, 2, 3), keepdim=True)
    return ((inputs - low) / (high - low).clamp_min(1e-8) * 255).to(torch.uint8)


def class_colors(count: int) -> Tensor:
    """Distinct colours, count×3. Steps of the golden angle keep neighbouring classes apart."""
    hsv = [
        ((0.58 + 0.381966 * index) % 1, 0.85 - 0.3 * (index // 4 % 2), 1 - 0.3 * (index % 2)) for index in range(count)
    ]
    return (torch.tensor([colorsys.hsv_to_rgb(*color) for color in hsv]) * 255).to(torch.uint8)


def resize_labels(labels: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(labels[None, None].float(), tuple(size), mode="nearest-exact")[0, 0].long()


def overlay(image: Tensor, labels: Tensor, colors: Tensor) -> Tensor:
    """Tint a uint8 image by class. Ignored pixels are darkened."""
    labels = resize_labels(labels.cpu(), image.shape[-2:])
    tint = colors[labels.clamp_min(0)].permute(2, 0, 1) * (labels >= 0)
    return (0.45 * image.cpu() + 0.55 * tint).to(torch.uint8)


def to_pil(image: Tensor) -> Image.Image:
    """From a C×H×W or H×W tensor: uint8, or floats from 0 to 1."""
    image = image.detach().cpu()
    if image.dtype != torch.uint8:
        image = (image.float().nan_to_num().clamp(0, 1) * 255).round().to(torch.uint8)
    return Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).numpy())


def grid(images: Sequence[Tensor], columns: int, captions: Sequence[tuple[str, str]] = ()) -> Tensor:
    """uint8 images side by side, small ones enlarged, each above a (text, colour) caption."""
    zoom = math.ceil(80 / max(max(image.shape[-2:]) for image in images))
    height, width = (zoom * max(image.shape[axis] for image in images) + 4 for axis in (-2, -1))
    height += 14 if captions else 0
    columns = min(columns, len(images))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(images) / columns) * height), "white")
    pen = ImageDraw.Draw(sheet)
    for position, image in enumerate(images):
        left, top = position % columns * width + 2, position // columns * height + 2
        picture = to_pil(image)
        sheet.paste(
            picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST),
            (left, top),
        )
        if captions:
            text, color = captions[position]
            pen.text((left, top + height - 17), " ".join(text.split())[: width // 5], fill=color)
    return torch.from_numpy(np.array(sheet)).permute(2, 0, 1)


def captioned(image: Tensor | None, lines: Sequence[str]) -> Image.Image:
    """Text in the corner of an image, or alone on a white card. A tiny image is enlarged, or the text would hide it."""
    picture = Image.new("RGB", (640, 1), "white") if image is None else to_pil(image[: 3 if len(image) == 3 else 1])
    scale = math.ceil(_NARROWEST_CAPTIONED / picture.width)
    picture = picture.resize((picture.width * scale, picture.height * scale), Image.Resampling.NEAREST)
    size = max(12, picture.width // 40)
    wrapped = [part for line in lines for part in textwrap.wrap(line, max(picture.width * 5 // (3 * size), 8))]
    text, font = "\n".join(wrapped[:_MOST_LINES]), ImageFont.load_default(size)
    *_, right, bottom = ImageDraw.Draw(picture).multiline_textbbox((4, 2), text, font)
    picture = picture.resize((picture.width, int(bottom) + 6)) if image is None else picture
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, right + 4, bottom + 4), "white")
    pen.multiline_text((4, 2), text, "black", font)
    return picture
