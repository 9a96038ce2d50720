from torch import Tensor

from trainkit.metrics.base import SummedMetric, sample_count, widen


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
