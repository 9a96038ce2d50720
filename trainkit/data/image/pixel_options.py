"""The options that say how files become pixels."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from trainkit.data.image import pixel_range, pixels
from trainkit.data.image.decoding import MAX_PIXELS, Unreadable
from trainkit.data.image.pixel_range import Extents
from trainkit.data.preprocessing import Bands, Preprocessing
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Must, PositiveInt
from trainkit.foundations.errors import UsageError, listing

PixelRange = Annotated[tuple[float, float], Must("[low, high]", lambda pair: -math.inf < pair[0] < pair[1] < math.inf)]
BandNumbers = Annotated[Sequence[PositiveInt], Must("a list of band numbers, from 1", bool)]


@dataclass(kw_only=True)
class PixelOptions:
    """
    Args:
        channels: The number of channels: 3 for colour, or 1 for grey.
        bands: Which bands or pages of a TIFF become the channels: `all`, or a list of their numbers, from 1. `first`
            takes the grey or colour of the first page. By default, a file with further bands is refused.
        pixel_range: The values for black and white in float, signed, 16-bit and 32-bit images, as [low, high]. `auto`
            takes 0 to 1, 255 or 65,535 if the values fill a quarter of that, and otherwise the set's lowest and highest
            value. It ignores no-data markers and far outliers. `per_file` takes 0 to 1, 255 or 65,535 by each file's
            own highest value.
        heic: Read HEIC images, which needs the `formats` extra. With false, they are skipped.
        max_pixels: An image with more pixels than this is refused.
    """

    channels: Literal[1, 3] = 3
    bands: BandNumbers | Literal["all", "first"] | None = None
    pixel_range: PixelRange | Literal["auto", "per_file"] = "auto"
    heic: bool = True
    max_pixels: PositiveInt = MAX_PIXELS

    def count_channels(self, contents: Iterable[Callable[[], bytes]], trained: Preprocessing | None) -> int:
        """`contents` has a function for each file, which reads it."""
        if self.bands is None or self.bands == "first":
            return self.channels
        count = self._bands_of_first_file(contents) if self.bands == "all" else len(self.bands)
        if self.channels == 1 and count != 1:
            raise UsageError(f"data.bands gives {count} channels, but data.channels is 1. Leave one of them out.")
        if trained and trained.channels != count:
            raise UsageError(f"data.bands gives {count} channel(s), but the model takes {trained.channels}.")
        return count

    def chosen_bands(self, trained: Preprocessing | None) -> Bands:
        bands = self.bands or (trained.bands if trained else None)
        if bands is None:
            return None
        if bands == "first":
            if trained and trained.bands not in (None, "first"):
                raise UsageError(f"data.bands is first, but the model was trained on the bands {trained.bands}.")
            return "first"
        if self.chosen_range(trained) == "per_file":
            raise UsageError("data.bands needs one scale for all files. Set data.pixel_range to auto or [low,high].")
        return "all" if bands == "all" else tuple(map(int, bands))

    def chosen_range(self, trained: Preprocessing | None) -> Any:
        if self.pixel_range == "auto":  # a trained model's, or else a stand-in until the files are measured
            return trained.pixel_range if trained else pixel_range.SIXTEEN_BITS
        return self.pixel_range if self.pixel_range == "per_file" else tuple(map(float, self.pixel_range))

    def report_pixels(
        self, used: Any, extents: Extents, animated: Sequence[str], trained: Preprocessing | None
    ) -> None:
        """`used` is the pixel range, and `animated` has the names of animations."""
        if not isinstance(self.pixel_range, str) and not trained and (extents["type"] == "").all():
            raise UsageError("data.pixel_range is for float, signed, 16-bit and 32-bit images, but these have 8 bits.")
        if used != "per_file":
            pixel_range.report(extents, used, is_measured=self.pixel_range == "auto")
        if animated and self.bands != "first":
            terminal.warn(
                f"Only the first frame of {len(animated):,} animation(s) is used: {listing(animated, most=5)}. "
                "Save the frames as images, or accept this with data.bands=first."
            )

    def _bands_of_first_file(self, contents: Iterable[Callable[[], bytes]]) -> int:
        for read in contents:
            with suppress(Unreadable):
                return pixels.count_bands(read(), self.max_pixels)
        return self.channels  # the scan will say why none can be read
