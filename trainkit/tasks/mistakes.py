"""The samples that the model gets most wrong, with small pictures, for the report."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainkit.data import pictures
from trainkit.data.preprocessing import Preprocessing
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.sections import Figure, Gallery


class WorstRows(Metric):
    """Keeps the samples with the highest scores above 0."""

    KEPT = 24

    def __init__(self, preprocessing: Preprocessing | None) -> None:
        self.preprocessing = preprocessing
        self.worst: dict[str, Tensor] = {}

    def keep(self, record: Record, scores: Tensor, **columns: Tensor) -> None:
        """`columns` have a value for each sample of the batch, as `scores` does."""
        score, rows = scores.topk(min(self.KEPT, len(scores)))
        columns["index"] = record["index"].to(rows.device, non_blocking=True)
        found = {"score": score} | {name: column[rows] for name, column in columns.items()}
        if (images := pictures.images_in(record, rows)) is not None:
            found["picture"] = pictures.thumbnails(images, self.preprocessing, longest=128)
        self.merge(found)

    def rows(self) -> list[dict[str, Tensor]]:
        places = (place for place, score in enumerate(self.worst.get("score", [])) if score > 0)
        return [{name: column[place] for name, column in self.worst.items()} for place in places]

    def state_dict(self) -> dict[str, Tensor]:
        return self.worst

    def merge(self, state: dict[str, Tensor]) -> None:
        if self.worst and state:
            alike = [key for key in self.worst if key in state and state[key].shape[1:] == self.worst[key].shape[1:]]
            state = {key: torch.cat([self.worst[key], state[key]]) for key in alike}
        if state:
            rows = state["score"].argsort(descending=True, stable=True)[: self.KEPT]
            self.worst = {key: column[rows] for key, column in state.items()}


class ConfidentMistakes(WorstRows):
    """Wrong predictions, most confident first."""

    def __init__(self, classes: Sequence[str], preprocessing: Preprocessing | None, multi_label: bool = False) -> None:
        super().__init__(preprocessing)
        self.classes = classes
        self.multi_label = multi_label

    def update(self, record: Record) -> None:
        scores, target = record["prediction"].float(), record["target"]
        if self.multi_label:  # the label that is most wrong; `actual` says whether it applies
            confidence, label = (scores.abs().sigmoid() * ((scores > 0) != (target > 0.5))).max(1)
            self.keep(record, confidence, predicted=label, actual=target.gather(1, label[:, None])[:, 0])
        elif target.ndim == 1:
            confidence, predicted = scores.softmax(1).max(1)
            self.keep(record, confidence * (predicted != target), predicted=predicted, actual=target)

    def compute(self) -> dict[str, Any]:
        return {"mistakes": Gallery("Most confident mistakes", list(map(self._figure, self.rows())))}

    def _figure(self, mistake: dict[str, Tensor]) -> Figure:
        actual = int(mistake["actual"])
        truth = ("wrongly given", "missed")[actual] if self.multi_label else f"is {self.classes[actual]}"
        return Figure(
            [mistake["picture"]] if "picture" in mistake else [],
            caption=f"{float(mistake['score']):.0%}, {truth}",
            heading=self.classes[int(mistake["predicted"])],
            index=int(mistake["index"]),
        )


class WorstMasks(Metric):
    """The images with the lowest pixel accuracy."""

    KEPT = 6

    def __init__(self, classes: Sequence[str], preprocessing: Preprocessing | None) -> None:
        self.classes, self.preprocessing = classes, preprocessing
        self.worst: list[tuple[float, int, list[Tensor]]] = []

    def update(self, record: Record) -> None:
        columns = record["input"], record["target"], record["prediction"], record["index"].tolist()
        for image, target, predicted, index in zip(*columns, strict=True):
            right, counted = torch.stack([(predicted == target).sum(), (target >= 0).sum()]).tolist()
            accuracy = right / counted if counted else 1.0
            is_worse = len(self.worst) < self.KEPT or accuracy < self.worst[-1][0]
            if is_worse and accuracy < 1 and pictures.are_images(image[None]):
                small = pictures.thumbnails(image[None], self.preprocessing, longest=320)[0].cpu()
                maps = [pictures.resize_labels(labels, small.shape[-2:]).cpu() for labels in (target, predicted)]
                self.merge([(accuracy, index, [small, *maps])])

    def state_dict(self) -> Any:
        return self.worst

    def merge(self, state: Any) -> None:
        self.worst = sorted([*self.worst, *state], key=lambda entry: entry[:2])[: self.KEPT]

    def compute(self) -> dict[str, Any]:
        colors = pictures.class_colors(len(self.classes))
        figures = [
            Figure(
                [image, *(pictures.overlay(image, labels, colors) for labels in maps)],
                caption=f"{accuracy:.1%} of pixels right",
                index=index,
            )
            for accuracy, index, (image, *maps) in self.worst
        ]
        note = "Input, truth and prediction. Ignored pixels are dark."
        legend = dict(zip(self.classes, colors.tolist(), strict=True))
        return {"mistakes": Gallery("Worst images", figures, note, legend)}
