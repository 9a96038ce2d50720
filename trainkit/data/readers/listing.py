"""The samples of a set of image files, in a fixed order."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainkit.data.grouping import Grouping
from trainkit.data.readers.rows import place_of
from trainkit.data.split import Indices
from trainkit.data.splits import split_numbers
from trainkit.data.table import FOLDER_NAME, PATH, SampleTable, TableFile, cells_at

_TYPES = {"image": PATH, "mask": PATH, "split": pa.string(), "label": FOLDER_NAME}


@dataclass(frozen=True)
class ListedRows:
    """Leads from samples back to the rows of the table that lists them."""

    file: TableFile
    unit: str
    numbers: Indices

    def place(self, sample: int) -> str:
        return place_of(str(self.file.path), self.unit, int(self.numbers[sample]))

    def __call__(self, samples: Indices) -> list[dict[str, Any]]:
        numbers = self.numbers[samples].tolist()
        with self.file.open() as typed:
            return [{self.unit: n, **cells} for n, cells in zip(numbers, cells_at(typed.rows, numbers), strict=True)]


@dataclass
class Listing:
    root: Path
    table: SampleTable
    """`image` has the files, of any kind. It may have `split`, `group`, and a `label`, `mask` or `targets`."""
    rows: ListedRows | None = None
    declared_classes: Sequence[str] = ()
    target_names: list[str] = field(default_factory=list)
    grouping: Grouping | None = None

    @staticmethod
    def of(root: Path, **columns: Sequence[Any]) -> "Listing":
        return Listing(root, SampleTable.of(_TYPES, **columns))

    @functools.cached_property
    def images(self) -> list[str]:
        return self.table["image"]

    @functools.cached_property
    def masks(self) -> list[str]:
        return self.table.get("mask")

    @functools.cached_property
    def splits(self) -> list[str | None]:
        return self.table["split"]

    @property
    def given(self) -> NDArray[np.int8]:
        return split_numbers(self.splits)

    def place(self, sample: int) -> str:
        return self.rows.place(sample) if self.rows else self.images[sample]

    def has_the_cells_of(self, other: "Listing") -> bool:
        """As text, in which NaN equals itself."""
        return all(
            ascii(self.table[name]) == ascii(other.table[name]) for name in ("split", "group", "label", "targets")
        )
