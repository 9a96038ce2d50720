"""Non-maximum suppression with fixed shapes, so that it takes a batch at once and exports as it is."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trainkit.models.detection.overlap import iou


def suppress(candidates: Mapping[str, Tensor], most_overlap: float, most_boxes: int) -> dict[str, Tensor]:
    """Each image's boxes, most confident first, without those that overlap a better one of their class.

    This is the usual greedy rule. Where fewer than `most_boxes` remain, the rest are all zeros.
    """
    boxes, scores, labels = candidates["boxes"].float(), candidates["scores"].float(), candidates["labels"]
    images, count = scores.shape
    is_itself = torch.eye(count, device=scores.device) > 0
    is_same_class = labels[:, :, None] == labels[:, None]
    is_rival = is_itself | (is_same_class & (iou(boxes[:, :, None], boxes[:, None]) > most_overlap))
    # A row for each candidate of each image: what becomes of the others' scores if it is taken.
    factors = (~is_rival).flatten(0, 1)
    first_rows = torch.arange(images, device=scores.device) * count

    taken, taken_scores = [], []
    for _ in range(min(most_boxes, count)):
        score, best = scores.max(1)
        taken.append(best)
        taken_scores.append(score)
        scores = scores * factors.index_select(0, first_rows + best)
    order, scores = torch.stack(taken, 1), torch.stack(taken_scores, 1)
    is_real = scores > 0
    return {
        "boxes": boxes.gather(1, order[..., None].expand(-1, -1, 4)) * is_real[..., None],
        "scores": scores,
        "labels": labels.gather(1, order) * is_real,
    }
