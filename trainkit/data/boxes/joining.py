"""One box for each object, from the boxes that were found in overlapping windows of an image."""

import numpy as np

from trainkit.data.boxes.found import Found
from trainkit.data.boxes.geometry import Corners

_SAME_OBJECT = 0.5
"""The IoU of two boxes within the part of the image that both of their windows show."""


def joined_across_windows(found: Found, windows: Corners) -> Found:
    """The most confident box stands for its object, and grows where others saw beyond its window."""
    order = np.argsort(-found.confidences, kind="stable")
    corners, labels, windows = found.corners[order], found.labels[order], windows[order]
    is_open, kept = np.ones(len(order), bool), []
    for best in range(len(order)):
        if not is_open[best]:
            continue
        kept.append(best)
        is_open[best] = False
        seen = windows[best].copy()
        # A window's own boxes have been through suppression.
        others = np.flatnonzero(is_open & (labels == labels[best]) & (windows != seen).any(1))
        while len(same := others[_agree(corners[best], corners[others], _common(seen, windows[others]))]):
            is_open[same] = False
            others = others[is_open[others]]
            outer = _around(corners[[best, *same]])
            is_beyond = np.concatenate([outer[:2] < seen[:2], outer[2:] > seen[2:]])
            corners[best] = np.where(is_beyond, outer, corners[best])
            seen = np.where(is_beyond, _around(windows[same]), seen)
    return Found(corners[kept].round(2), found.confidences[order][kept], labels[kept])


def _agree(box: Corners, others: Corners, visible: Corners) -> np.ndarray:
    own, theirs = _common(box, visible), _common(others, visible)
    shared = _area(_common(own, theirs))
    return shared > _SAME_OBJECT * (_area(own) + _area(theirs) - shared)


def _common(one: Corners, other: Corners) -> Corners:
    return np.concatenate([np.maximum(one, other)[..., :2], np.minimum(one, other)[..., 2:]], -1)


def _around(boxes: Corners) -> Corners:
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _area(boxes: Corners) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)
