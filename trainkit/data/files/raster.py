"""An image's values as its file holds them, before they are brought to 8 bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainkit.data.files import decoding

_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


@dataclass(frozen=True)
class Raster:
    values: NDArray[Any]
    """Upright, H×W×bands."""
    ends_with_alpha: bool = False
    no_data: float | None = None
    """The value that marks a pixel without a measurement."""
    is_deep_colour: bool = False
    """Whether Pillow would show it by its high bytes."""

    @property
    def colours(self) -> NDArray[Any]:
        return self.values[..., :-1] if self.ends_with_alpha else self.values


def has_deep_colour(content: bytes) -> bool:
    """Whether this is a PNG with several 16-bit bands."""
    return content.startswith(b"\x89PNG") and content[24:25] == b"\x10" and content[25:26] != b"\0"


def from_image(image: Image.Image) -> Raster:
    file_format = image.format
    image = decoding.upright(image)
    if not decoding.is_deep(image):
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        has_alpha = image.has_transparency_data
        return Raster(np.atleast_3d(np.asarray(image.convert(f"{mode}A" if has_alpha else mode))), has_alpha)
    values = np.asarray(image)
    if "16" in image.mode or file_format in ("PPM", "PNG"):  # Pillow widens some of these to 32 bits
        values = values if image.mode == "F" else values.astype(np.uint16)
    if isinstance(transparent := image.info.get("transparency"), int):
        alpha = np.where(values == transparent, 0, 65535).astype(values.dtype)
        return Raster(np.dstack([values, alpha]), ends_with_alpha=True)
    return Raster(values[..., None])


def from_deep_colour(content: bytes, max_pixels: int, page: int = 0) -> Raster:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""
    high = decoding.upright(decoding.open_image(content, max_pixels, page))
    low = decoding.upright(decoding.open_image(content, max_pixels, page, _ask_for_low_bytes))
    high_bytes = np.asarray(high).astype(np.uint16)
    if content.startswith(b"\x89PNG") and content[25] == 4:  # grey and alpha, whose four bytes all came in `low`
        values = high_bytes[..., [0, 3]] << 8 | np.asarray(low)[..., [1, 3]]
        return Raster(values, ends_with_alpha=True, is_deep_colour=True)
    values = high_bytes << 8 | np.asarray(low)
    if transparent := high.info.get("transparency"):
        alpha = np.where((values == transparent).all(2), 0, 65535).astype(np.uint16)
        values = np.dstack([values, alpha])
    return Raster(values, ends_with_alpha=values.shape[2] == 4, is_deep_colour=True)


def _ask_for_low_bytes(image: Any) -> None:
    def swapped(layout: str) -> str:
        return "RGBA" if layout == "LA;16B" else layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]

    for number, tile in enumerate(image.tile):
        arguments = swapped(tile.args) if isinstance(tile.args, str) else (swapped(tile.args[0]), *tile.args[1:])
        image.tile[number] = tile._replace(args=arguments)
