import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainkit.data.inputs import forms
from trainkit.data.inputs.base import Example, Input, Item, named_tensors
from trainkit.data.inputs.forms import Form
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.nested import map_tensors
from trainkit.foundations.paths import local_path


class Tensors(Input):
    """Ready inputs, as in training: a batch from Python, or the rows of `.npy` and `.npz` files.

    Args:
        form: The nesting, types and shapes of the first training batches.
    """

    usage = "ARRAYS.npy"

    def __init__(self, form: Form | None = None) -> None:
        self.form = form

    @staticmethod
    def of_shape(shape: Sequence[int]) -> "Tensors":
        return Tensors({"tensor": {"dtype": "float32", "shape": list(shape)}})

    def find(self, typed: Sequence[str], skip: Path) -> Sequence[str]:
        for name in typed:
            _check_name(local_path(name))
        return typed

    def read(self, sources: Sequence[Any]) -> Iterator[Item]:
        for source in sources:
            _check_name(source)
            try:
                arrays = _load(local_path(source))
            except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
                yield Item(str(source), problem=getattr(error, "strerror", None) or "it does not hold plain arrays")
                continue
            yield from self._rows(str(source), arrays)

    def example(self) -> Example:
        if self.form is None or not forms.tensor_forms(self.form):
            raise UsageError(
                "The form of this model's input was not stored. Resume the run for one more step, which stores it. "
                "For an input of floats, `export` also takes a sample's shape, as in --input-shape 3,224,224."
            )
        generator = torch.Generator().manual_seed(0)
        batch = forms.made_up(self.form, 2, generator)
        free_axes = {
            name: {axis: "length" if axis == 1 else f"size_{axis}" for axis in forms.open_axes(described)}
            for name, described in zip(named_tensors(batch, "input"), forms.tensor_forms(self.form), strict=True)
        }
        others = [forms.made_up(self.form, 1, generator), forms.made_up(self.form, 3, generator, shortened_by=1)]
        return Example(batch, free_axes, others)

    def is_batch(self, given: Any) -> bool:
        first = given[0] if isinstance(given, list | tuple) and given else given
        return not isinstance(first, str | os.PathLike)

    def picked_from(self, batch: Any) -> Any:
        return forms.picked_from(self.form, batch) if self.form else None

    def _rows(self, source: str, arrays: Mapping[str, Any]) -> Iterator[Item]:
        template = self.example().batch
        wanted = named_tensors(template, "input")
        if len(wanted) == len(arrays) == 1:
            arrays = dict(zip(wanted, arrays.values(), strict=True))
        if problem := self._mismatch(arrays, wanted):
            yield Item(source, problem=problem)
            return
        for (name, like), described in zip(wanted.items(), forms.tensor_forms(self.form or {}), strict=True):
            if arrays[name].shape[1:] != like.shape[1:] and not described.get("varying_axes"):
                terminal.warn(
                    f"{source}: {name} has {arrays[name].shape[1]} columns, and in training had {like.shape[1]}."
                )
        for row in range(len(arrays[next(iter(wanted))])):
            values = (torch.tensor(np.array(arrays[name][row]), dtype=like.dtype) for name, like in wanted.items())
            yield Item(source, map_tensors(template, lambda _, values=values: next(values)), row)  # type: ignore[misc]

    def _mismatch(self, arrays: Mapping[str, Any], wanted: Mapping[str, torch.Tensor]) -> str | None:
        if missing := [name for name in wanted if name not in arrays]:
            return f"it lacks the array(s) {listing(missing)}"
        free_axes = self.example().free_axes
        for name, like in wanted.items():
            array = arrays[name]
            fixed = [axis for axis in range(1, like.ndim) if axis not in free_axes[name]]
            if array.ndim != like.ndim or any(array.shape[axis] != like.shape[axis] for axis in fixed):
                expected = "×".join(map(str, ["N", *like.shape[1:]]))
                return f"{name} has the shape {array.shape}, and the model takes {expected}"
            if array.dtype.kind not in ("biuf" if like.is_floating_point() else "biu"):
                return f"{name} holds {array.dtype}, and the model takes {str(like.dtype).removeprefix('torch.')}"
        return "its arrays differ in length" if len({len(arrays[name]) for name in wanted}) > 1 else None


def _check_name(source: Any) -> None:
    if not str(source).lower().endswith((".npy", ".npz")):
        raise UsageError(
            f"This model has no stored image preprocessing, so it cannot read {source}. "
            "It takes ready inputs: .npy or .npz files, or in Python a batch for trainkit.load(RUN)."
        )


def _load(path: Path) -> Mapping[str, Any]:
    if path.suffix.lower() == ".npy":
        return {"input": np.load(path, mmap_mode="r")}
    with np.load(path) as archive:
        return dict(archive)
