"""COCO's mean average precision, and the confidence threshold with the best F1."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainkit.data.boxes import geometry
from trainkit.data.boxes.found import USUAL_THRESHOLD, Found
from trainkit.data.boxes.labels import Kind
from trainkit.data.boxes.table import Truth
from trainkit.foundations import pulse
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.estimates import Baseline, Estimate, Ranked
from trainkit.metrics.sections import Plot, Table

_LEAST_OVERLAP = 0.5
_COCO_OVERLAPS = np.linspace(_LEAST_OVERLAP, 0.95, 10)
_SIZES = ("small", "medium", "large")
_AT_50, _AT_75 = 0, 5  # among COCO's ten overlaps
_MOST_CURVES = 9
_OUTSIDE_EVERY_SIZE = -1


class Matches(NamedTuple):
    """One image's boxes against its truth, at an IoU of one half."""

    is_hit: NDArray[np.bool_]
    is_false: NDArray[np.bool_]
    """Neither holds for a box on a crowd or a difficult object."""
    found_at: NDArray[np.float64]
    """For each true box, the confidence of its hit: 0 if it has none, and infinite if it needs none."""

    def mistakes(self, found: Found, threshold: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which true boxes are missed, and which found ones are false."""
        return self.found_at < max(threshold, np.finfo(float).tiny), self.is_false & (found.confidences >= threshold)


def match(found: Found, truth: Truth, least_overlap: float = _LEAST_OVERLAP) -> Matches:
    """As COCO does: the most confident box chooses first."""
    shared = geometry.shared_areas(found.corners, truth.corners)
    own = geometry.areas(found.corners)[:, None]
    overlaps = shared / np.where(truth.kinds == Kind.CROWD, own, own + geometry.areas(truth.corners) - shared)
    overlaps *= (found.labels[:, None] == truth.labels) & (overlaps >= least_overlap)
    is_optional = truth.kinds != Kind.OBJECT
    found_at = np.where(is_optional, np.inf, 0)
    is_hit = np.zeros(len(overlaps), bool)
    for row in np.flatnonzero(overlaps.any(1)):
        if (free := overlaps[row] * (found_at == 0)).any():
            found_at[free.argmax()] = found.confidences[row]
            is_hit[row] = True
    return Matches(is_hit, ~is_hit & ~overlaps[:, is_optional].any(1), found_at)


class Scored(NamedTuple):
    found: Found
    truth: Truth
    matches: Matches


class MeanAveragePrecision(Metric):
    """Over a `prediction` and a `target` with a `Found` and a `Truth` for each image, and their `matches`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.by_index: dict[int, Scored] = {}
        self.threshold: float | None = None

    def follow(self, output: Any) -> None:
        self.threshold = getattr(output, "threshold", None)

    def update(self, record: Record) -> None:
        columns = record["prediction"], record["target"], record["matches"]
        self.by_index.update(zip(record["index"].tolist(), map(Scored, *columns), strict=True))

    def state_dict(self) -> Any:
        return self.by_index

    def merge(self, state: Any) -> None:
        self.by_index |= state

    def compute(self) -> dict[str, Any]:
        images = [self.by_index[index] for index in sorted(self.by_index)]  # the order settles ties in confidence
        precision, recall = _coco_tables(images, len(self.classes))
        of_all_sizes = precision[..., 0]
        maps = [_mean(of_all_sizes[..., label]) for label in range(len(self.classes))]
        maps50 = [_mean(of_all_sizes[_AT_50, :, label]) for label in range(len(self.classes))]
        threshold = best_threshold(images) if self.threshold is None else self.threshold
        counts = _counts(images, threshold, len(self.classes))
        hits, false, actual = counts.sum(1).tolist()
        with np.errstate(invalid="ignore"):
            columns = {"precision": counts[0] / (counts[0] + counts[1]), "recall": counts[0] / counts[2]}
        by_class = {"class": self.classes, "boxes": counts[2], "map": maps, "map50": maps50, **columns}
        return {
            "map": _mean(of_all_sizes),
            "map50": _mean(of_all_sizes[_AT_50]),
            "map75": _mean(of_all_sizes[_AT_75]),
            **{f"map_{size}": _mean(precision[..., place]) for place, size in enumerate(_SIZES, start=1)},
            "mar": _mean(recall[..., 0]),
            "f1": 2 * hits / max(hits + false + actual, 1),
            "threshold": threshold,
            **{f"map/{name}": value for name, value in zip(self.classes, maps, strict=True)},
            **{f"map50/{name}": value for name, value in zip(self.classes, maps50, strict=True)},
            **{f"map50/size/{size}": _mean(precision[_AT_50, ..., at]) for at, size in enumerate(_SIZES, start=1)},
            "per_class": Table(f"By class, with precision and recall at confidence {threshold:.2f}", by_class, "map"),
            "precision_recall": _curves(of_all_sizes[_AT_50], self.classes, maps50),
            "f1_by_confidence": _f1_curve(images, threshold),
        }

    def estimates(self) -> dict[str, Estimate]:
        indices = sorted(self.by_index)
        images = [self.by_index[index] for index in indices]
        matches = [[match(one.found, one.truth, overlap) for one in images] for overlap in _COCO_OVERLAPS]
        objects = (one.truth.labels[one.truth.kinds == Kind.OBJECT] for one in images)
        ranked = Ranked(
            samples=np.array(indices),
            is_share=True,
            baseline=Baseline("finding nothing", 0.0),
            rows=np.repeat(np.arange(len(images)), [len(one.found.labels) for one in images]),
            labels=np.concatenate([one.found.labels for one in images]),
            confidences=np.concatenate([one.found.confidences for one in images]),
            is_hit=np.stack([np.concatenate([one.is_hit for one in own]) for own in matches], 1),
            is_false=np.stack([np.concatenate([one.is_false for one in own]) for own in matches], 1),
            positives=np.stack([np.bincount(labels, minlength=len(self.classes)) for labels in objects]),
            threshold=best_threshold(images) if self.threshold is None else self.threshold,
            is_coco=True,
        )
        return {"map": ranked, "map50": replace(ranked, is_hit=ranked.is_hit[:, :1], is_false=ranked.is_false[:, :1])}


def best_threshold(images: Sequence[Scored]) -> float:
    """The confidence from which boxes give the best F1, over all classes together."""
    confidences, f1 = _f1_by_confidence(images)
    return float(confidences[f1.argmax()]) if f1.any() else USUAL_THRESHOLD


def _curves(precision: NDArray[np.float64], classes: Sequence[str], scores: Sequence[float]) -> Plot:
    """From COCO's precision at each of its recalls, with a column for each class."""
    recalls = np.linspace(0, 1, len(precision))
    present = sorted(np.flatnonzero(precision[0] >= 0).tolist(), key=lambda label: scores[label])
    curves = {"all classes": precision[:, present].mean(1)} if len(present) > 1 else {}
    curves |= {f"{classes[label]} ({scores[label]:.2f})": precision[:, label] for label in present[:_MOST_CURVES]}
    series = {name: np.stack([recalls, curve], 1).round(4).tolist() for name, curve in curves.items()}
    shown = f" The {_MOST_CURVES} weakest classes are shown." if len(present) > _MOST_CURVES else ""
    note = f"At an IoU of 0.5. The area under a curve is its map50.{shown}"
    return Plot("Precision against recall", series, "recall", "precision", note=note)


def _f1_curve(images: Sequence[Scored], threshold: float) -> Plot:
    confidences, f1 = _f1_by_confidence(images)
    steps = np.sort([*np.linspace(0, 1, 101), threshold])
    reaching = np.searchsorted(-confidences, -steps, side="right")
    points = np.stack([steps, np.append(0, f1)[reaching]], 1).round(4).tolist()
    note = f"In validation, F1 is best from confidence {threshold:.2f}. predict counts such boxes as confident."
    return Plot("F1 against confidence", {"all classes": points}, "confidence threshold", "F1", note=note)


def _f1_by_confidence(images: Sequence[Scored]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each confidence that occurs, from the highest."""
    confidences = np.concatenate([image.found.confidences for image in images])
    negated, places = np.unique(-confidences, return_inverse=True)
    hits = np.bincount(places, np.concatenate([image.matches.is_hit for image in images])).cumsum()
    false = np.bincount(places, np.concatenate([image.matches.is_false for image in images])).cumsum()
    actual = sum(int((image.truth.kinds == Kind.OBJECT).sum()) for image in images)
    return -negated, 2 * hits / np.maximum(hits + false + actual, 1)


def _counts(images: Sequence[Scored], threshold: float, classes: int) -> NDArray[np.int64]:
    """Rows of hits, false boxes and true boxes, with a column for each class."""
    counts = np.zeros((3, classes), np.int64)
    for found, truth, matches in images:
        is_kept = found.confidences >= threshold
        counted = found.labels[is_kept & matches.is_hit], found.labels[is_kept & matches.is_false]
        for row, labels in enumerate([*counted, truth.labels[truth.kinds == Kind.OBJECT]]):
            counts[row] += np.bincount(labels, minlength=classes)
    return counts


def _coco_tables(images: Sequence[Scored], classes: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Precision by overlap, recall, class and size; and recall by overlap, class and size. -1 is undefined."""
    from faster_coco_eval import COCO, COCOeval_faster

    def indexed(entries: Iterator[dict[str, Any]]) -> Any:
        return COCO(
            {
                "images": [{"id": number} for number in range(len(images))],
                "categories": [{"id": label} for label in range(classes)],
                "annotations": [entry | {"id": number} for number, entry in enumerate(entries, start=1)],
            }
        )

    truths = indexed(entry for number, image in enumerate(images) for entry in _true_entries(number, image))
    results = indexed(entry for number, image in enumerate(images) for entry in _found_entries(number, image.found))
    evaluation = COCOeval_faster(truths, results, "bbox", print_function=lambda *_: None)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][..., -1], evaluation.eval["recall"][..., -1]


def _true_entries(image_id: int, image: Scored) -> Iterator[dict[str, Any]]:
    pulse.tick()
    truth = image.truth
    boxes = np.hstack([truth.corners[:, :2], geometry.sides(truth.corners)]).tolist()
    touching = (geometry.shared_areas(truth.corners, image.found.corners) > 0).sum(1).tolist()
    for box, label, kind, area, rivals in zip(
        boxes, truth.labels.tolist(), truth.kinds, truth.areas, touching, strict=True
    ):
        entry = {"image_id": image_id, "category_id": label, "bbox": box, "iscrowd": int(kind == Kind.CROWD)}
        if kind == Kind.DIFFICULT:
            # COCO ignores an object of another size, and one box on it. VOC ignores every box on a difficult one.
            yield from [entry | {"area": _OUTSIDE_EVERY_SIZE}] * rivals
        else:
            yield entry | {"area": float(area)}


def _found_entries(image_id: int, found: Found) -> Iterator[dict[str, Any]]:
    for box, label, score in zip(found.as_coco(), found.labels.tolist(), found.confidences.tolist(), strict=True):
        yield {"image_id": image_id, "category_id": label, "bbox": box, "score": score, "area": box[2] * box[3]}


def _mean(values: NDArray[np.float64]) -> float:
    defined = values[values >= 0]
    return float(defined.mean()) if len(defined) else np.nan
