"""`trainkit.load`: a trained model with its preprocessing and class names."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from trainkit.data.files import decoding
from trainkit.data.files.decoding import Unreadable
from trainkit.engine import devices
from trainkit.foundations.errors import UsageError
from trainkit.foundations.nested import to_cpu, to_device
from trainkit.foundations.seeds import globals_preserved
from trainkit.tasks.segmentation import scores_at
from trainkit.workflows.trained import Trained


@dataclass(frozen=True)
class Labelled:
    label: str
    """The most probable class."""
    confidence: float
    labels: list[str]
    """With multi-label data, every class above one half; otherwise just `label`."""
    probabilities: dict[str, float] = field(repr=False)
    """Of every class, highest first."""


@dataclass(frozen=True)
class Segmented:
    classes: NDArray[np.int64]
    """H×W indices into `Predictor.classes`, at the input's own size."""
    mask: Image.Image
    """The same in the values, palette or colours of the training masks."""


@dataclass(frozen=True)
class Prepared:
    pixels: Tensor
    size: tuple[int, int]
    """Of the input."""


class Predictor:
    """Call it with a path, a PIL image or a C×H×W tensor for one result; with a list or a batch for a list.

    Tensors hold plain pixels: uint8, or floats from 0 to 1. A model whose data came from `data=custom`
    has no stored preprocessing: it takes a batch as it did in training, and returns its raw output.
    """

    def __init__(self, trained: Trained, device: str = "auto", batch_size: int | None = None) -> None:
        self._info, self._device = trained.info, devices.pick(device, "device")
        self._precision = trained.precision_on(self._device)
        self._batch_size = batch_size or trained.evaluated_with["batch_size"]
        self._max_pixels = trained.config["data"].get("max_pixels", decoding.MAX_PIXELS)
        with globals_preserved():
            self.model = trained.model().to(self._device)
        self.classes = list(self._info.classes or ())

    def __call__(self, inputs: Any) -> Any:
        if self._info.preprocessing is None:
            return self._raw(inputs)
        is_one = isinstance(inputs, str | os.PathLike | Image.Image) or getattr(inputs, "ndim", 4) < 4
        results = list(self.results(map(self.prepare, [inputs] if is_one else inputs)))
        return results[0] if is_one else results

    def prepare(self, source: Any) -> Prepared:
        """Decode and resize one input. Safe to call from several threads."""
        preprocessing = self._info.preprocessing
        assert preprocessing is not None
        try:
            pixels = decoding.to_pixels(self._as_image(source), preprocessing.channels)
        except Unreadable as error:
            raise Unreadable(f"{source}: {error}") from None
        fitted = preprocessing.fit(preprocessing.reduce(torch.from_numpy(pixels).permute(2, 0, 1)))
        return Prepared(fitted, (pixels.shape[0], pixels.shape[1]))

    def results(self, inputs: Iterable[Prepared]) -> Iterator[Any]:
        inputs, preprocessing = iter(inputs), self._info.preprocessing
        assert preprocessing is not None
        # Images keep their shapes for segmentation, and go one at a time, as they do in evaluation.
        while batch := list(islice(inputs, 1 if self._info.mask_values else self._batch_size)):
            pixels = to_device(torch.stack([item.pixels for item in batch]), self._device)
            output = self._forward(preprocessing.normalize(pixels))
            if self._info.mask_values:
                yield self._segmented(output, batch[0].size)
            else:
                scores = output.float()
                yield from map(
                    self._labelled, (scores.sigmoid() if self._info.multi_label else scores.softmax(1)).cpu()
                )

    def _as_image(self, source: Any) -> Image.Image:
        if isinstance(source, str | os.PathLike):
            return decoding.open_image(decoding.read_bytes(Path(source).expanduser()), self._max_pixels)
        if isinstance(source, Image.Image):
            return source
        if (
            not isinstance(source, Tensor)
            or source.ndim not in (2, 3)
            or (source.ndim == 3 and len(source) not in (1, 3, 4))
        ):
            raise UsageError("Give a path, a PIL image or a C×H×W tensor. For a NumPy array, use PIL.Image.fromarray.")
        if source.dtype != torch.uint8:
            if not source.is_floating_point() or source.min() < 0 or source.max() > 1:
                raise UsageError("Give plain pixels, as uint8 or floats from 0 to 1: the predictor normalises them.")
            source = (source.float() * 255).round().to(torch.uint8)
        return Image.fromarray(source.reshape(-1, *source.shape[-2:]).permute(1, 2, 0).squeeze(2).numpy(force=True))

    def _raw(self, inputs: Any) -> Any:
        if not isinstance(inputs, Tensor | dict):
            raise UsageError("This model has no stored preprocessing, so it takes only a batch of ready inputs.")
        return to_cpu(self._forward(to_device(inputs, self._device)))

    @torch.no_grad()
    def _forward(self, inputs: Any) -> Any:
        with devices.autocast(self._device, self._precision):
            return self.model(**inputs) if isinstance(inputs, dict) else self.model(inputs)

    def _labelled(self, probabilities: Tensor) -> Labelled:
        values, order = probabilities.sort(descending=True, stable=True)
        ranked = dict(zip(map(self.classes.__getitem__, order.tolist()), values.tolist(), strict=True))
        label = next(iter(ranked))
        labels = [name for name, value in ranked.items() if value > 0.5] if self._info.multi_label else [label]
        return Labelled(label, ranked[label], labels, ranked)

    def _segmented(self, output: Any, size: tuple[int, int]) -> Segmented:
        classes = scores_at(output, size).max(1).indices[0].cpu().numpy()
        values = np.array([members[0] if members else 0 for members in self._info.mask_values or ()])
        if self._info.mask_mode == "colour":
            return Segmented(classes, Image.fromarray(_channels(values)[classes]))
        mask = Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16)[classes])
        if self._info.mask_mode == "palette":
            colors = self._info.mask_colors or {}
            mask.putpalette(_channels(np.array([colors.get(value, 0) for value in range(256)])).tobytes())
        return Segmented(classes, mask)


def load(path: str | Path, *, weights: str | None = None, device: str = "auto", trust: bool = False) -> Predictor:
    """Open a run folder or a weights file. `weights` and `trust` are as on the command line."""
    return Predictor(Trained.open(path, weights, trust, sections=["model"]), device)


def _channels(colors: NDArray[Any]) -> NDArray[np.uint8]:
    return (colors[:, None] >> np.array([16, 8, 0]) & 255).astype(np.uint8)
