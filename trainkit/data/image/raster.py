"""An image's values as its file holds them, before they are brought to 8 bits."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainkit.data.image import decoding

logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng warns of harmless things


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


def from_deep_colour(content: bytes, max_pixels: int) -> Raster:
    """Pillow would keep only the high bytes."""
    import imagecodecs

    orientation = decoding.orientation_of(decoding.open_image(content, max_pixels))
    try:
        values = upright(imagecodecs.png_decode(content), orientation)
    except imagecodecs.PngError as error:
        raise decoding.Unreadable(f"it is damaged ({error})") from None
    return Raster(values, ends_with_alpha=values.shape[2] in (2, 4), is_deep_colour=True)


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    swaps, across, down = decoding.TURNS.get(orientation, (False, False, False))
    return (values.swapaxes(0, 1) if swaps else values)[:: -1 if down else 1, :: -1 if across else 1]
