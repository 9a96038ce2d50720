import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from trainkit.data.info import DataInfo
from trainkit.data.preprocessing import Preprocessing
from trainkit.foundations.errors import UsageError
from trainkit.foundations.model_calls import call_model, scores_of
from trainkit.foundations.nested import to_device
from trainkit.metrics.base import Metric, Record
from trainkit.metrics.estimates import Estimate
from trainkit.metrics.regression import TargetErrors
from trainkit.metrics.sections import Figure, Gallery
from trainkit.outputs.values import Values
from trainkit.tasks.base import StepOutput, Task
from trainkit.tasks.mistakes import WorstRows

_LOSSES = {"mse": F.mse_loss, "l1": F.l1_loss, "huber": F.huber_loss}


class Regression(Task):
    """Numbers from images. The model learns them standardised, and every score but the loss has their own units.

    Args:
        loss: `mse`, `l1` or `huber`, on the standardised targets. The last two are less sensitive to outliers.
    """

    columns = ("image", "values")
    model_head = "image-classification"  # with an output for each number
    means: Tensor
    stds: Tensor

    def __init__(
        self,
        target_names: Sequence[str],
        target_means: Sequence[float] = (),
        target_stds: Sequence[float] = (),
        preprocessing: Preprocessing | None = None,
        loss: Literal["mse", "l1", "huber"] = "mse",
    ) -> None:
        super().__init__()
        if absent := [name for name, mean in zip(target_names, target_means, strict=True) if math.isnan(mean)]:
            raise UsageError(f"No training image has a number for {absent[0]}. Leave it out of data.targets.")
        self.values = Values(list(target_names), list(target_means), list(target_stds))
        self.preprocessing = preprocessing
        self.loss: Any = _LOSSES[loss]
        # Errors in several units have no sum, but the loss does.
        self.monitor = "val/mae" if len(target_names) == 1 else "val/loss"
        self.register_buffer("means", torch.tensor(target_means), persistent=False)
        self.register_buffer("stds", torch.tensor(target_stds), persistent=False)

    def train_step(self, model: Any, batch: Any) -> StepOutput:
        return self._loss(self._standardised(model, batch), batch[1])

    def eval_step(self, model: Any, batch: Any) -> StepOutput:
        standardised = self._standardised(model, batch)
        prediction = standardised * self.stds + self.means
        return {"loss": self._loss(standardised, batch[1]), "prediction": prediction, "target": batch[1]}

    def count_targets(self, model: Any, batch: Any) -> Tensor:
        return batch[1].isfinite().sum()

    def metrics(self) -> list[Metric]:
        return [ErrorsAndLoss(self.values, self.loss), LargestErrors(self.values, self.preprocessing)]

    def output(self, info: DataInfo) -> Values:
        return self.values

    def _standardised(self, model: Any, batch: Any) -> Tensor:
        scores = scores_of(call_model(model, batch[0]))
        if not isinstance(scores, Tensor) or scores.shape != batch[1].shape:
            found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores).__name__
            raise UsageError(f"task=regression needs the model to return N×{len(self.means)} numbers, not {found}.")
        return scores.float()

    def _loss(self, standardised: Tensor, target: Tensor) -> Tensor:
        is_known = target.isfinite()
        wanted = ((target - self.means) / self.stds).nan_to_num()  # or the gradient would be NaN even where masked
        return (self.loss(standardised, wanted, reduction="none") * is_known).sum() / is_known.sum().clamp_min(1)


class ErrorsAndLoss(TargetErrors):
    def __init__(self, values: Values, loss: Any) -> None:
        super().__init__(values.names, values.means)
        self._stds, self._loss = torch.tensor(values.stds), loss

    def estimates(self) -> dict[str, Estimate]:
        def loss(errors: Tensor) -> Tensor:
            return self._loss(errors / self._stds, torch.zeros_like(errors), reduction="none")

        return super().estimates() | {"loss": self.mean_error(loss, pools_targets=True)}


class LargestErrors(WorstRows):
    """By the target that is furthest off, in its standard deviations."""

    def __init__(self, values: Values, preprocessing: Preprocessing | None) -> None:
        super().__init__(preprocessing)
        self._names = values.names
        self._stds = values.stds

    def update(self, record: Record) -> None:
        prediction, target = record["prediction"], record["target"]
        stds = to_device(torch.tensor(self._stds), target.device)
        errors, columns = ((prediction - target).abs() / stds).nan_to_num().max(1)
        predicted, actual = (values.gather(1, columns[:, None])[:, 0] for values in (prediction, target))
        self.keep(record, errors, column=columns, predicted=predicted, actual=actual)

    def compute(self) -> Mapping[str, Any]:
        figures = [
            Figure(
                [row["picture"]] if "picture" in row else [],
                caption=f"for {self._names[int(row['column'])]}, which is {float(row['actual']):.6g}",
                heading=f"{float(row['predicted']):.4g}",
                index=int(row["index"]),
            )
            for row in self.rows()
        ]
        return {"mistakes": Gallery("Largest errors", figures)}
