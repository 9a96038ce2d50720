"""A score as people read it: with its confidence interval, what it rests on, and its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainkit.foundations.terminal import number


@dataclass(frozen=True)
class Score:
    metric: str
    value: float | None
    interval: Sequence[float] | None = None
    baseline: Mapping[str, Any] | None = None
    """Its `name` and `value`."""
    samples: int | None = None
    groups: int | None = None
    count: tuple[int, str] | None = None
    """How many of what it rests on, if not on all the samples."""

    @property
    def certainty(self) -> str:
        count, unit = self.count or (self.samples, "sample")
        basis = f"{count:,} {unit}{'s' * (count > 1)}" if count else ""
        if self.groups and self.groups != count and not self.count:
            basis += f" in {self.groups:,} group{'s' * (self.groups > 1)}"
        interval = f"95% interval {number(self.interval[0])} to {number(self.interval[1])}" if self.interval else ""
        return ", ".join(filter(None, (interval, basis)))

    @property
    def against(self) -> str:
        return f"baseline {number(self.baseline['value'])}, by {self.baseline['name']}" if self.baseline else ""

    def __str__(self) -> str:
        notes = "; ".join(filter(None, (self.certainty, self.against)))
        return f"{self.metric} {number(self.value)}" + f" ({notes})" * bool(notes)


def scores_in(summary: Mapping[str, Any]) -> list[Score]:
    """Of the weights that `predict` uses, with the test split's first. A run that has not ended has none."""
    result = summary.get("result", {})
    return [
        Score(
            metric,
            result["metrics"][metric],
            summary["intervals"].get(metric),
            summary["baselines"].get(metric),
            result["samples"][split],
            result["groups"][split],
            result.get("counts", {}).get(metric),
        )
        for name in result.get("main", ())
        for split in ("test", "val")
        if (metric := f"{split}/{name}") in result["metrics"]
    ]
