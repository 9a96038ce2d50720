"""Image and mask files to arrays, the same way for training and prediction."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from trainkit.foundations.errors import UsageError

MAX_PIXELS = 100_000_000
_MOST_ELONGATED = 200
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")  # never EPS, which runs a program

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # there is a limit of our own


class Unreadable(UsageError):
    """The message says why, and leaves the file's name to the caller."""


@dataclass(frozen=True)
class Mask:
    codes: NDArray[np.uint8]
    """For each pixel, an index into the three lists."""
    values: list[int]
    colors: list[int]
    counts: list[int]
    mode: str
    """`grey`, `palette` or `colour`."""


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def open_image(content: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decode by content, whatever the file is called. The size is checked before any pixel is."""
    if Image.MAX_IMAGE_PIXELS and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        if max(image.size) > _MOST_ELONGATED * min(image.size):
            raise Unreadable(f"at {image.width}×{image.height} pixels it is too narrow to use")
        image.load()
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"it has more than {max_pixels:,} pixels (the limit is data.max_pixels)") from None
    except Image.UnidentifiedImageError:
        raise Unreadable("it is not an image in a known format" if content else "the file is empty") from None
    except Exception as error:  # each decoder fails in its own way
        raise Unreadable(f"it is damaged ({error})") from None
    return image


def to_pixels(image: Image.Image, channels: int) -> NDArray[np.uint8]:
    """H×W×C, upright, with 8 bits, and on white where it is transparent."""
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, channels)


def to_mask(image: Image.Image) -> Mask:
    if image.format == "JPEG":
        raise Unreadable("it is a JPEG, whose compression invents values; save masks as PNG")
    image = _upright(image)
    if image.mode in ("P", "L", "1", "F") or image.mode.startswith("I"):
        numbers = np.asarray(image.convert("L") if image.mode == "1" else image)
        mode = "palette" if image.mode == "P" else "grey"
        if image.mode == "F" and (numbers != numbers.round()).any():
            raise Unreadable("it holds fractions, not class values")
    else:
        numbers, mode = _packed_colors(image), "colour"
    values, codes, counts = _tabulate(numbers)
    if len(values) > 256:
        raise Unreadable(f"it has {len(values)} different values; was it resized with smoothing?")
    if mode == "palette":
        palette = bytes(image.getpalette() or ()).ljust(768, b"\0")
        colors = [int.from_bytes(palette[3 * value : 3 * value + 3], "big") for value in values]
    else:
        colors = values if mode == "colour" else [min(max(value, 0), 255) * 0x010101 for value in values]
    return Mask(codes.astype(np.uint8), values, colors, counts, mode)


def _upright(image: Image.Image) -> Image.Image:
    try:
        turned = image.getexif().get(0x0112, 1) != 1
        return (ImageOps.exif_transpose(image) or image) if turned else image
    except Exception:  # the pixels are good although the metadata is not
        return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image).astype(np.float32))
    # 32-bit files do not say what their range is.
    top = 65535 if "16" in image.mode or values.max() > 255 else 1 if image.mode == "F" and values.max() <= 1 else 255
    if isinstance(transparent := image.info.get("transparency"), int):
        values[values == transparent] = top
    return Image.fromarray((values * (255 / top)).round().clip(0, 255).astype(np.uint8))


def _packed_colors(image: Image.Image) -> NDArray[np.int64]:
    red, green, blue, alpha = np.asarray(image.convert("RGBA")).astype(np.int64).transpose(2, 0, 1)
    colors = red << 16 | green << 8 | blue
    if alpha.min() > 0:
        return colors
    if not ((colors == 0) & (alpha > 0)).any():
        return np.where(alpha > 0, colors, 0)  # painted on a transparent layer
    if not colors[alpha > 0].any():
        return alpha * 0x010101  # the alpha channel is the mask
    raise Unreadable("it has both black and transparent pixels, which may or may not be one class; remove its alpha")


def _tabulate(numbers: NDArray[Any]) -> tuple[list[int], NDArray[Any], list[int]]:
    if numbers.dtype == np.uint8:  # much faster than sorting
        histogram = np.bincount(numbers.ravel(), minlength=256)
        values = np.flatnonzero(histogram)
        return (
            values.tolist(),
            (np.cumsum(histogram > 0) - 1).astype(np.uint8)[numbers],
            histogram[values].tolist(),
        )
    values, counts = np.unique(numbers, return_counts=True)
    return values.astype(np.int64).tolist(), np.searchsorted(values, numbers), counts.tolist()
