from torch import Tensor

from trainkit.metrics.base import Record, SampleTerms
from trainkit.metrics.estimates import Baseline, Estimate, mean_of


class MeanOf(SampleTerms):
    """The mean of a number that `eval_step` gives for each sample, with a confidence interval.

    Args:
        name: Its key in the step's result, and the name that is logged.
        is_share: Whether the number always lies between 0 and 1. By default, whether it does for all these samples.
        baseline: The key of another such number, whose mean is shown as the baseline, and a name for that baseline.
    """

    def __init__(self, name: str, is_share: bool | None = None, baseline: tuple[str, str] | None = None) -> None:
        super().__init__()
        self.name, self.is_share, self.baseline = name, is_share, baseline

    def terms(self, record: Record) -> dict[str, Tensor]:
        return {"value": record[self.name]} | ({"baseline": record[self.baseline[0]]} if self.baseline else {})

    def compute(self) -> dict[str, float]:
        return {self.name: float(self.columns()["value"].mean())}

    def estimates(self) -> dict[str, Estimate]:
        terms = self.columns()
        values = terms["value"]
        is_share = bool(values.min() >= 0 and values.max() <= 1) if self.is_share is None else self.is_share
        estimate = mean_of(terms["index"], values, is_share)
        estimate.baseline = Baseline(self.baseline[1], float(terms["baseline"].mean())) if self.baseline else None
        return {self.name: estimate}
