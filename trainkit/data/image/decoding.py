"""Image and mask files to arrays, as Pillow shows them."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from trainkit.foundations.errors import UsageError, require_packages

TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}
"""By EXIF orientation: whether the stored axes are swapped, and then whether x and y are reversed."""
MAX_PIXELS = 100_000_000
_MOST_ELONGATED = 200
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")  # never EPS, which runs a program
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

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


class Header(NamedTuple):
    size: tuple[int, int] = (0, 0)
    orientation: int = 1


def read_header(path: Path) -> Header:
    try:
        with Image.open(path, formats=_known_formats()) as image:
            return Header(image.size, orientation_of(image))
    except Exception:  # decoding will say what is wrong
        return Header()


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def too_large(max_pixels: int) -> Unreadable:
    return Unreadable(f"it has more than {max_pixels:,} pixels (the limit is data.max_pixels)")


def is_heic(content: bytes) -> bool:
    return content[4:8] == b"ftyp" and content[8:12] in _HEIC_BRANDS and b"avi" not in content[12:48]


def is_deep(image: Image.Image) -> bool:
    """Whether its values are something other than 0 to 255."""
    return image.mode.startswith(("I", "F"))


def open_image(content: bytes, max_pixels: int = MAX_PIXELS, page: int = 0) -> Image.Image:
    """Decode by content, whatever the file is called. The size is checked before any pixel is."""
    if Image.MAX_IMAGE_PIXELS and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels
    try:
        if is_heic(content):
            return _open_heic(content, max_pixels)
        image = Image.open(io.BytesIO(content), formats=_known_formats())
        if page:
            image.seek(page)
        check_size(*image.size, max_pixels)
        image.load()
    except UsageError:
        raise
    except Image.DecompressionBombError:
        raise too_large(max_pixels) from None
    except Image.UnidentifiedImageError:
        raise Unreadable("it is not an image in a known format" if content else "the file is empty") from None
    except Exception as error:  # each decoder fails in its own way
        raise Unreadable(f"it is damaged ({str(error).strip()})") from None
    return image


def to_pixels(image: Image.Image, channels: int) -> NDArray[np.uint8]:
    """An 8-bit image as H×W×C, upright, and on white where it is transparent."""
    image = upright(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, channels)


def to_mask(image: Image.Image) -> Mask:
    if image.format == "JPEG":
        raise Unreadable("it is a JPEG, whose compression invents values; save masks as PNG")
    image = upright(image)
    if image.mode in ("L", "1") or is_deep(image):
        return mask_of_numbers(np.asarray(image.convert("L") if image.mode == "1" else image))
    if image.mode != "P":
        values, codes, counts = _tabulate(_packed_colors(image))
        return Mask(codes, values, values, counts, "colour")
    values, codes, counts = _tabulate(np.asarray(image))
    palette = bytes(image.getpalette() or ()).ljust(768, b"\0")
    colors = [int.from_bytes(palette[3 * value : 3 * value + 3], "big") for value in values]
    return Mask(codes, values, colors, counts, "palette")


def mask_of_numbers(numbers: NDArray[Any]) -> Mask:
    if numbers.dtype.kind == "f" and not (np.abs(numbers) < 2**31).all():
        raise Unreadable("it holds NaN or huge numbers, not class values; give unlabelled pixels a value such as 255")
    if numbers.dtype.kind == "f" and (numbers != numbers.round()).any():
        raise Unreadable("it holds fractions, not class values")
    values, codes, counts = _tabulate(numbers)
    return Mask(codes, values, [min(max(value, 0), 255) * 0x010101 for value in values], counts, "grey")


def orientation_of(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # the pixels are good although the metadata is not
        return 1


def upright(image: Image.Image) -> Image.Image:
    try:
        return (ImageOps.exif_transpose(image) or image) if orientation_of(image) != 1 else image
    except Exception:  # likewise
        return image


def _known_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise too_large(max_pixels)
    if max(width, height) > _MOST_ELONGATED * min(width, height):
        raise Unreadable(f"at {width}×{height} pixels it is too narrow to use")


def _open_heic(content: bytes, max_pixels: int) -> Image.Image:
    require_packages("A HEIC image", {"pi_heif": "pi-heif"})
    import pi_heif

    file = pi_heif.open_heif(io.BytesIO(content))
    check_size(file.size[0], file.size[1], max_pixels)
    # It comes upright, so its EXIF orientation is left behind.
    return Image.frombytes(file.mode, file.size, file.data, "raw", file.mode, file.stride)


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
    if len(values) > 256:
        raise Unreadable(f"it has {len(values)} different values; is it a photo, or was it resized with smoothing?")
    return values.astype(np.int64).tolist(), np.searchsorted(values, numbers).astype(np.uint8), counts.tolist()
