from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

Targets = Mapping[str, Tensor]
"""`boxes` is N×M×4, in the input's pixels; `labels` is N×M, with -1 for padding; `ignored` marks crowds."""

CANDIDATES = 1000


class Detector(nn.Module):
    """What `task=detection` trains.

    `forward(images, targets=None)` returns a dict. In training mode it has `loss`, with a mean under each name.
    In evaluation mode it has candidates, before suppression: `boxes` (N×K×4, as left, top, right and bottom),
    `scores` (N×K) and `labels` (N×K). It may have `loss` too, if there are targets.
    """

    def count_targets(self, targets: Targets) -> Any:
        """What the losses are means over, as `Task.count_targets` gives it."""
        return boxes_and_images(targets)


def counted(targets: Targets) -> Tensor:
    """Which rows are objects to find."""
    return (targets["labels"] >= 0) & ~targets["ignored"]


def boxes_and_images(targets: Targets) -> Tensor:
    """An image counts as one more, or a micro-batch of background alone would have no weight."""
    return counted(targets).sum() + len(targets["labels"])


def best_candidates(boxes: Tensor, scores: Tensor) -> dict[str, Tensor]:
    """The most confident pairs of a box and a class, from N×A×4 boxes and their N×A×C scores."""
    _, places, classes = scores.shape
    best, pairs = scores.flatten(1).topk(min(CANDIDATES, places * classes))
    chosen = (pairs // classes)[..., None].expand(-1, -1, 4)
    return {"boxes": boxes.gather(1, chosen), "scores": best, "labels": pairs % classes}
