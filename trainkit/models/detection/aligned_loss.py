"""The loss of the anchor-free detector, with task-aligned assignment (Feng et al., 2021).

Each object is given to the cells that already classify and locate it best. A cell's target score is then how well it
locates the object, so that confidence comes to rank boxes by their quality. Nothing here waits for the device.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.models.detection.base import Targets, boxes_and_images, counted
from trainkit.models.detection.overlap import generalized_iou, iou

_CELLS_FOR_AN_OBJECT = 10
_SCORE_POWER = 0.5
_OVERLAP_POWER = 4.0
_BOX_WEIGHT = 6.0


def aligned_loss(logits: Tensor, boxes: Tensor, centres: Tensor, stride: float, targets: Targets) -> dict[str, Tensor]:
    """From N×A×C logits and N×A×4 boxes, for cells with A×2 centres."""
    labels = targets["labels"].clamp_min(0)
    is_of_class = labels[..., None] == torch.arange(logits.shape[2], device=labels.device)
    with torch.no_grad():
        covers = _covers(targets["boxes"], centres, stride)
        eligible = covers & counted(targets)[..., None]
        owners, alignment, quality = _assign(logits, boxes, eligible, targets["boxes"], labels)
        wanted_boxes = _rows(targets["boxes"], owners)
        wanted_scores = _rows(is_of_class.float(), owners) * quality[..., None]
        ignored_classes = (is_of_class & targets["ignored"][..., None]).float()
        is_in_ignored_region = covers.transpose(1, 2).float() @ ignored_classes > 0
        counts = ~is_in_ignored_region | (wanted_scores > 0)

    of_classes = F.binary_cross_entropy_with_logits(logits, wanted_scores, reduction="none") * counts
    # Weighted by `quality`, the objects that are located worst would be learned slowest.
    of_boxes = (1 - generalized_iou(boxes, wanted_boxes)) * alignment
    # The usual divisor, the sum of the target scores, is unknown before the forward pass, and so for the global batch.
    divisor = boxes_and_images(targets) * _CELLS_FOR_AN_OBJECT / 2
    return {"class_loss": of_classes.sum() / divisor, "box_loss": _BOX_WEIGHT * of_boxes.sum() / divisor}


def _covers(objects: Tensor, centres: Tensor, stride: float) -> Tensor:
    """N×M×A: whether a cell's centre is in the object. One that is smaller than a cell still gets the nearest."""
    middles = (objects[..., :2] + objects[..., 2:]) / 2
    reach = ((objects[..., 2:] - objects[..., :2]) / 2).clamp_min(stride / 2)
    across, down = ((centres[:, axis] - middles[..., axis, None]).abs() <= reach[..., axis, None] for axis in (0, 1))
    return across & down


def _assign(logits: Tensor, boxes: Tensor, eligible: Tensor, objects: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """For each cell, N×A: its object, its alignment as a share of that object's best, and its target score."""
    overlaps = iou(objects[:, :, None], boxes[:, None]) * eligible
    scores = _rows(logits.sigmoid().transpose(1, 2), labels)
    alignment = scores**_SCORE_POWER * overlaps**_OVERLAP_POWER
    best = alignment.topk(min(_CELLS_FOR_AN_OBJECT, alignment.shape[2]))
    alignment = torch.zeros_like(alignment).scatter(2, best.indices, best.values)

    # A cell that several objects chose goes to the one that it overlaps most.
    owners = (overlaps * (alignment > 0)).max(1).indices
    alignment = alignment * (owners[:, None] == torch.arange(objects.shape[1], device=owners.device)[:, None])
    best_overlap = (overlaps * (alignment > 0)).amax(2, keepdim=True)
    alignment = alignment / alignment.amax(2, keepdim=True).clamp_min(torch.finfo().tiny)
    return owners, alignment.amax(1), (alignment * best_overlap).amax(1)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """For each image, the rows of its own table."""
    return table.gather(1, indices[..., None].expand(-1, -1, table.shape[2]))
