"""From an image file to the pixels that a model was trained on, the same way for training and prediction."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trainkit.data.image import decoding, raster, tiff
from trainkit.data.image.decoding import MAX_PIXELS, Mask, Unreadable
from trainkit.data.image.pixel_range import SIXTEEN_BITS, guessed_range, to_eight_bits
from trainkit.data.image.raster import Raster
from trainkit.data.preprocessing import Bands, Preprocessing

_CHOOSE_BANDS = "use them with data.bands=all or a list such as 'data.bands=[1,2,3]', or set data.bands=first"


def decode_pixels(
    source: bytes | Image.Image, preprocessing: Preprocessing, max_pixels: int = MAX_PIXELS
) -> NDArray[np.uint8]:
    """A file's content, or a PIL image, as upright H×W×C pixels at their own size. Raises `Unreadable`."""
    return to_pixels(read_picture(source, preprocessing, max_pixels), preprocessing)


def read_picture(source: bytes | Image.Image, preprocessing: Preprocessing, max_pixels: int) -> Image.Image | Raster:
    """The chosen bands. It is a PIL image where that has 8 bits, or each file is scaled alone."""
    bands = preprocessing.bands
    scales_each_file = preprocessing.pixel_range == "per_file"
    if isinstance(source, Image.Image) and not scales_each_file:
        source = _file_behind(source) or source
    pages = tiff.pages_in(source) if isinstance(source, bytes) else []
    if bands is None and (len(pages) > 1 or not all(map(tiff.is_grey_or_colour, pages))):
        count = f"{len(pages)} pages" if len(pages) > 1 else f"{pages[0].samplesperpixel} bands"
        raise Unreadable(f"it has {count}; {_CHOOSE_BANDS}")
    if isinstance(source, bytes) and not scales_each_file and (pages or raster.has_deep_colour(source)):
        found = _read_raster(source, pages[:1] if bands == "first" else pages, max_pixels)
        if pages and bands is None:
            _refuse_band_marked_as_alpha(found)
        return select_bands(found, preprocessing)
    image = decoding.open_image(source, max_pixels) if isinstance(source, bytes) else source
    if scales_each_file or (_means_grey_or_colour(bands) and not decoding.is_deep(image)):
        return image
    return select_bands(raster.from_image(image), preprocessing)


def to_pixels(picture: Image.Image | Raster, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    if isinstance(picture, Image.Image):
        shown = _scaled_alone(picture) if decoding.is_deep(picture) else picture
        return decoding.to_pixels(shown, preprocessing.channels)
    low_and_high = None if preprocessing.pixel_range == "per_file" else preprocessing.pixel_range
    is_shown = _means_grey_or_colour(preprocessing.bands)
    values = picture.values
    is_full_range = tuple(low_and_high or SIXTEEN_BITS) == SIXTEEN_BITS
    if picture.is_deep_colour and is_full_range and picture.no_data is None:
        pixels = (values >> 8).astype(np.uint8)  # as Pillow, and so other programs, see 16-bit colour
    elif picture.ends_with_alpha:
        colours = to_eight_bits(picture.colours, low_and_high, picture.no_data)
        pixels = np.dstack([colours, _opacity(picture)])
    else:
        pixels = to_eight_bits(values, low_and_high, picture.no_data)
    if not is_shown:
        return np.array(pixels, order="C")
    return decoding.to_pixels(
        Image.fromarray(pixels if pixels.shape[2] > 1 else pixels[..., 0]), preprocessing.channels
    )


def select_bands(found: Raster, preprocessing: Preprocessing) -> Raster:
    bands = preprocessing.bands
    count = found.values.shape[2]
    if bands is None or bands == "first":
        shown = found.values if found.ends_with_alpha else found.values[..., : 3 if count >= 3 else 1]
        return dataclasses.replace(found, values=shown)
    if bands == "all":
        if count != preprocessing.channels:
            raise Unreadable(f"it has {count} band(s), where the model takes {preprocessing.channels}")
        return Raster(found.values, no_data=found.no_data)
    if max(bands) > count:
        raise Unreadable(f"it has {count} band(s), but data.bands asks for band {max(bands)}")
    return Raster(found.values[..., [band - 1 for band in bands]], no_data=found.no_data)


def count_bands(content: bytes, max_pixels: int) -> int:
    return _read_raster(content, tiff.pages_in(content), max_pixels).values.shape[2]


def decode_mask(content: bytes, bands: Bands, max_pixels: int) -> Mask:
    pages = [] if bands == "first" else tiff.pages_in(content)
    if len(pages) > 1 or not all(map(tiff.is_grey_or_colour, pages)):
        raise Unreadable("it has several pages or bands; save a mask as one band, with a value for each class")
    if pages and pages[0].samplesperpixel == 1 and pages[0].bitspersample > 8:
        return decoding.mask_of_numbers(tiff.read(content, pages, max_pixels).values[..., 0])
    return decoding.to_mask(decoding.open_image(content, max_pixels))


def _read_raster(content: bytes, pages: list[Any], max_pixels: int) -> Raster:
    if pages:
        return tiff.read(content, pages, max_pixels)
    if raster.has_deep_colour(content):
        return raster.from_deep_colour(content, max_pixels)
    return raster.from_image(decoding.open_image(content, max_pixels))


def _scaled_alone(image: Image.Image) -> Image.Image:
    """For `data.pixel_range=per_file`."""
    values = np.asarray(decoding.upright(image))
    pixels = to_eight_bits(values.astype(np.float32), guessed_range(values), None)
    if isinstance(transparent := image.info.get("transparency"), int):
        pixels[values == transparent] = 255
    return Image.fromarray(pixels)


def _means_grey_or_colour(bands: Bands) -> bool:
    return bands is None or bands == "first"


def _file_behind(image: Image.Image) -> bytes | None:
    """Pillow would drop bands and bits on loading, so an image that is only opened is read from its file."""
    name = getattr(image, "filename", "")
    if name and image.format in ("TIFF", "PNG") and getattr(image, "tile", None) and image.tell() == 0:
        return decoding.read_bytes(Path(name))
    return None


def _refuse_band_marked_as_alpha(found: Raster) -> None:
    """GDAL and tifffile call a fourth band alpha by default, though it may be near-infrared."""
    if found.ends_with_alpha:
        alpha = found.values[..., -1]
        if ((alpha != 0) & (alpha != _opaque(found))).mean() > 0.5:
            count = found.values.shape[2]
            raise Unreadable(
                f"it has {count} bands, of which the last is called alpha but looks like data; {_CHOOSE_BANDS}"
            )


def _opaque(found: Raster) -> float:
    return 1.0 if found.values.dtype.kind == "f" else np.iinfo(found.values.dtype).max


def _opacity(found: Raster) -> NDArray[np.uint8]:
    return to_eight_bits(found.values[..., -1], (0, _opaque(found)), None)
