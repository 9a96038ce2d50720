"""The images that a detector gets most wrong, with their missed and false boxes marked."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from trainkit.data import pictures
from trainkit.data.boxes.drawing import Mark, with_boxes
from trainkit.data.boxes.found import Found
from trainkit.data.boxes.geometry import Placement
from trainkit.data.boxes.table import Truth
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.errors import listing
from trainkit.metrics.base import Record
from trainkit.metrics.detection import MeanAveragePrecision, Scored
from trainkit.metrics.sections import Figure, Gallery

_KEPT = 6
_LONGEST_SIDE = 512
_COLORS = {"right": (34, 197, 94), "missed": (250, 204, 21), "false": (239, 68, 68)}


class Shown(NamedTuple):
    sample: int
    picture: Tensor
    """The model's input without its padding."""
    scored: Scored

    @staticmethod
    def of(record: Record, row: int, preprocessing: Preprocessing) -> "Shown":
        scored = _scored(record, row)
        height, width = scored.truth.size
        whole = Placement.of_input(preprocessing, height, width).moved(np.array([0, 0, width, height], float))
        left, top, right, bottom = whole[0].round().astype(int).tolist()
        image = record["input"][row, None, :, top:bottom, left:right]
        return Shown(
            int(record["index"][row]), pictures.thumbnails(image, preprocessing, _LONGEST_SIDE)[0].cpu(), scored
        )

    def marked(self, threshold: float) -> list[Tensor]:
        """One picture with the true boxes, and one with those that were found. Names would hide small objects."""
        found, truth, matches = self.scored
        is_missed, is_false = matches.mistakes(found, threshold)
        is_hit = matches.is_hit & (found.confidences >= threshold)
        placement = Placement((self.picture.shape[2] / truth.size[1], self.picture.shape[1] / truth.size[0]))

        def drawn(boxes: Truth | Found, is_right: Any, is_wrong: Any, mistake: str) -> Tensor:
            corners = placement.moved(boxes.corners)
            marks = [Mark(box, _COLORS["right"]) for box in corners[is_right]]
            return with_boxes(self.picture, marks + [Mark(box, _COLORS[mistake]) for box in corners[is_wrong]])

        is_found = np.isfinite(matches.found_at) & ~is_missed
        return [drawn(truth, is_found, is_missed, "missed"), drawn(found, is_hit, is_false, "false")]

    def mistakes(self, classes: Sequence[str], threshold: float) -> dict[str, Counter[str]]:
        """How many boxes of each class are missed, and how many are false."""
        found, truth, matches = self.scored
        is_missed, is_false = matches.mistakes(found, threshold)
        labels = {"Missed": truth.labels[is_missed], "False": found.labels[is_false]}
        return {kind: Counter(classes[label] for label in own) for kind, own in labels.items() if len(own)}


class ScoresAndWorstImages(MeanAveragePrecision):
    """The best threshold is known only at the end, so pictures are kept of the images that no threshold gets right."""

    def __init__(self, classes: Sequence[str], preprocessing: Preprocessing) -> None:
        super().__init__(classes)
        self.preprocessing = preprocessing
        self.worst: list[Shown] = []

    def update(self, record: Record) -> None:
        super().update(record)
        for row, index in enumerate(record["index"].tolist()):
            last = self.worst[-1] if len(self.worst) == _KEPT else None
            if last is None or _rank(_scored(record, row), index) < _rank(last.scored, last.sample):
                self._keep([Shown.of(record, row, self.preprocessing)])

    def state_dict(self) -> Any:
        return super().state_dict(), self.worst

    def merge(self, state: Any) -> None:
        super().merge(state[0])
        self._keep(state[1])

    def compute(self) -> dict[str, Any]:
        scores = super().compute()
        threshold = scores["threshold"]
        counted = [(shown, shown.mistakes(self.classes, threshold)) for shown in self.worst]
        figures = []
        for shown, mistakes in sorted(counted, key=lambda one: -sum(counts.total() for counts in one[1].values())):
            named = {
                kind: listing(f"{n} {name}" for name, n in counts.most_common()) for kind, counts in mistakes.items()
            }
            if caption := " ".join(f"{kind}: {names}." for kind, names in named.items()):
                figures.append(Figure(shown.marked(threshold), caption, index=shown.sample))
        note = f"Truth, and boxes from confidence {threshold:.2f}. A right one has the class and an IoU of 0.5 or more."
        return scores | {"mistakes": Gallery("Worst images", figures, note, _COLORS)}

    def _keep(self, more: Sequence[Shown]) -> None:
        self.worst = sorted([*self.worst, *more], key=lambda shown: _rank(shown.scored, shown.sample))[:_KEPT]


def _scored(record: Record, row: int) -> Scored:
    return Scored(record["prediction"][row], record["target"][row], record["matches"][row])


def _rank(scored: Scored, index: int) -> tuple[int, int]:
    """Lowest for the image with the most mistakes at the threshold that suits it best."""
    matches = scored.matches
    gain = np.cumsum(matches.is_hit.astype(int) - matches.is_false).max(initial=0)
    return int(gain - np.isfinite(matches.found_at).sum()), index
