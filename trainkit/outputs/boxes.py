from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainkit.data.boxes.drawing import Mark, with_boxes
from trainkit.data.boxes.found import USUAL_THRESHOLD, Found, in_each_image
from trainkit.data.boxes.joining import joined_across_windows
from trainkit.data.image.tiles import Tile
from trainkit.data.inputs.base import Item, Prepared
from trainkit.data.inputs.traced_preprocessing import placement, sides_of
from trainkit.data.pictures import class_colors, to_pil
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.arguments import Fraction
from trainkit.metrics.base import Record
from trainkit.models.detection.suppression import suppress
from trainkit.outputs.base import Captioned, Output, Tensors
from trainkit.outputs.box_files import writing_boxes
from trainkit.outputs.destination import Destination, Writer
from trainkit.outputs.results import Result

_IGNORED_COLOR = (160, 160, 160)
_SHARE_OF_NEAR_TIES = 0.1
_NEAR_TIE = 1e-3


@dataclass(frozen=True)
class Box:
    label: str
    confidence: float
    xyxy: tuple[float, float, float, float]
    """Left, top, right and bottom, in the upright image's pixels."""

    def in_shares_of(self, size: tuple[int, int]) -> str:
        """As in YOLO's text: the centre, the width and the height."""
        (left, top, right, bottom), (height, width) = self.xyxy, size
        shares = (
            (left + right) / 2 / width,
            (top + bottom) / 2 / height,
            (right - left) / width,
            (bottom - top) / height,
        )
        return " ".join(f"{share:.6f}" for share in shares)


@dataclass(frozen=True)
class Detected(Result):
    confident: list[Box]
    """Those of `boxes` that reach the threshold with the best F1 in validation."""
    boxes: list[Box] = field(repr=False)
    """Most confident first, down to the doubtful ones that scoring needs."""
    size: tuple[int, int] = field(repr=False)
    """Height and width of the upright image."""


class Boxes(Output):
    """Boxes with a class and a confidence, from a detector's candidates.

    Args:
        classes: The names, in the order of the labels.
        preprocessing: How an image was fitted into the input.
        class_numbers: Under the name of the training labels' format, their number for each class.
        max_boxes: As the task has it, like the next two.
        threshold: From this confidence, a box is drawn.
    """

    usage = "boxes.jsonl"
    options = ("overlays", "prelabels", "tile")
    adjustable = ("threshold",)

    def __init__(
        self,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        class_numbers: Mapping[str, Mapping[str, int]],
        max_boxes: int,
        min_confidence: float,
        nms_iou: float,
        threshold: Fraction = USUAL_THRESHOLD,
    ) -> None:
        self.classes = list(classes)
        self.preprocessing = preprocessing
        self.class_numbers = class_numbers
        self.threshold = threshold
        self._limits = max_boxes, min_confidence, nms_iou

    def from_validation(self, scores: Mapping[str, float]) -> Mapping[str, Any]:
        return {"threshold": scores["threshold"]} if "threshold" in scores else {}

    def adjusted(self, options: Mapping[str, Any]) -> Output:
        """Whoever names a threshold wants no doubtful boxes."""
        return super().adjusted(
            {"min_confidence": options["threshold"], **options} if "threshold" in options else options
        )

    def run(self, model: Any, task: Any, batch: Any) -> Any:
        return kept_boxes(model(batch), *self._limits)

    def decode(self, raw: Any, prepared: Prepared) -> Any:
        if not prepared.items:
            return super().decode(raw, prepared)
        sizes = [item.value.size for item in prepared.items]
        return list(map(self._detected, in_each_image(raw, self.preprocessing, sizes), sizes))

    def merged(self, item: Item, parts: Iterable[tuple[Tile, Detected]], whole: Callable[[], Detected]) -> Detected:
        """The whole image adds what is larger than a tile. Very doubtful boxes are dropped, as there are so many."""
        height, width = item.value.size
        rows = []
        for window, result in chain(((tile.window, part) for tile, part in parts), [((0, 0, width, height), whole())]):
            for box in takewhile(lambda box: box.confidence >= self.threshold / 2, result.boxes):
                corners = np.add(box.xyxy, window[:2] * 2)
                rows.append([*corners, *window, box.confidence, self.classes.index(box.label)])
        table = np.array(rows, float).reshape(-1, 10)
        found = Found(table[:, :4], table[:, 8], table[:, 9].astype(int))
        return self._detected(joined_across_windows(found, table[:, 4:8]), (height, width))

    def plot(self, item: Item, result: Detected) -> Image.Image:
        assert item.original is not None
        colors = self.colors()
        marks = [Mark(box.xyxy, colors[box.label], f"{box.label} {box.confidence:.2f}") for box in result.confident]
        return to_pil(with_boxes(item.original(), reversed(marks)))

    def served(self, result: Detected) -> Mapping[str, Any]:
        return {**self.to_json(result), "threshold": self.threshold}

    def to_json(self, result: Detected) -> Mapping[str, Any]:
        height, width = result.size
        return {
            "width": width,
            "height": height,
            "boxes": [vars(box) | {"xyxy": list(box.xyxy)} for box in result.boxes],
        }

    def writer(self, destination: Destination) -> Writer:
        return writing_boxes(self, destination)

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        for found in record["prediction"]:
            yield {"boxes": [vars(box) for box in self._named(found)]}

    def csv_rows(self, row: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """A row for each box. An image without any has one empty row, so that none goes missing."""
        for box in row["boxes"] or [None]:
            values = (box["label"], box["confidence"], *box["xyxy"]) if box else (None,) * 6
            yield dict(zip(("label", "confidence", "xmin", "ymin", "xmax", "ymax"), values, strict=True))

    def annotate(self, pictures: Sequence[Tensor], batch: Any) -> list[Captioned]:
        images, targets = batch[:2]
        colors = self.colors()
        tiles = []
        for row, picture in enumerate(pictures):
            corners = targets["boxes"][row] * picture.shape[-1] / images.shape[-1]
            rows = zip(corners.tolist(), targets["labels"][row].tolist(), targets["ignored"][row].tolist(), strict=True)
            marks = [
                Mark(box, _IGNORED_COLOR) if is_ignored else Mark(box, colors[self.classes[label]], self.classes[label])
                for box, label, is_ignored in rows
                if label >= 0
            ]
            tiles.append((with_boxes(picture, marks), ""))
        return tiles

    def as_models_output(self, exported: Tensors) -> Tensors:
        return exported

    def comparable(self, expected: Tensors, found: Tensors) -> tuple[Tensors, Tensors]:
        """Pairs each box of either side with its nearest on the other, so that a missing or an added one shows."""
        pairs = [*self._pairs(expected, found), *((theirs, own) for own, theirs in self._pairs(found, expected))]
        ours, theirs = (torch.cat(side) for side in zip(*pairs, strict=True))
        # Classes are equal or not, however close their numbers are.
        other_class = (ours[:, 5] != theirs[:, 5]).float()
        return (
            {"boxes": ours[:, :4], "scores": ours[:, 4], "labels": torch.zeros_like(other_class)},
            {"boxes": theirs[:, :4], "scores": theirs[:, 4], "labels": other_class},
        )

    def _pairs(self, one: Tensors, other: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
        """For each image, the boxes of `one` that must match, and their partners: corners, confidence and class."""
        rows = (
            torch.cat([side["boxes"], side["scores"][..., None], side["labels"][..., None] * 1e3], dim=2)
            for side in (one, other)
        )
        for own, others in zip(*rows, strict=True):
            distances, partners = torch.cdist(own, others, p=1).min(1)
            scores = own[:, 4]
            # Rounding decides which of several equally confident boxes take the last rows.
            is_confident = (scores >= min(self.threshold, USUAL_THRESHOLD)) & (scores > scores.min() + _NEAR_TIE)
            is_doubtful = ~is_confident & (scores != 0)
            spared = (distances * is_doubtful).topk(int(_SHARE_OF_NEAR_TIES * is_doubtful.sum())).indices
            is_checked = is_confident | is_doubtful.index_fill(0, spared, False)
            yield own[is_checked], others[partners[is_checked]]

    def finished(self, exported: Tensors, raw_input: Tensors) -> Tensors:
        """In the image's own pixels, as `predict` gives them."""
        pixels = raw_input["pixels"]
        sides, resized, starts = (
            one.flip(0).repeat(2) for one in (sides_of(pixels), *placement(pixels, self.preprocessing))
        )
        boxes = ((exported["boxes"] + starts) * sides / resized).clamp_min(0).minimum(sides.float())
        has_area = (boxes[..., 2:] - boxes[..., :2]).amin(-1) > 0
        scores, order = (exported["scores"] * has_area).topk(has_area.shape[1])  # those in the padding go last
        boxes = boxes.gather(1, order[..., None].expand(-1, -1, 4))
        return {"boxes": boxes, "scores": scores, "labels": exported["labels"].gather(1, order)}

    def metadata(self) -> Mapping[str, Any]:
        return {"classes": self.classes, "multi_label": None, "threshold": self.threshold}

    def colors(self) -> dict[str, tuple[int, ...]]:
        return dict(zip(self.classes, map(tuple, class_colors(len(self.classes)).tolist()), strict=True))

    def _detected(self, found: Found, size: tuple[int, int]) -> Detected:
        boxes = self._named(found)
        return Detected([box for box in boxes if box.confidence >= self.threshold], boxes, size)

    def _named(self, found: Found) -> list[Box]:
        rows = zip(found.labels.tolist(), found.confidences.tolist(), found.corners.tolist(), strict=True)
        return [Box(self.classes[label], confidence, tuple(corners)) for label, confidence, corners in rows]


def kept_boxes(candidates: Tensors, max_boxes: int, min_confidence: float, nms_iou: float) -> dict[str, Tensor]:
    """`boxes`, `scores` and `labels`, with as many rows for each image. Those that are not needed are zeros."""
    scores = candidates["scores"]
    return suppress({**candidates, "scores": scores * (scores >= min_confidence)}, nms_iou, max_boxes)
