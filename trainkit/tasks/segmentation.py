import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trainkit.data import pictures
from trainkit.data.info import DataInfo
from trainkit.data.padding import padded_scores
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.arguments import NonNegative
from trainkit.foundations.errors import UsageError
from trainkit.metrics.adapters import Metrics, as_metrics
from trainkit.metrics.base import Metric, Record, widen
from trainkit.metrics.classification import IoU, SampleIoU
from trainkit.outputs.base import Output
from trainkit.outputs.masks import Masks, scores_at
from trainkit.tasks.base import StepOutput, Task
from trainkit.tasks.class_weights import ClassWeights, weight_tensor
from trainkit.tasks.mistakes import WorstMasks

_USUAL_STRIDE = 32


class Segmentation(Task):
    """A class for each pixel. The model returns N×C×H×W scores, or a dict with `out` or `logits`, and `aux`.

    Pixels with a negative target are ignored. Scores are resized to the mask.

    Args:
        cross_entropy: Weight of the cross-entropy, a mean over all counted pixels.
        dice: Weight of the Dice loss, a mean over images of the classes present in each.
        aux: Weight of the cross-entropy on the model's `aux` output, if it has one.
        class_weights: The cross-entropy's weight for each class; or `balanced` (inverse frequency), or `sqrt` of that.
        metrics: More metrics, beside pixel accuracy and IoU. They get lists of label maps.
    """

    columns = ("mask",)
    model_head = "image-segmentation"
    monitor = "val/miou"
    weight: Tensor

    def __init__(
        self,
        classes: Sequence[str],
        class_counts: Sequence[int] | None = None,
        preprocessing: Preprocessing | None = None,
        cross_entropy: NonNegative = 1.0,
        dice: NonNegative = 1.0,
        aux: NonNegative = 0.4,
        class_weights: ClassWeights = None,
        metrics: Metrics = (),
    ) -> None:
        super().__init__()
        if not cross_entropy and not dice:
            raise UsageError("task.cross_entropy and task.dice are both 0, which leaves nothing to learn from.")
        self.classes, self.preprocessing = classes, preprocessing
        self.factors = {"cross_entropy": cross_entropy, "dice": dice, "aux": aux}
        weight = weight_tensor(class_weights, classes, class_counts)
        self.register_buffer("weight", torch.ones(len(classes)) if weight is None else weight, persistent=False)
        self._by_sample = SampleIoU(classes, class_counts)
        self._metrics = as_metrics(metrics, classes)

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        images, masks = batch[:2]
        output = self._run(model, images)
        sums = self._loss_sums(scores_at(output, masks.shape[-2:]), masks)
        if isinstance(output, Mapping) and "aux" in output and self.factors["aux"]:
            aux = scores_at(output["aux"], masks.shape[-2:])
            sums["aux"] = self._loss_sums(aux, masks, with_dice=False)["cross_entropy"]
        return {"loss": self._means(sums, batch)}

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        sums: dict[str, Tensor] = {}
        predictions: list[Tensor] = []
        for images, masks in _same_size_batches(batch):
            scores = scores_at(self._run(model, images), masks.shape[-2:])
            sums = {name: total + sums.get(name, 0) for name, total in self._loss_sums(scores, masks).items()}
            predictions += scores.max(1).indices
        return {"loss": self._means(sums, batch), "prediction": predictions, "target": list(batch[1])}

    def count_targets(self, model: Any, batch: Any) -> dict[str, Tensor]:
        masks = [masks for _, masks in _same_size_batches(batch)]
        pixels = torch.stack([widen(self._pixel_weights(part)).sum() for part in masks]).sum()
        images = torch.cat([(part >= 0).flatten(1).any(1) for part in masks]).sum()
        return {"cross_entropy": pixels, "aux": pixels, "dice": images}

    def output(self, info: DataInfo) -> Output:
        return Masks.of(info, self.classes)

    def metrics(self) -> list[Metric]:
        return [IoU(self.classes), self._by_sample, WorstMasks(self.classes, self.preprocessing), *self._metrics]

    def draw(self, record: Record) -> Mapping[str, Tensor]:
        if not pictures.are_images(record["input"][0][None]):
            return {}
        colors, tiles = pictures.class_colors(len(self.classes)), []
        for image, *maps in zip(record["input"][:3], record["target"], record["prediction"], strict=False):
            small = pictures.thumbnails(image[None], self.preprocessing, longest=192)[0]
            tiles += [small, *(pictures.overlay(small, labels, colors) for labels in maps)]
        captions = [(title, "black") for title in ("input", "truth", "prediction")] * (len(tiles) // 3)
        return {"overlays": pictures.grid(tiles, columns=3, captions=captions)}

    def _run(self, model: Any, images: Tensor) -> Any:
        multiple = self.preprocessing.pad_multiple if self.preprocessing else None
        try:
            return padded_scores(model, images, multiple)
        except RuntimeError as error:
            # Most such models fail where they join a decoder's map to the encoder's.
            is_odd_size = any(side % _USUAL_STRIDE for side in images.shape[-2:])
            if multiple or not is_odd_size or not re.search("size|shape|multiple|divisible", str(error), re.IGNORECASE):
                raise
            cause = " ".join(str(error).split())[:200]
            raise UsageError(
                f"The model failed on an image of {'×'.join(map(str, images.shape[-2:]))} pixels: {cause}\n"
                f"If it needs sides that are a multiple of its stride, set data.pad_multiple={_USUAL_STRIDE}."
            ) from error

    def _pixel_weights(self, masks: Tensor) -> Tensor:
        return self.weight[masks.long().clamp_min(0)] * (masks >= 0)

    def _loss_sums(self, scores: Tensor, masks: Tensor, with_dice: bool = True) -> dict[str, Tensor]:
        if scores.shape[1] != len(self.classes):
            raise UsageError(f"The model scores {scores.shape[1]} classes, but the masks have {len(self.classes)}.")
        log_probabilities = scores.log_softmax(1).flatten(2)
        counted, labels = (masks >= 0).flatten(1), masks.long().clamp_min(0).flatten(1)
        log_true = log_probabilities.gather(1, labels[:, None])[:, 0]
        sums = {"cross_entropy": -(log_true * self._pixel_weights(masks).flatten(1)).sum()}
        if with_dice and self.factors["dice"]:
            # `scatter_add` takes one pixel at a time, and in fp32 it would stop counting at 2**24.
            true = widen(log_true.exp() * counted)
            overlap = true.new_zeros(scores.shape[:2]).scatter_add(1, labels, true).float()
            actual = labels.new_zeros(scores.shape[:2]).scatter_add(1, labels, counted.long())
            predicted = (log_probabilities.exp() * counted[:, None]).sum(2)
            present = actual > 0
            missed = (1 - 2 * overlap / (predicted + actual).clamp_min(1)) * present
            sums["dice"] = (missed.sum(1) / present.sum(1).clamp_min(1)).sum()
        return sums

    def _means(self, sums: Mapping[str, Tensor], batch: Any) -> dict[str, Tensor]:
        counts = self.count_targets(None, batch)
        return {
            name: self.factors[name] * total / torch.where(counts[name] > 0, counts[name], 1).float()
            for name, total in sums.items()
            if self.factors[name]
        }


def _same_size_batches(batch: Any) -> list[tuple[Tensor, Tensor]]:
    """Images of any size come as lists, and are taken one at a time."""
    images, masks = batch[:2]
    if masks[0].ndim != 2:
        raise UsageError("task=segmentation needs (image, H×W mask) samples, as data=masks gives.")
    if isinstance(images, Tensor):
        return [(images, masks)]
    return [(image[None], mask[None]) for image, mask in zip(images, masks, strict=True)]
