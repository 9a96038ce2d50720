import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainkit.data import pictures
from trainkit.data.image import decoding, frames
from trainkit.data.image.decoding import Unreadable
from trainkit.data.image.pixel_range import USUAL_RANGES
from trainkit.data.image.pixels import read_picture, to_pixels
from trainkit.data.image.raster import Raster
from trainkit.data.image.tiles import Tile, tiles_over
from trainkit.data.inputs import pixel_fit
from trainkit.data.inputs.base import Example, Item, Prepared
from trainkit.data.inputs.files import FileInput
from trainkit.data.inputs.pixel_arrays import read_array
from trainkit.data.inputs.traced_preprocessing import preprocessed
from trainkit.data.preprocessing import Preprocessing, resize
from trainkit.data.readers.in_memory import is_table
from trainkit.foundations import process, terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path


@dataclass(frozen=True)
class Picture:
    """The value of an image's item."""

    pixels: Tensor
    """uint8, C×H×W, at the size that the model takes."""
    size: tuple[int, int]
    """Height and width of the upright original."""


class Images(FileInput):
    """Image files, PIL images, or tensors or arrays of plain pixels, prepared as in evaluation.

    A table, a dict or a DataFrame lists files in a column such as `path`. A video or an animation gives an item for
    each frame.

    Args:
        preprocessing: That of the training data.
        shape: Of one training input.
        max_pixels: Larger files are refused.
        seen: The lowest and highest value and the least contrast of the training images, unless they had 8 bits.
    """

    usage = "IMAGES"
    options = (*FileInput.options, "video")
    adjustable = ("max_pixels",)
    further_endings = tuple(frames.VIDEOS)

    def __init__(
        self,
        preprocessing: Preprocessing,
        shape: Sequence[int] | None = None,
        max_pixels: int = decoding.MAX_PIXELS,
        seen: Sequence[float] | None = None,
    ) -> None:
        self.preprocessing = preprocessing
        self.shape = tuple(shape or (preprocessing.channels, *(preprocessing.size or (256, 256))))
        self.max_pixels = max_pixels
        self.seen = seen
        self.takes_batches = preprocessing.size is not None

    def find(self, typed: Sequence[str], skip: Path) -> Any:
        paths = super().find(typed, skip)
        self.has_an_item_in_each_source = not any(path.lower().endswith(self.further_endings) for path in paths)
        return paths

    def read(self, sources: Sequence[Any]) -> Iterable[Item]:
        doubted = defaultdict(list)
        stills = (one for item in self.undecoded(sources) for one in self._frames(item))
        for item, doubt in process.map_in_threads(self._read, stills):
            if doubt:
                doubted[doubt].append(item.source)
            yield item
        for doubt, names in doubted.items():
            terminal.warn(f"{len(names):,} image(s) {doubt}: {listing(names, most=5)}. Their results may be wrong.")

    def prepare(self, items: Sequence[Item]) -> Prepared:
        pixels = torch.stack([item.value.pixels for item in items])
        return Prepared(self.preprocessing.normalize(pixels), items)

    def tiles(self, item: Item, side: int | None) -> Iterator[tuple[Tile, Item]]:
        """Overlapping parts of an image. By default they have the size of the model's input."""
        assert item.original is not None
        pixels = item.original().permute(1, 2, 0).numpy()
        for tile in tiles_over(pixels.shape[0], pixels.shape[1], side or max(self.shape[1:])):
            left, top, right, bottom = tile.window
            yield tile, Item(item.source, self._fitted(pixels[top:bottom, left:right]))

    def example(self) -> Example:
        generator = torch.Generator().manual_seed(0)
        channels, height, width = self.shape
        keeps_size = self.preprocessing.size is None
        other_size = (height + 37, width + 70) if keeps_size else (height, width)
        shapes = [(2, *self.shape), (1, *self.shape), (3, channels, *other_size)]
        batch, *others = (torch.randn(shape, generator=generator) for shape in shapes)
        return Example(batch, {"input": {2: "height", 3: "width"}} if keeps_size else {}, others)

    def raw_example(self) -> Example:
        if self.preprocessing.pixel_range not in (None, "per_file", *USUAL_RANGES):
            low, high = self.preprocessing.pixel_range  # type: ignore[misc]
            terminal.warn(
                f"The exported model takes 8 bits. Scale its images so that {low:.6g} is 0 and {high:.6g} is 255."
            )
        generator = torch.Generator().manual_seed(0)
        channels, height, width = self.shape
        sizes = [(2, 2 * height + 11, 3 * width + 2), (3, 3 * height, 2 * width + 1), (1, height // 2 + 2, width + 3)]
        noise = torch.randint(256, (3, channels, 12, 12), generator=generator, dtype=torch.uint8)
        batch, *others = (
            resize(noise[:count], (rows, columns)).permute(0, 2, 3, 1).contiguous() for count, rows, columns in sizes
        )
        return Example({"pixels": batch}, {"pixels": {1: "height", 2: "width"}}, [{"pixels": one} for one in others])

    def preprocess(self, raw: Mapping[str, Tensor]) -> Tensor:
        return preprocessed(raw["pixels"], self.preprocessing)

    def raw_samples(self, sources: Sequence[Any]) -> Iterator[tuple[dict[str, Tensor], Prepared]]:
        for source in sources:
            if isinstance(source, Mapping):  # a raw batch
                yield dict(source), self.prepare([Item("", self._fitted(one.numpy())) for one in source["pixels"]])
                continue
            for item in self.read([source]):
                if item.problem:
                    raise UsageError(item.complaint)
                assert item.original is not None
                yield {"pixels": item.original().permute(1, 2, 0)[None]}, self.prepare([item])

    def is_one(self, given: Any) -> bool:
        return (
            isinstance(given, str | os.PathLike | bytes | Image.Image)
            or is_table(given)
            or getattr(given, "ndim", 4) < 4
        )

    def pictures(self, batch: Any, longest: int) -> list[Tensor]:
        return list(pictures.thumbnails(batch, self.preprocessing, longest)) if pictures.are_images(batch) else []

    def metadata(self) -> Mapping[str, Any]:
        return {"preprocessing": asdict(self.preprocessing)}

    def _frames(self, item: Item) -> Iterator[Item]:
        is_a_file = not item.problem and isinstance(item.value, str | os.PathLike)
        if not (is_a_file and frames.has_frames(path := local_path(item.value))):
            yield item
            return
        columns = item.columns or {"path": item.source}
        try:
            for number, frame in enumerate(frames.frames_of(path, self.max_pixels)):
                place = {"frame": number, "seconds": frame.seconds}
                yield replace(item, value=frame.image, row=number, columns={**columns, **place})
        except Unreadable as error:
            yield replace(item, value=None, problem=str(error))

    def _original(self, source: Any) -> Tensor:
        try:
            return torch.from_numpy(to_pixels(self._picture(source), self.preprocessing)).permute(2, 0, 1)
        except Unreadable as error:
            raise UsageError(f"The image cannot be read again: {error}") from None

    def _read(self, item: Item) -> tuple[Item, str | None]:
        """The decoded item, and any doubt about its scale."""
        if item.problem:
            return item, None
        stored = self.preprocessing.pixel_range
        try:
            picture = self._picture(item.value)
            doubt = None if stored is None or stored == "per_file" else pixel_fit.check(picture, stored, self.seen)
            pixels = to_pixels(picture, self.preprocessing)
        except Unreadable as error:
            return replace(item, value=None, problem=str(error)), None
        original = functools.partial(self._original, item.value)
        return replace(item, value=self._fitted(pixels), original=original), doubt

    def _fitted(self, pixels: NDArray[Any]) -> Picture:
        reduced = self.preprocessing.reduce(torch.from_numpy(pixels).permute(2, 0, 1))
        return Picture(self.preprocessing.fit(reduced), (pixels.shape[0], pixels.shape[1]))

    def _picture(self, source: Any) -> Image.Image | Raster:
        if isinstance(source, str | os.PathLike):
            source = decoding.read_bytes(local_path(source))
        elif not isinstance(source, bytes | Image.Image):
            return read_array(source, self.preprocessing)
        return read_picture(source, self.preprocessing, self.max_pixels)
