from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trainkit.data.inputs.base import Prepared
from trainkit.foundations.model_calls import scores_of
from trainkit.metrics.base import Record
from trainkit.outputs.base import Captioned, Scores, Tensors


class Values(Scores):
    """Numbers by name, in the units of the training table, from a model's standardised N×T output.

    Args:
        names: Of the targets, in order.
        means: Of each, in training.
        stds: Likewise.
    """

    def __init__(self, names: Sequence[str], means: Sequence[float], stds: Sequence[float]) -> None:
        self.names = list(names)
        self.means = list(means)
        self.stds = list(stds)

    def decode(self, raw: Any, prepared: Prepared) -> Any:
        values = self._in_units(raw)
        return [self._named(row) for row in values] if prepared.items else values

    def compare(self, record: Record, keys: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        for predicted, actual in zip(record["prediction"].cpu(), record["target"].cpu(), strict=True):
            known = {name: value if value == value else None for name, value in self._named(actual).items()}  # not NaN
            yield self._named(predicted) | {f"actual_{name}": value for name, value in known.items()}

    def annotate(self, pictures: Sequence[Tensor], batch: Any) -> list[Captioned]:
        captions = [", ".join(f"{value:.4g}" for value in row) for row in batch[1].tolist()]
        return list(zip(pictures, captions, strict=True))

    def exported(self, raw: Any) -> Any:
        return {"values": self._in_units(raw)}

    def as_models_output(self, exported: Tensors) -> Tensor:
        return (exported["values"] - torch.tensor(self.means)) / torch.tensor(self.stds)

    def comparable(self, expected: Tensors, found: Tensors) -> tuple[Tensors, Tensors]:
        """A target at a time, or one with large numbers would set the tolerance for all."""
        return self._by_target(expected), self._by_target(found)

    def metadata(self) -> Mapping[str, Any]:
        return {"targets": self.names, "target_means": self.means, "target_stds": self.stds, "multi_label": None}

    def _in_units(self, raw: Any) -> Tensor:
        scores: Tensor = scores_of(raw).float().cpu()
        return scores * torch.tensor(self.stds) + torch.tensor(self.means)

    def _by_target(self, exported: Tensors) -> Tensors:
        return dict(zip(self.names, exported["values"].unbind(1), strict=True))

    def _named(self, values: Tensor) -> dict[str, float]:
        """With the digits that float32 has."""
        return {name: float(f"{value:.7g}") for name, value in zip(self.names, values.tolist(), strict=True)}
