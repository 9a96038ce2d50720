"""The pages and bands of a TIFF, read with tifffile. Pillow converts 8-bit pictures, as it does in any format."""

import dataclasses
import io
import logging
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trainkit.data.image import decoding, raster
from trainkit.data.image.decoding import Unreadable
from trainkit.data.image.raster import Raster

if TYPE_CHECKING:
    from tifffile import TiffPage

_GREY_OR_RGB = (0, 1, 2)
_RGB = 2
_PREMULTIPLIED_ALPHA = 1

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its notes on odd tags name no file


def pages_in(content: bytes) -> "list[TiffPage]":
    """Without previews and overviews. There are none in a file that is not a TIFF, or whose header is damaged."""
    if not content.startswith((b"II", b"MM")):
        return []
    import tifffile

    try:
        pages = [page.aspage() for page in tifffile.TiffFile(io.BytesIO(content)).pages]
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        return [page for page in pages if page.imagewidth and not _is_reduced_copy(page, pages[0])]
    except Exception:  # decoding will say what is wrong
        return []


def is_grey_or_colour(page: "TiffPage") -> bool:
    """Palettes, CMYK and the like are colour, however many bands they take."""
    return page.photometric not in _GREY_OR_RGB or _ends_with_alpha(page) or page.samplesperpixel in (1, 3)


def read(content: bytes, pages: "list[TiffPage]", max_pixels: int) -> Raster:
    """The bands of all `pages`, one page after another."""
    first = pages[0]
    if len({(page.imagewidth, page.imagelength) for page in pages}) > 1:
        raise Unreadable("its pages differ in size, so they are not bands of one image; set data.bands=first")
    bands = sum(page.samplesperpixel * page.imagedepth for page in pages)
    if first.imagewidth * first.imagelength * max(1, bands / 4) > max_pixels:
        raise decoding.too_large(max_pixels)
    if _has_a_page_for_each_row(pages):
        return Raster(np.stack([_values(page)[..., 0] for page in pages]))
    parts = [_read_page(content, page, max_pixels) for page in pages]
    found = parts[0] if len(parts) == 1 else Raster(np.dstack([part.values for part in parts]))
    with suppress(ValueError):
        return dataclasses.replace(found, no_data=float(first.tags.valueof("GDAL_NODATA", "")))
    return found


def _read_page(content: bytes, page: "TiffPage", max_pixels: int) -> Raster:
    is_rgb = page.photometric == _RGB and is_grey_or_colour(page)
    is_interleaved = page.planarconfig == 1
    is_picture = page.samplesperpixel == 1 or is_rgb or (_ends_with_alpha(page) and is_interleaved)
    if page.photometric not in _GREY_OR_RGB or (is_picture and page.dtype in (np.bool_, np.uint8)):
        return raster.from_image(decoding.open_image(content, max_pixels, page.treeindex[0]))
    decoding.check_size(page.imagewidth, page.imagelength, max_pixels)
    is_plain = is_interleaved and _PREMULTIPLIED_ALPHA not in page.extrasamples
    is_deep_colour = is_rgb and is_plain and page.dtype == np.uint16
    return Raster(_values(page), _ends_with_alpha(page), is_deep_colour=is_deep_colour)


def _values(page: "TiffPage") -> NDArray[Any]:
    try:
        values = page.asarray(squeeze=False, maxworkers=1)
        # From planes, depth, height, width and samples.
        values = values.transpose(2, 3, 0, 1, 4).reshape(*values.shape[2:4], -1)
    except Exception as error:  # each codec fails in its own way
        raise Unreadable(f"it is damaged ({error})") from None
    if values.dtype.kind not in "uif":
        raise Unreadable(f"it holds {values.dtype} values; save it as whole numbers or floats")
    return raster.upright(values, page.tags.valueof("Orientation", 1))


def _ends_with_alpha(page: "TiffPage") -> bool:
    return page.samplesperpixel == (4 if page.photometric == _RGB else 2) and 0 not in page.extrasamples


def _is_reduced_copy(page: "TiffPage", first: "TiffPage") -> bool:
    is_smaller = page.imagewidth <= (first.imagewidth + 1) // 2 < first.imagewidth
    return is_smaller and abs(page.imagelength - page.imagewidth * first.imagelength / first.imagewidth) <= 2


def _has_a_page_for_each_row(pages: "list[TiffPage]") -> bool:
    """That is how tifffile saves an H×W×bands array, unless it is told what the axes are."""
    shape = re.search(r'"shape": \[(\d+), (\d+), (\d+)\]', pages[0].description)
    if not shape or pages[0].samplesperpixel > 1:
        return False
    height, width, bands = map(int, shape.groups())
    return len(pages) == height and bands < min(height, width)
