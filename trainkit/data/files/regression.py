"""`data=regression`: images, and a table with numbers for each."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.columns.values import Values
from trainkit.data.files.image_table import ImageTable, listed
from trainkit.data.files.labelled import LabelledSource
from trainkit.data.files.source import FileSource
from trainkit.data.image.store import Store
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.readers.listing import Listing
from trainkit.data.readers.rows import BadRow
from trainkit.data.split import Indices
from trainkit.data.table import refuse
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Range
from trainkit.foundations.errors import UsageError, listing


@dataclass(kw_only=True)
class Regression(ImageTable, LabelledSource, FileSource):
    """Images listed in a table with one or several numbers each. An empty cell is a missing target.

    Args:
        targets: The columns to predict. By default, all that hold numbers, except identifiers such as id or fold.
        decimal: `comma` or `point`, for a table in which 1,234 or 1.234 could mean either.
        crop_fraction: Evaluation crops this share of the shorter side from the centre. By default, the whole image is
            stretched to the input's size.
        flip: Mirror half of the training images. It is off by default, because it may change the target.
    """

    root: str = field()  # without the default that it would inherit
    targets: str | int | Sequence[str | int] | None = None
    decimal: Literal["comma", "point"] | None = None
    flip: bool = False
    crop_area: Range = (1.0, 1.0)
    crop_aspect: Range = (0.01, 100.0)

    def preprocessing(self) -> Preprocessing:
        framed = super().preprocessing()
        if self.crop_fraction or (self.trained and self.trained.resize):
            return framed
        return dataclasses.replace(framed, resize=None, crop_mode="center")

    def list_files(self) -> Listing:
        if self.classes:
            raise UsageError("data.classes has no meaning for numbers. Name their columns with data.targets.")
        root, path = self.root_and_table()
        earlier = self.saved_info or self.continued
        trained_on = earlier.target_names if earlier else None
        values = Values(self.targets, self.decimal, trained_on)
        file = self.table_file(path, root, self.verbatim_labels, self.group_by != "none", targets=values)
        with file.open() as typed:
            columns = typed.use.used["targets"]
            if trained_on and len(columns) != len(trained_on):
                raise UsageError(f"The model predicts {listing(trained_on)}. Name a column for each in data.targets.")
            table = typed.table(refuse)
        with_numbers = table.take(np.flatnonzero(~np.isnan(table["targets"]).all(1)))
        if not len(with_numbers):
            raise UsageError(f"{path} has no number in {listing(columns)}.")
        if len(with_numbers) < len(table):
            terminal.say(f"Passed over: {len(table) - len(with_numbers):,} row(s) that have no number.")
        found = listed(file, typed, with_numbers, root, "targets", _same_numbers)
        found.target_names = columns if typed.rows.has_header else [f"value_{n + 1}" for n in range(len(columns))]
        return found

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        targets = np.array(found.table["targets"], np.float32)
        data = self.labelled_data(store, self.undivided(found, store, readable, None), [], targets)
        names = (self.saved_info and self.saved_info.target_names) or found.target_names
        return dataclasses.replace(data, info=dataclasses.replace(data.info, multi_label=False, target_names=names))


def _same_numbers(one: list[float], other: list[float]) -> list[float]:
    if not np.array_equal(one, other, equal_nan=True):
        raise BadRow("has other numbers in {earlier}. Keep one row.")
    return one
