"""Splits of images with boxes.

A batch is the images, a dict of targets and, in evaluation, each image's `Truth`. The targets are padded to one
length: `boxes` is N×M×4, in the input's pixels; `labels` is N×M, with -1 for padding; and `ignored` is N×M.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.augment import Augment, Use
from trainkit.data.boxes.crops import Targets, Tile, Window, mosaic_tiles
from trainkit.data.boxes.geometry import Placement
from trainkit.data.boxes.labels import Finding, Findings, Kind
from trainkit.data.boxes.table import BoxTable, for_training
from trainkit.data.image.splits import StoredSplit, as_tensor, transformed
from trainkit.data.image.store import Store
from trainkit.data.preprocessing import resize
from trainkit.data.split import UNREADABLE, Indices, Request, Split, checksum
from trainkit.foundations.errors import UsageError
from trainkit.foundations.seeds import uniform

_TILES = 4
_DRAWS_FOR_A_TILE = 6
_MOST_STRETCH = 1.2  # of a window's width against its height


class WholeBoxes(StoredSplit):
    """Each image fitted whole into the model's input, as evaluation and `predict` see it."""

    store: Store

    def __init__(self, store: Store, files: Indices, table: BoxTable, label_findings: Findings) -> None:
        super().__init__(store, files)
        self._table = table
        self._label_findings = label_findings
        self._fingerprint: str | None = None

    def read(self, request: Request) -> tuple[Tensor, dict[str, Tensor]]:
        files = self.files[request.indices]
        images = [self._preprocessing.fit(as_tensor(image)) for image in self.store.images(files)]
        placements = (Placement.of_input(self._preprocessing, *size) for size in self._table.sizes[files].tolist())
        targets = [self._targets(file).moved(placement) for file, placement in zip(files, placements, strict=True)]
        return torch.stack(images), _padded(targets)

    def finish(self, batch: Any, request: Request) -> Any:
        truths = [self._table.truth(file) for file in self.files[request.indices]]
        return self._preprocessing.normalize(batch[0]), batch[1], truths

    @property
    def targets(self) -> NDArray[np.int64]:
        """A checksum of each image's boxes, by which copies with other labels are found."""
        parts = (self._targets(file) for file in self.files)
        return np.array([zlib.crc32(b"".join(array.tobytes() for array in part)) for part in parts], np.int64)

    def fingerprint(self) -> str:
        # Every checkpoint asks for it.
        self._fingerprint = self._fingerprint or checksum(self.store.checksums(self.files), self.targets)
        return self._fingerprint

    def unaugmented(self) -> Split:
        return WholeBoxes(self.store, self.files, self._table, self._label_findings)

    def subset(self, indices: Indices) -> Any:
        part = super().subset(indices)
        part._fingerprint = None
        return part

    def class_counts(self, classes: int) -> list[int]:
        rows = self._table.rows
        counted = np.isin(rows["file"], self.files) & (rows["kind"] != Kind.CROWD)
        return np.bincount(rows["label"][counted], minlength=classes).tolist()

    def findings(self, splits: Mapping[str, Any]) -> Mapping[str, list[str]]:
        of_images = dict(super().findings(splits))
        unusable = [problem for problems in self._table.unusable.values() for problem in problems]
        always_shown: Findings = {Finding.NO_AREA: [], Finding.OUTSIDE: [], Finding.NO_IMAGE: []}
        of_labels = {finding.value: lines for finding, lines in (always_shown | self._label_findings).items()}
        return of_images | {UNREADABLE: of_images[UNREADABLE] + unusable} | of_labels

    def _targets(self, file: int) -> Targets:
        truth = self._table.truth(file)
        return Targets(for_training(truth), truth.labels, truth.kinds == Kind.CROWD)


@dataclass(frozen=True)
class Cropping:
    size: tuple[int, int]
    scale: tuple[float, float]
    focus: float
    mosaic: float
    transforms: Sequence[Any]
    augment: Augment


class RandomBoxCrops(WholeBoxes):
    """All that is drawn for a sample, the other images of its mosaic too, comes from its own seed."""

    def __init__(
        self, store: Store, files: Indices, table: BoxTable, label_findings: Findings, cropping: Cropping
    ) -> None:
        super().__init__(store, files, table, label_findings)
        self._cropping = cropping
        self._rarity = 1 / np.maximum(self.class_counts(len(table.classes)), 1)

    def read(self, request: Request) -> tuple[Tensor, dict[str, Tensor]]:
        height, width = self._cropping.size
        grey = (torch.tensor(self._preprocessing.mean) * 255).round().clamp(0, 255).to(torch.uint8)
        images = grey.view(1, -1, 1, 1).repeat(len(request.indices), 1, height, width)
        of_tiles = uniform(request.seeds, Use.CROP, _TILES * _DRAWS_FOR_A_TILE).T.reshape(len(images), _TILES, -1)
        flips = self._cropping.augment.flips(request.seeds).T.tolist()
        targets = []
        for row, (chance, across, down, *partners) in enumerate(uniform(request.seeds, Use.MOSAIC, 2 + _TILES).T):
            is_mosaic = chance < self._cropping.mosaic
            tiles = mosaic_tiles(height, width, across, down) if is_mosaic else [Tile(0, 0, width, height)]
            files = self.files[[request.indices[row], *(int(partner * len(self)) for partner in partners)]]
            shown = Targets.joined(
                [self._paste(images[row], *one) for one in zip(tiles, files, of_tiles[row], strict=False)]
            )
            if self._cropping.transforms:
                images[row], shown = self._transformed(int(request.seeds[row]), images[row], shown)
            targets.append(shown.moved(Placement.mirroring(width, height, *flips[row])))  # `finish` flips the pixels
        return images, _padded(targets)

    def finish(self, batch: Any, request: Request) -> Any:
        return self._cropping.augment(batch[0], request.seeds, self._preprocessing), batch[1]

    def _paste(self, crop: Tensor, tile: Tile, file: int, draws: NDArray[np.float64]) -> Targets:
        """Fill the tile with a window of the image. Returns the boxes that show there."""
        size, stretch, across, down, chance, choice = draws
        pixels = self.store.get(file)[0]
        height, width = pixels.shape[:2]
        full_height, full_width = self._table.sizes[file].tolist()
        targets = self._targets(file).moved(Placement((width / full_width, height / full_height)))

        low, high = self._cropping.scale
        as_evaluated = self._preprocessing.size_before_cropping(height, width)[1] / width
        zoom = as_evaluated * low * (high / low) ** size
        aspect = _MOST_STRETCH ** (stretch - 0.5)
        x, y = self._centre_of_a_box(targets, choice) if chance < self._cropping.focus else (None, None)
        columns = Window.drawn(width, tile.left, tile.width, zoom * aspect, across, x)
        rows = Window.drawn(height, tile.top, tile.height, zoom / aspect, down, y)

        window = as_tensor(pixels[rows.taken, columns.taken])
        resized = resize(window, (rows.length, columns.length), self._preprocessing.interpolation)
        crop[:, rows.filled, columns.filled] = resized
        return targets.moved(Placement((columns.scale, rows.scale), (columns.shift, rows.shift))).within(tile)

    def _centre_of_a_box(self, targets: Targets, choice: float) -> tuple[float, float] | tuple[None, None]:
        """mAP weighs all classes alike, so a box of a rare one is chosen more often."""
        shares = np.cumsum(self._rarity[targets.labels] * ~targets.is_ignored)
        if not shares.any():
            return None, None
        left, top, right, bottom = targets.corners[np.searchsorted(shares, choice * shares[-1], side="right")]
        return (left + right) / 2, (top + bottom) / 2

    def _transformed(self, seed: int, image: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
        from torchvision.tv_tensors import BoundingBoxes

        height, width = self._cropping.size
        boxes = BoundingBoxes(torch.from_numpy(targets.corners).float(), format="XYXY", canvas_size=(height, width))
        image, moved = transformed(self._cropping.transforms, seed, image, boxes)
        if moved.shape != boxes.shape:
            raise UsageError("data.transforms must keep every box. Those that leave the crop are dropped afterwards.")
        return image, targets._replace(corners=moved.double().numpy()).within(Tile(0, 0, width, height))


def _padded(targets: Sequence[Targets]) -> dict[str, Tensor]:
    shape = len(targets), max(1, *(len(one.labels) for one in targets))
    boxes = np.zeros((*shape, 4), np.float32)
    labels = np.full(shape, -1, np.int64)
    ignored = np.zeros(shape, bool)
    for row, one in enumerate(targets):
        count = len(one.labels)
        boxes[row, :count], labels[row, :count], ignored[row, :count] = one
    return {"boxes": torch.from_numpy(boxes), "labels": torch.from_numpy(labels), "ignored": torch.from_numpy(ignored)}
