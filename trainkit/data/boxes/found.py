"""A detector's boxes for one image. Evaluation scores exactly the numbers that `predict` writes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.boxes import geometry
from trainkit.data.boxes.geometry import Corners, Placement
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices

USUAL_THRESHOLD = 0.3
"""The confidence from which boxes are shown, until a validation has found the best."""
_DECIMALS = 2


class Found(NamedTuple):
    """In the upright image's pixels, most confident first."""

    corners: Corners
    confidences: NDArray[np.float64]
    labels: Indices

    def where(self, chosen: NDArray[np.bool_]) -> "Found":
        return Found(self.corners[chosen], self.confidences[chosen], self.labels[chosen])

    def as_coco(self) -> list[list[float]]:
        """Left, top, width and height."""
        return np.hstack([self.corners[:, :2], geometry.sides(self.corners).round(_DECIMALS)]).tolist()


def in_each_image(
    detected: Mapping[str, Tensor], preprocessing: Preprocessing, sizes: Sequence[tuple[int, int]]
) -> list[Found]:
    """From a batch's boxes in the input's pixels. `sizes` are the upright images' heights and widths."""
    columns = (detected[name].cpu().numpy() for name in ("boxes", "scores", "labels"))
    results = []
    for (height, width), boxes, scores, labels in zip(sizes, *columns, strict=True):
        corners = Placement.of_input(preprocessing, height, width).inverse().moved(boxes.astype(float))
        corners = geometry.clipped(corners, 0, 0, width, height).round(_DECIMALS)
        # Through text, which gives the shortest decimals that keep all scores apart.
        found = Found(corners, scores.astype(str).astype(float), labels)
        results.append(found.where((scores > 0) & (geometry.areas(corners) > 0)))
    return results
