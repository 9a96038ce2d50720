from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from trainkit.data.inputs.base import Item, Prepared
from trainkit.foundations import output_files, row_files
from trainkit.foundations.heads import features_of
from trainkit.outputs.base import Output
from trainkit.outputs.destination import Destination, Write


class Embeddings(Output):
    """For `predict --embeddings`: what goes into the model's head, as arrays in one file."""

    usage = "embeddings.npz"
    options: Sequence[str] = ("embeddings",)

    def run(self, model: Any, task: Any, batch: Any) -> Tensor:
        return features_of(model, batch)

    def decode(self, raw: Tensor, prepared: Prepared) -> Any:
        return raw.float().cpu().numpy().copy()  # a view would keep all of the model's last activations alive

    @contextmanager
    def writer(self, destination: Destination) -> Iterator[Write]:
        row_files.check_destination(destination.path, "--output", (".npz",))
        columns: dict[str, list[Any]] = {"embeddings": [], "paths": [], "rows": []}

        def write(item: Item, features: Any) -> None:
            for column, value in zip(columns.values(), (features, item.source, item.row), strict=True):
                column.append(-1 if value is None else value)

        yield write
        if max(columns["rows"], default=-1) < 0:
            del columns["rows"]
        if columns["paths"]:
            arrays: dict[str, Any] = {name: np.array(column) for name, column in columns.items()}
            with output_files.replacing(destination.path) as temporary, temporary.open("wb") as file:
                np.savez(file, **arrays)
