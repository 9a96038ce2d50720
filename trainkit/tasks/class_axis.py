"""Which axis of a model's scores holds the classes."""

from typing import Any

from torch import Tensor, nn

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.optim.groups import find_head


class ClassAxis:
    """Images are scored as N×C×H×W and sequences as N×T×V. The target's shape tells which, unless T = V."""

    def __init__(self, given: int | None) -> None:
        self._given = given
        self._last_fitting: int | None = None

    def moved_to_second(self, model: Any, scores: Any, target: Any) -> Any:
        if not isinstance(scores, Tensor) or not isinstance(target, Tensor) or scores.ndim <= 2:
            return scores
        if target.ndim == scores.ndim:  # probabilities, which are laid out as the scores are
            return scores
        return scores.movedim(self._given or self._find(model, scores, target), 1)

    def _find(self, model: Any, scores: Tensor, target: Tensor) -> int:
        fits_second = (len(scores), *scores.shape[2:]) == target.shape
        fits_last = scores.shape[:-1] == target.shape
        if not (fits_second and fits_last):
            self._last_fitting = -1 if fits_last else 1
        return self._last_fitting or self._settle_doubt(model, scores)

    def _settle_doubt(self, model: Any, scores: Tensor) -> int:
        doubt = f"The scores have the shape {tuple(scores.shape)}, so either axis 1 or the last could hold the classes."
        # A dense layer puts its outputs last, unless they were transposed since.
        if isinstance(model, nn.Module) and isinstance(find_head(model), nn.Linear) and scores.is_contiguous():
            raise UsageError(f"{doubt} Set task.class_axis=-1 for N×T×V, or task.class_axis=1 for N×C×T.")
        terminal.warn(f"{doubt} Axis 1 is taken; task.class_axis=1 or -1 settles it.")
        self._last_fitting = 1
        return 1
