"""Whether an image to predict for is on the scale of those that the model was trained on."""

from collections.abc import Sequence

from PIL import Image

from trainkit.data.image.decoding import Unreadable
from trainkit.data.image.pixel_extent import extent_of
from trainkit.data.image.pixel_range import FEW_LEVELS, USUAL_RANGES, Range, Seen
from trainkit.data.image.raster import Raster

_MARGIN = 0.1  # of the training values' width: new images reach a little further than any before
_LESS_CONTRAST = 4  # times less than the dullest training image


def check(picture: Image.Image | Raster, pixel_range: Range, seen: Sequence[float] | None) -> str | None:
    """Refuse an image of which most would be lost. For a lesser doubt, return what completes "N image(s) …"."""
    black, white = pixel_range
    if isinstance(picture, Image.Image) or picture.values.dtype == "uint8":
        if pixel_range in USUAL_RANGES:
            return None
        return f"have 8 bits, and are taken as already scaled, with 0 for {black:.6g} and 255 for {white:.6g}"
    extent = extent_of(picture.colours, picture.no_data)
    trained = Seen(*seen) if seen else Seen(black, white, white - black)
    # A range that the user chose clips on purpose, so what training saw beyond it is no surprise.
    low = min(black, trained.low)
    high = max(white, trained.high)
    width = high - low
    if extent.contrast and not low - width <= extent.median <= high + width:
        raise Unreadable(
            f"its values go from {extent.low:.6g} to {extent.high:.6g}, far outside the {low:.6g} to {high:.6g} "
            "that the model was trained on; bring it to that scale"
        )
    if extent.low < low - _MARGIN * width or extent.high > high + _MARGIN * width:
        return f"have values outside the {low:.6g} to {high:.6g} that the model was trained on, which are clipped"
    levels = 255 * extent.contrast / (white - black)
    if 0 < levels < FEW_LEVELS and _LESS_CONTRAST * extent.contrast < trained.contrast:
        return f"are nearly blank on the model's scale, where {black:.6g} is black and {white:.6g} is white"
    return None
