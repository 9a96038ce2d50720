"""`data.sampler`: the samples of each epoch, from weights or from the user's function."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainkit.data.columns.base import has_name
from trainkit.data.columns.image import PATH_NAMES
from trainkit.data.columns.values import Values
from trainkit.data.readers.formats import open_table
from trainkit.data.readers.rows import BadRow, ReadOptions
from trainkit.data.spelling import clean_cell, composed
from trainkit.data.split import Indices, Split, checksum
from trainkit.data.table import TypedRows
from trainkit.foundations.arguments import signature_of
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.paths import local_path
from trainkit.foundations.seeds import Purpose, derive, globals_preserved, permutation, seed_globals

_WEIGHT_NAMES = ("weight", "weights")
_MOST_WEIGHT_LEVELS = 100


class Sampler:
    def __init__(self, given: Any, split: Split, seed: int, shuffles: bool) -> None:
        self._split = split
        self._seed = seed
        self._shuffles = shuffles
        self._given = _read_weights(local_path(given), split) if isinstance(given, str | Path) else given
        self.gives_order = False
        """Whether it gives indices, and not weights."""
        first = self._choose(0)
        self.size = len(first)
        """Of every epoch."""
        self.fingerprint = checksum(first, self.indices(1))

    def indices(self, epoch: int) -> Indices:
        chosen = self._choose(epoch)
        if len(chosen) != self.size:
            raise UsageError(
                f"data.sampler gave {self.size:,} samples for epoch 0, and {len(chosen):,} for epoch {epoch}. "
                "Epochs must be equally long: repeat or drop some."
            )
        return chosen

    def _choose(self, epoch: int) -> Indices:
        seed = derive(self._seed, Purpose.ORDER, epoch)
        if not callable(self._given):
            return self._by_weight(_as_array(self._given), seed)
        facts = {"size": len(self._split), "labels": self._split.labels()}
        wanted = {name: value for name, value in facts.items() if name in signature_of(self._given).parameters}
        try:
            inspect.signature(self._given).bind(self._seed, epoch, **wanted)
        except TypeError as error:
            raise UsageError(f"data.sampler: the function must take (seed, epoch): {error}.") from None
        with globals_preserved():
            seed_globals(seed)
            values = _as_array(self._given(self._seed, epoch, **wanted))
        if values.dtype.kind == "f":
            return self._by_weight(values, seed)
        if values.dtype.kind == "b" or values.min() < 0 or values.max() >= len(self._split):
            raise UsageError(
                f"data.sampler must give indices from 0 to {len(self._split) - 1}, or a float weight for each "
                f"sample. For epoch {epoch} it gave values from {values.min()} to {values.max()}."
            )
        if len(values) == len(self._split) and len(np.unique(values)) <= min(_MOST_WEIGHT_LEVELS, len(values) / 10):
            raise UsageError(
                f"data.sampler gave only the whole numbers {listing(np.unique(values))} for epoch {epoch}, one for "
                "each sample. If those are weights, return floats. If they are indices, return fewer."
            )
        self.gives_order = True
        return values.astype(np.int64)

    def _by_weight(self, weights: NDArray[Any], seed: int) -> Indices:
        """Evenly spaced draws, so that each sample comes its expected number of times, rounded up or down."""
        size = len(self._split)
        if len(weights) != size:
            raise UsageError(
                f"data.sampler has {len(weights):,} weights for {size:,} training samples. Give one for each; "
                "for image files, give a table with the columns path and weight."
            )
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise UsageError("data.sampler: weights must be finite and not negative, and one must be above 0.")
        candidates = permutation(derive(seed, 1), size)
        candidates = candidates[weights[candidates] > 0]
        edges = np.cumsum(weights[candidates].astype(np.float64) / weights.max())
        points = (np.arange(size) + derive(seed, 2) / 2.0**64) * edges[-1] / size
        chosen = candidates[np.searchsorted(edges[:-1], points, side="right")]
        return chosen[permutation(seed, size)] if self._shuffles else np.sort(chosen)


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = (values.double() if values.is_floating_point() else values).numpy(force=True)
    try:
        array = values if isinstance(values, np.ndarray) else np.array(list(values))
    except (TypeError, ValueError):
        array = np.array(None)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "biuf":
        raise UsageError(
            "data.sampler must be a list of weights, a file of them, or {_target_: my.function} for a function of "
            f"(seed, epoch) that gives indices or weights. It gave {values!r:.60}."
        )
    return array


def _read_weights(path: Path, split: Split) -> NDArray[Any]:
    if not path.is_file():
        raise UsageError(f"data.sampler: there is no file {path}. For a function, write {{_target_: my.function}}.")
    if path.suffix.lower() != ".npy":
        return _weights_by_name(path, split)
    try:
        return np.load(path)
    except (ValueError, EOFError):
        raise UsageError(f"data.sampler: {path} is not a plain NumPy array.") from None


def _weights_by_name(path: Path, split: Split) -> NDArray[Any]:
    """The table may list held-out files too, since the user cannot know which those are."""
    with open_table(path, ReadOptions(_has_weights, is_data=lambda _: False, encoding_key=None)) as rows:
        names, numbers = (rows.find("data.sampler", None, usual) for usual in ((*PATH_NAMES, "imageid"), _WEIGHT_NAMES))
        if names is None or numbers is None:
            raise UsageError(f"data.sampler: {path} needs the columns path and weight. It has {listing(rows.header)}.")
        column = Values(numbers, key="data.sampler", settles_the_mark="Write it without a thousands separator.")
        typed = TypedRows(rows, {"weight": column})
        if doubt := typed.bindings["weight"].warning:
            raise UsageError(f"{path}: {doubt} Write weights without a thousands separator.")
        weights: dict[str, float] = {}
        for row, values, problem, _ in typed:
            if problem or not (weight := values["weight"][0]) >= 0:
                raise UsageError(typed.describe(row, problem or BadRow("a weight is a number from 0 up.", numbers)))
            name = clean_cell(str(row.cells[names])).replace("\\", "/").removeprefix("./")
            if weights.setdefault(name, weight) != weight:
                raise UsageError(f"{rows.place(row, names)}: {name} has another weight further up. Keep one.")
    samples = [composed(split.name(index)) for index in range(len(split))]
    if absent := [name for name in samples if name not in weights]:
        raise UsageError(f"data.sampler: {path} has no weight for {listing(absent, most=3)}. Paths start in data.root.")
    return np.array([weights[name] for name in samples])


def _has_weights(header: list[str]) -> bool:
    return has_name(header, None, _WEIGHT_NAMES)
