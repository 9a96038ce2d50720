import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trainkit.metrics.base import SummedMetric, sample_count, widen
from trainkit.metrics.estimates import Baseline, Estimate, Ratio
from trainkit.metrics.sections import Plot, Table
from trainkit.metrics.whole_set import Collection

_MOST_DOTS = 600
_MOST_PLOTS = 12


class _Errors(SummedMetric):
    def measure(self, prediction: Tensor, target: Tensor) -> dict[str, Tensor]:
        target = widen(target.float()).reshape(len(target), -1)
        error = widen(prediction).reshape(target.shape) - target
        sums = {"absolute": error.abs(), "squared": error.square(), "y": target, "y_squared": target.square()}
        return {"samples": sample_count(target), **{name: values.sum(0) for name, values in sums.items()}}

    def mean(self, name: str) -> Tensor:
        """For each output."""
        return self.totals[name] / self.totals["samples"]


class MAE(_Errors):
    """Mean absolute error."""

    def compute(self) -> dict[str, float]:
        return {"mae": self.mean("absolute").mean().item()}


class RMSE(_Errors):
    """Root mean squared error, averaged over the outputs."""

    def compute(self) -> dict[str, float]:
        return {"rmse": self.mean("squared").sqrt().mean().item()}


class R2(_Errors):
    """The coefficient of determination, averaged over the outputs."""

    def compute(self) -> dict[str, float]:
        variance = self.mean("y_squared") - self.mean("y").square()
        return {"r2": (1 - self.mean("squared") / variance).mean().item()}


class TargetErrors(Collection):
    """MAE, RMSE and R² of each named target, and their means. A target that is NaN counts for nothing."""

    def __init__(self, names: Sequence[str], training_means: Sequence[float]) -> None:
        super().__init__(["prediction", "target"])
        self.names = names
        self._means = torch.tensor(training_means)

    def estimates(self) -> dict[str, Estimate]:
        return {"mae": self.mean_error(torch.abs)}

    def mean_error(self, error: Callable[[Tensor], Tensor], pools_targets: bool = False) -> Ratio:
        """`error` takes the differences from the targets."""
        columns = self.columns()
        target = columns["target"].double()

        def ratio(prediction: Tensor) -> Ratio:
            parts, wholes = error(prediction - target).where(target.isfinite(), 0).numpy(), target.isfinite().numpy()
            if pools_targets:
                parts, wholes = parts.sum(1), wholes.sum(1)
            return Ratio(samples=columns["index"].numpy(), parts=parts, wholes=wholes)

        return replace(ratio(columns["prediction"]), baseline=Baseline("the mean value", ratio(self._means).value()))

    def compute(self) -> dict[str, Any]:
        columns = self.columns()
        both = torch.stack([columns["target"].T, columns["prediction"].T], 2).double()
        pairs = {name: one[one[:, 0].isfinite()] for name, one in zip(self.names, both, strict=True)}
        scores = torch.tensor([_scores(*one.T) for one in pairs.values()], dtype=torch.float64)
        by_score = dict(zip(("mae", "rmse", "r2"), scores.T, strict=True))

        results: dict[str, Any] = {score: float(values.nanmean()) for score, values in by_score.items()}
        for score, values in by_score.items() if len(pairs) > 1 else ():
            results |= {f"{score}/{name}": value for name, value in zip(pairs, values.tolist(), strict=True)}
        table: dict[str, list[Any]] = {"target": list(pairs), "samples": list(map(len, pairs.values()))}
        results["per-target"] = Table(
            "Errors, in each target's unit", table | {name: one.tolist() for name, one in by_score.items()}
        )
        for number, (name, one) in enumerate(list(pairs.items())[:_MOST_PLOTS], 1):
            results[f"predicted-{number}"] = _against_actual(name, one)
        return results


def _scores(actual: Tensor, predicted: Tensor) -> tuple[float, float, float]:
    squared = float((predicted - actual).square().mean())
    variance = float((actual - actual.mean()).square().mean())
    return float((predicted - actual).abs().mean()), squared**0.5, 1 - squared / variance if variance else math.nan


def _against_actual(name: str, pairs: Tensor) -> Plot:
    gap = math.ceil(len(pairs) / _MOST_DOTS) or 1
    note = f"One sample in {gap} is shown." if gap > 1 else ""
    dots = {name: pairs[::gap].tolist()}
    return Plot(
        f"{name}: predicted against actual", dots, "actual", "predicted", joined=False, diagonal=True, note=note
    )
