"""SimCLR (Chen et al., 2020): two views of an image must find each other among all those of the global batch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit import Metric, Output, Task, UsageError
from trainkit.foundations.arguments import Positive, PositiveInt
from trainkit.foundations.heads import features_of
from trainkit.foundations.model_calls import scores_of
from trainkit.metrics.estimates import Estimate, Ratio
from trainkit.metrics.whole_set import Collection

_NEIGHBOUR_TEMPERATURE = 0.07
_QUERIES_AT_ONCE = 1024


class SimCLR(Task):
    """Learns features without labels. The model is any classifier, whose head is the projector's first layer.

    Args:
        width: How many outputs the model has: `model.num_classes`.
        dimensions: Length of the projections that the loss compares.
        temperature: Cosine similarities are divided by it.
        neighbours: How many nearest neighbours vote in `val/knn_accuracy`.
    """

    def __init__(
        self,
        classes: Sequence[str] | None = None,
        multi_label: bool = False,
        width: PositiveInt = 256,
        dimensions: PositiveInt = 128,
        temperature: Positive = 0.2,
        neighbours: PositiveInt = 20,
    ) -> None:
        super().__init__()
        self.projector = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, dimensions))
        self.width = width
        self.temperature = temperature
        self.neighbours = neighbours
        self.has_labels = bool(classes) and not multi_label
        self.scores_before_training = self.has_labels
        self.monitor = "val/knn_accuracy" if self.has_labels else "train/epoch_loss"

    def train_step(self, model: nn.Module, batch: Any) -> dict[str, Tensor]:
        views = batch if isinstance(batch, Tensor) else batch[0]
        if views.shape[1] != 2:
            raise UsageError("task=simclr needs two views of each sample. Set data.views=2.")
        hidden = scores_of(model(views.flatten(0, 1)))
        if hidden.shape[1:] != (self.width,):
            raise UsageError(f"The model has {hidden.shape[-1]} outputs. Set task.width={hidden.shape[-1]}.")
        return {"projections": self.projector(hidden).unflatten(0, (-1, 2))}

    def whole_batch_loss(self, outputs: Any) -> dict[str, Tensor]:
        projections = F.normalize(outputs["projections"].flatten(0, 1), dim=1)
        similarities = projections @ projections.T / self.temperature
        rows = torch.arange(len(projections), device=projections.device)
        similarities = similarities.masked_fill(rows[:, None] == rows, -math.inf)
        partners = rows.view(-1, 2).flip(1).flatten()
        matched = (similarities.argmax(1) == partners).float().mean()
        return {"loss": F.cross_entropy(similarities, partners), "matched": matched}

    def eval_step(self, model: nn.Module, batch: Any) -> dict[str, Tensor]:
        return {"features": features_of(model, batch if isinstance(batch, Tensor) else batch[0])}

    def model_inputs(self, batch: Any) -> Tensor:
        views: Tensor = batch if isinstance(batch, Tensor) else batch[0]
        return views[:, 0]

    def metrics(self) -> list[Metric]:
        return [KnnAccuracy(self.neighbours)] if self.has_labels else []

    def output(self, info: Any) -> Output:
        return Features()


class KnnAccuracy(Collection):
    """Each sample is classified by the others nearest to it, the nearer ones counting more (Wu et al., 2018)."""

    def __init__(self, neighbours: int) -> None:
        super().__init__(["features", "target"])
        self.neighbours = neighbours

    def compute(self) -> dict[str, float]:
        return {name: estimate.value() for name, estimate in self.estimates().items()}

    def estimates(self) -> dict[str, Estimate]:
        columns = self.columns()
        features, labels, count = F.normalize(columns["features"], dim=1), columns["target"], len(columns["target"])
        hits = []
        for rows in torch.arange(count).split(_QUERIES_AT_ONCE):
            similarities = (features[rows] @ features.T).scatter(1, rows[:, None], -math.inf)
            nearness, nearest = similarities.topk(min(self.neighbours, count - 1))
            votes = torch.zeros(len(rows), int(labels.max()) + 1)
            votes.scatter_add_(1, labels[nearest], (nearness / _NEIGHBOUR_TEMPERATURE).exp())
            hits.append(votes.argmax(1) == labels[rows])
        parts, wholes = torch.cat(hits).numpy(), torch.full((count,), count > 1).numpy()
        return {"knn_accuracy": Ratio(samples=columns["index"].numpy(), parts=parts, wholes=wholes, is_share=True)}


class Features(Output):
    """What goes into the model's head. That serves other tasks better than the projections do."""

    usage = "features.jsonl"
    options = ("embeddings",)
    ignores_the_task = True

    def run(self, model: nn.Module, task: Any, batch: Tensor) -> dict[str, Tensor]:
        return {"features": features_of(model, batch)}
