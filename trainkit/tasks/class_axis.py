"""Which axis of a model's scores holds the classes."""

from enum import IntEnum
from typing import Any

from torch import Tensor, nn

from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.heads import find_head

_SUM_TOLERANCE = 0.02  # probabilities may have been rounded, or stored in half precision


class ClassAxis:
    """Images are scored as N×C×H×W and sequences as N×T×V.

    The shape of a target of labels tells which, unless T = V. A target of probabilities sums to 1 over the classes.
    """

    def __init__(self, given: int | None) -> None:
        self._given = given
        self._last_fitting: int | None = None
        self._of_probabilities: dict[int, int] = {}
        """By the number of dimensions. Only the first target is read, as that waits for the device."""

    def moved_to_second(self, model: Any, scores: Any, target: Any) -> tuple[Any, Any]:
        """The scores and the target, as torch's losses take them."""
        if not isinstance(scores, Tensor) or not isinstance(target, Tensor) or scores.ndim <= 2:
            return scores, target
        if target.ndim != scores.ndim:
            return scores.movedim(self._given or self._find_for_labels(model, scores, target), 1), target
        if target.shape != scores.shape or not target.is_floating_point():
            return scores, target  # the loss will say what is wrong
        axis = self._given or self._find_for_probabilities(model, scores, target)
        return scores.movedim(axis, 1), target.movedim(axis, 1)

    def _find_for_labels(self, model: Any, scores: Tensor, target: Tensor) -> int:
        fits_second = (len(scores), *scores.shape[2:]) == target.shape
        fits_last = scores.shape[:-1] == target.shape
        if not (fits_second and fits_last):
            self._last_fitting = -1 if fits_last else 1
        elif not self._last_fitting:
            doubt = f"The scores have the shape {tuple(scores.shape)}"
            self._last_fitting = _settle(doubt, is_likely_last=_ends_with_a_dense_layer(model, scores))
        return self._last_fitting

    def _find_for_probabilities(self, model: Any, scores: Tensor, target: Tensor) -> int:
        if target.ndim not in self._of_probabilities:
            fit_of_second = _fit_as_probabilities(target, 1)
            fit_of_last = _fit_as_probabilities(target, -1)
            if fit_of_second != fit_of_last:
                axis = 1 if fit_of_second > fit_of_last else -1
            else:
                sums = "both axes" if fit_of_last else "neither axis"
                doubt = f"The targets have the shape {tuple(target.shape)} and sum to 1 along {sums}"
                axis = _settle(doubt, is_likely_last=scores.ndim == 3 and _ends_with_a_dense_layer(model, scores))
            self._of_probabilities[target.ndim] = axis
        return self._of_probabilities[target.ndim]


class _Fit(IntEnum):
    NONE = 0
    WITH_PADDING = 1
    """Some places have no probability at all."""
    WHOLE = 2


def _fit_as_probabilities(target: Tensor, axis: int) -> _Fit:
    sums = target.float().sum(axis).cpu()
    is_one = (sums - 1).abs() < _SUM_TOLERANCE
    if is_one.all():
        return _Fit.WHOLE
    return _Fit.WITH_PADDING if (is_one | (sums == 0)).all() else _Fit.NONE


def _ends_with_a_dense_layer(model: Any, scores: Tensor) -> bool:
    """That puts its outputs last, unless they were transposed since."""
    return isinstance(model, nn.Module) and isinstance(find_head(model), nn.Linear) and scores.is_contiguous()


def _settle(doubt: str, is_likely_last: bool) -> int:
    doubt += ", so either axis 1 or the last could hold the classes."
    if is_likely_last:
        raise UsageError(f"{doubt} Set task.class_axis=-1 for N×T×V, or task.class_axis=1 for N×C×T.")
    terminal.warn(f"{doubt} Axis 1 is taken; task.class_axis=1 or -1 settles it.")
    return 1
