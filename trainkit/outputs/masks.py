import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainkit.data import pictures as drawing
from trainkit.data.image.tiles import Tile
from trainkit.data.info import DataInfo
from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.inputs.images import Picture
from trainkit.data.padding import padded_scores
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import scores_of
from trainkit.metrics.base import Record
from trainkit.outputs.base import Captioned, Scores
from trainkit.outputs.destination import Destination, Writer
from trainkit.outputs.results import Result


@dataclass(frozen=True)
class Segmented(Result):
    classes: NDArray[np.int64]
    """H×W indices into the class names, at the input's own size."""
    mask: Image.Image
    """The same in the values, palette or colours of the training masks."""


class Masks(Scores):
    """A class for each pixel, from N×C×H×W scores.

    Args:
        classes: The names, in the order of the scores.
        values: For each class, the mask values that stand for it. The first is written. By default, its number.
        colors: The 0xRRGGBB colour of each value, for masks with a palette.
        mode: `grey`, `palette` or `colour`.
        pad_multiple: Pad the images to a multiple of this. By default, of what the model states.
    """

    usage = "predicted_masks/"
    options = ("overlays", "tile")

    def __init__(
        self,
        classes: Sequence[str],
        values: Sequence[Sequence[int]] | None = None,
        colors: Mapping[int, int] | None = None,
        mode: str | None = None,
        pad_multiple: int | None = None,
    ) -> None:
        self.classes = list(classes)
        self.values = values or [[number] for number in range(len(classes))]
        self.colors = colors or {}
        self.mode = mode
        self.pad_multiple = pad_multiple

    @classmethod
    def of(cls, info: DataInfo, classes: Sequence[str]) -> "Masks":
        """Written as the training masks were."""
        pad_multiple = info.preprocessing.pad_multiple if info.preprocessing else None
        return cls(list(classes), info.mask_values, info.mask_colors, info.mask_mode, pad_multiple)

    def run(self, model: Any, task: Any, batch: Any) -> Any:
        return padded_scores(model, batch, self.pad_multiple)

    def decode(self, raw: Any, prepared: Prepared) -> Any:
        if not prepared.items:
            return super().decode(raw, prepared)
        results = []
        for item, scores in zip(prepared.items, scores_at(raw, None), strict=True):
            size = item.value.size if isinstance(item.value, Picture) else prepared.batch.shape[-2:]
            classes = scores_at(scores[None], size)[0].max(0).indices.cpu().numpy()
            results.append(Segmented(classes, self._as_mask(classes)))
        return results

    def to_json(self, result: Segmented) -> Mapping[str, Any]:
        height, width = result.classes.shape
        areas = np.bincount(result.classes.ravel(), minlength=len(self.classes)).tolist()
        return {"width": width, "height": height, "pixels": dict(zip(self.classes, areas, strict=True))}

    def merged(self, item: Item, parts: Iterable[tuple[Tile, Segmented]], whole: Any) -> Segmented:
        """Each pixel comes from the tile that shows the most around it. The whole image might not fit in memory."""
        classes = np.empty(item.value.size, np.int64)
        for tile, part in parts:
            (x, y, _, _), (left, top, right, bottom) = tile
            classes[top:bottom, left:right] = part.classes[top - y : bottom - y, left - x : right - x]
        return Segmented(classes, self._as_mask(classes))

    def served(self, result: Segmented) -> Mapping[str, Any]:
        content = io.BytesIO()
        result.mask.save(content, "PNG")
        return {
            **self.to_json(result),
            "mask": f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}",
        }

    def plot(self, item: Item, result: Segmented) -> Image.Image:
        pixels = item.original() if item.original else torch.zeros(1, *result.classes.shape, dtype=torch.uint8)
        return drawing.to_pil(self._tinted(pixels, result))

    def writer(self, destination: Destination) -> Writer:
        def to_overlay(item: Item, result: Segmented) -> Tensor:
            is_picture = isinstance(item.value, Picture)
            pixels = item.value.pixels if is_picture else drawing.thumbnails(item.value[None], None, 4096)[0]
            return self._tinted(pixels, result)

        return destination.pictures(lambda _, result: result.mask, to_overlay if destination.overlays else None)

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        for predicted, target in zip(record["prediction"], record["target"], strict=True):
            yield {"pixel_accuracy": float((predicted == target).sum() / (target >= 0).sum())}

    def annotate(self, pictures: Sequence[Tensor], batch: Any) -> list[Captioned]:
        colors = drawing.class_colors(len(self.classes))
        tiles = []
        for picture, mask in zip(pictures, batch[1], strict=True):
            tiles += [(picture, ""), (drawing.overlay(picture, mask, colors), "")]
        return tiles

    def finished(self, exported: Any, raw_input: Any) -> dict[str, Tensor]:
        # Not `scores_at`, whose branch on the size would not export.
        scores = F.interpolate(exported["scores"].float(), raw_input["pixels"].shape[1:3], mode="bilinear")
        return {"mask": scores.argmax(1)}

    def metadata(self) -> Mapping[str, Any]:
        return {"classes": self.classes, "multi_label": False, "mask_values": self.values}

    def _tinted(self, pixels: Tensor, result: Segmented) -> Tensor:
        pixels = pixels if len(pixels) == 3 else pixels[:1]  # further bands have no colours
        return drawing.overlay(pixels, torch.from_numpy(result.classes), drawing.class_colors(len(self.classes)))

    def _as_mask(self, classes: NDArray[np.int64]) -> Image.Image:
        values = np.array([members[0] if members else 0 for members in self.values])
        if self.mode == "colour":
            return Image.fromarray(_channels(values)[classes])
        mask = Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16)[classes])
        if self.mode == "palette":
            mask.putpalette(_channels(np.array([self.colors.get(value, 0) for value in range(256)])).tobytes())
        return mask


def scores_at(output: Any, size: Sequence[int] | None) -> Tensor:
    """A segmenter's main output, resized to `size`."""
    scores = scores_of(output)
    if not isinstance(scores, Tensor) or scores.ndim != 4:
        raise UsageError("task=segmentation needs a model that returns N×C×H×W scores, such as model=fpn.")
    scores = scores.float()
    if size is None or scores.shape[-2:] == tuple(size):
        return scores
    return F.interpolate(scores, tuple(size), mode="bilinear")


def _channels(colors: NDArray[Any]) -> NDArray[np.uint8]:
    return (colors[:, None] >> np.array([16, 8, 0]) & 255).astype(np.uint8)
