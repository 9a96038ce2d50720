"""The pages and bands of a TIFF. Pillow reads the layouts that it reads faithfully, and tifffile the rest."""

import dataclasses
import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import TiffImagePlugin as tags

from trainkit.data.files import decoding, raster
from trainkit.data.files.decoding import Unreadable
from trainkit.data.files.raster import Raster
from trainkit.foundations.errors import require_packages

_SUBFILE_TYPE = 254
_ORIENTATION = 274
_GDAL_NO_DATA = 42113
_PREVIEW_OR_MASK = 0b101
_GREY_OR_RGB = (0, 1, 2)
_RGB = 2
_UNSIGNED = 1
_SIGNED = 2
_FLOAT = 3
_PREMULTIPLIED_ALPHA = 1
_ALPHAS = (_PREMULTIPLIED_ALPHA, 2, 999)
_NEEDS_NO_CODEC = (1, 8, 32773, 32946, 34925)  # none, Deflate, PackBits, Deflate again and LZMA
_FLOAT_PREDICTOR = 3


@dataclass(frozen=True)
class Page:
    number: int
    fields: dict[int, Any]
    is_big_endian: bool

    def field(self, tag: int, default: Any = None) -> Any:
        """The first value, where there is one for each band."""
        value = self.fields.get(tag, default)
        return value[0] if isinstance(value, tuple) and value else value

    @property
    def size(self) -> tuple[int, int]:
        return int(self.fields[tags.IMAGEWIDTH]), int(self.fields[tags.IMAGELENGTH])

    @property
    def bands(self) -> int:
        return self.field(tags.SAMPLESPERPIXEL, 1)

    @property
    def bits(self) -> int:
        return self.field(tags.BITSPERSAMPLE, 1)

    @property
    def number_format(self) -> int:
        return self.field(tags.SAMPLEFORMAT, _UNSIGNED)

    @property
    def photometric(self) -> int:
        return self.field(tags.PHOTOMETRIC_INTERPRETATION, 0)

    @property
    def ends_with_alpha(self) -> bool:
        is_marked = self.field(tags.EXTRASAMPLES, 2) in _ALPHAS
        return is_marked and self.bands == (4 if self.photometric == _RGB else 2)

    @property
    def is_grey_or_colour(self) -> bool:
        """Palettes, CMYK and the like are colour, however many bands they take."""
        return self.photometric not in _GREY_OR_RGB or self.ends_with_alpha or self.bands in (1, 3)

    @property
    def suits_pillow(self) -> bool:
        if self.photometric not in _GREY_OR_RGB:
            return True
        is_interleaved = self.field(tags.PLANAR_CONFIGURATION, 1) == 1
        if self.bands == 1 and self.bits <= 8:
            return True
        if self.bands == 1:
            if self.number_format == _UNSIGNED and self.bits == 16:
                return self.photometric == 1 or not self.is_big_endian
            # Pillow swaps the bytes of compressed big-endian numbers twice.
            is_swapped = self.is_big_endian and self.field(tags.COMPRESSION, 1) != 1
            if self.number_format == _FLOAT:
                return self.bits == 32 and not is_swapped
            is_unknown = self.photometric != 1 or (self.is_big_endian and self.number_format == _UNSIGNED)
            return self.bits in (12, 16, 32) and not is_swapped and not is_unknown
        is_rgb = self.photometric == _RGB and self.bands == 3
        if self.number_format != _UNSIGNED or not (is_rgb or self.ends_with_alpha):
            return False
        if self.bits == 8:
            return is_interleaved or self.photometric == _RGB
        is_premultiplied = self.field(tags.EXTRASAMPLES) == _PREMULTIPLIED_ALPHA
        return self.bits == 16 and self.photometric == _RGB and is_interleaved and not is_premultiplied


def pages_in(content: bytes) -> list[Page]:
    """Without previews and overviews. There are none in a file that is not a TIFF, or whose header is damaged."""
    if not content.startswith(tuple(tags.PREFIXES)):
        return []
    try:
        pages = _directories(content)
        pages = [page for page in pages if not page.field(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK] or pages[:1]
        return [page for page in pages if not _is_reduced_copy(page, pages[0])]
    except Exception:  # decoding will say what is wrong
        return []


def read(content: bytes, pages: list[Page], max_pixels: int) -> Raster:
    """The bands of all `pages`, one page after another."""
    first = pages[0]
    width, height = first.size
    if any(page.size != first.size for page in pages):
        raise Unreadable("its pages differ in size, so they are not bands of one image; set data.bands=first")
    if width * height * max(1, sum(page.bands for page in pages) / 4) > max_pixels:
        raise decoding.too_large(max_pixels)
    if _has_a_page_for_each_row(pages):
        return Raster(np.stack([values[..., 0] for values in _with_tifffile(content, pages)]))
    no_data = _no_data(first)
    if not all(page.suits_pillow for page in pages):
        values = np.dstack(_with_tifffile(content, pages))
        return Raster(values, first.ends_with_alpha and len(pages) == 1, no_data)
    parts = [_with_pillow(content, page, max_pixels) for page in pages]
    if len(parts) == 1:
        return dataclasses.replace(parts[0], no_data=no_data)
    return Raster(np.dstack([part.values for part in parts]), no_data=no_data)


def _directories(content: bytes) -> list[Page]:
    is_big_endian = content.startswith(b"MM")
    is_big_tiff = 43 in content[2:4]
    # Pillow looks for BigTIFF's mark only where a little-endian file has it.
    header = b"II+\0" + content[4:16] if is_big_tiff else content[:8]
    directory = tags.ImageFileDirectory_v2(header, prefix=content[:2])
    stream = io.BytesIO(content)
    pages: dict[int, Page] = {}
    while (offset := directory.next) and offset not in pages:
        stream.seek(offset)
        directory.load(stream)
        if tags.IMAGEWIDTH in directory:
            pages[offset] = Page(len(pages), dict(directory), is_big_endian)
        else:
            break
    return list(pages.values())


def _is_reduced_copy(page: Page, first: Page) -> bool:
    width, height = page.size
    full_width, full_height = first.size
    return width <= (full_width + 1) // 2 < full_width and abs(height - width * full_height / full_width) <= 2


def _has_a_page_for_each_row(pages: list[Page]) -> bool:
    """That is how tifffile saves an H×W×bands array, unless it is told what the axes are."""
    shape = re.search(r'"shape": \[(\d+), (\d+), (\d+)\]', str(pages[0].field(tags.IMAGEDESCRIPTION, "")))
    if not shape or pages[0].bands > 1:
        return False
    height, width, bands = map(int, shape.groups())
    return len(pages) == height and bands < min(height, width)


def _no_data(page: Page) -> float | None:
    try:
        return float(page.field(_GDAL_NO_DATA, ""))
    except ValueError:
        return None


def _with_pillow(content: bytes, page: Page, max_pixels: int) -> Raster:
    if page.photometric == _RGB and page.bits == 16:
        return raster.from_deep_colour(content, max_pixels, page.number)
    found = raster.from_image(decoding.open_image(content, max_pixels, page.number))
    # Pillow has only unsigned bytes and signed 32-bit numbers.
    if (page.bits, page.number_format) == (8, _SIGNED):
        return Raster(found.values.view(np.int8))
    if (page.bits, page.number_format) == (16, _SIGNED):
        return Raster(found.values.astype(np.int16))
    if (page.bits, page.number_format) == (32, _UNSIGNED):
        return Raster(found.values.view(np.uint32))
    return found


def _with_tifffile(content: bytes, pages: list[Page]) -> list[NDArray[Any]]:
    first = pages[0]
    needed = {"tifffile": "tifffile"}
    if first.field(tags.COMPRESSION, 1) not in _NEEDS_NO_CODEC or first.field(tags.PREDICTOR) == _FLOAT_PREDICTOR:
        needed["imagecodecs"] = "imagecodecs"
    require_packages(f"A TIFF with {first.bands} band(s) of {first.bits} bits", needed)
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            arrays = [file.pages[page.number].asarray(squeeze=False, maxworkers=1) for page in pages]
    except Exception as error:  # each codec fails in its own way
        raise Unreadable(f"it is damaged ({error})") from None
    if arrays[0].dtype.kind not in "uif":
        raise Unreadable(f"it holds {arrays[0].dtype} values; save it as whole numbers or floats")
    # From planes, depth, height, width and samples.
    flat = [array.transpose(2, 3, 0, 1, 4).reshape(*array.shape[2:4], -1) for array in arrays]
    return [_upright(values, first.field(_ORIENTATION, 1)) for values in flat]


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
