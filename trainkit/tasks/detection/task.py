from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from torch import Tensor

from trainkit.data import pictures
from trainkit.data.boxes.found import USUAL_THRESHOLD, in_each_image
from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.arguments import BelowOne, Fraction, Must
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.metrics.adapters import Metrics, as_metrics
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.detection import match
from trainkit.models.detection.base import CANDIDATES
from trainkit.outputs.base import Output
from trainkit.outputs.boxes import Boxes, kept_boxes
from trainkit.tasks.base import StepOutput, Task
from trainkit.tasks.detection.mistakes import ScoresAndWorstImages, Shown

_DRAWN_IMAGES = 3
MostBoxes = Annotated[int, Must(f"a whole number from 1 to {CANDIDATES:,}", lambda count: 1 <= count <= CANDIDATES)]


class Detection(Task):
    """A box, a class and a confidence for each object, scored by COCO's mean average precision.

    Args:
        max_boxes: The most boxes that are kept for one image.
        min_confidence: Boxes with a lower confidence are neither scored nor written.
        nms_iou: The IoU threshold of non-maximum suppression, within each class.
        metrics: More metrics. They get a `prediction` and a `target` with each image's `corners` and `labels`.
    """

    columns = ("image", "boxes")
    model_head = "object-detection"
    monitor = "val/map"
    monitor_mode = "max"

    def __init__(
        self,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        max_boxes: MostBoxes = 100,
        min_confidence: BelowOne = 0.001,
        nms_iou: Fraction = 0.6,
        metrics: Metrics = (),
    ) -> None:
        super().__init__()
        require_packages("task=detection", {"faster_coco_eval": "faster-coco-eval"})
        self.classes = list(classes)
        self.preprocessing = preprocessing
        self._limits: dict[str, Any] = {"max_boxes": max_boxes, "min_confidence": min_confidence, "nms_iou": nms_iou}
        self._metrics = as_metrics(metrics, classes)

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        return {"loss": _checked(model)(batch[0], batch[1])["loss"]}

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        images, targets, truths = batch
        output = _checked(model)(images, targets)
        found = in_each_image(kept_boxes(output, **self._limits), self.preprocessing, [truth.size for truth in truths])
        matches = list(map(match, found, truths))
        return {"loss": output.get("loss"), "prediction": found, "target": truths, "matches": matches}

    def count_targets(self, model: Any, batch: Any) -> Any:
        return _checked(model).count_targets(batch[1])

    def output(self, info: DataInfo) -> Output:
        return Boxes(self.classes, self.preprocessing, info.class_numbers or {}, **self._limits)

    def metrics(self) -> list[Metric]:
        return [ScoresAndWorstImages(self.classes, self.preprocessing), *self._metrics]

    def draw(self, record: Record) -> Mapping[str, Tensor]:
        rows = range(min(_DRAWN_IMAGES, len(record["input"])))
        pairs = [Shown.of(record, row, self.preprocessing).marked(USUAL_THRESHOLD) for row in rows]
        captions = [("truth", "black"), ("prediction", "black")] * len(pairs)
        return {"boxes": pictures.grid([tile for pair in pairs for tile in pair], columns=2, captions=captions)}


def _checked(model: Any) -> Any:
    if not hasattr(model, "count_targets"):
        raise UsageError(
            "task=detection needs a detector, such as model=anchor_free, torchvision_detector or hf_detector."
        )
    return model
