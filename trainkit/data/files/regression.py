"""`data=regression`: images, and a table with numbers for each."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from trainkit.data.bundle import Data
from trainkit.data.files import number_cells
from trainkit.data.files.image_rows import ImageRows, read_image_table
from trainkit.data.files.labelled import LabelledSource, classes_of
from trainkit.data.files.listing import Listing
from trainkit.data.files.scanning import existing_folder
from trainkit.data.files.source import FileSource, undivided
from trainkit.data.files.table import Table
from trainkit.data.image.store import Store
from trainkit.data.preprocessing import Preprocessing
from trainkit.data.split import Indices
from trainkit.foundations import terminal
from trainkit.foundations.arguments import Range
from trainkit.foundations.errors import UsageError, listing

_WITH_A_UNIT = re.compile(r"[-+]?[^\w\s#]? ?\d[\d., ]*\D{0,6}")
_NUMBERING = re.compile(
    r"(.*[ _-])?(id|n[or]\.?)|(?-i:.*[a-z](ID|Id|No|Nr))|index|row|#|fold|unnamed: \d+", re.IGNORECASE
)
_DATE = re.compile(r"\d\d?\.\d\d?\.(\d\d|\d{4})")


@dataclass(kw_only=True)
class Regression(LabelledSource, FileSource):
    """Images listed in a table with one or several numbers each. An empty cell is a missing target.

    Args:
        root: The folder that the table's paths start from; or the table itself, if they start from its folder.
        labels: The table: a path from here, or from `root`. By default, labels.csv or the only table in `root`.
        targets: The columns to predict. By default, all that hold numbers.
        decimal: `comma` or `point`, for a table in which 1,234 or 1.234 could mean either.
        path_column: By default, the one with a title such as path, file or image.
        split_column: Holds train, val or test. By default, `split` if there is one.
        group_column: Images of one group stay in one split. By default, `group` if there is one.
        encoding: Of the table, such as cp1251, where it is neither Unicode nor Windows-1252.
        crop_fraction: Evaluation crops this share of the shorter side from the centre.
            By default, the whole image is stretched to the input's size.
        flip: Mirror half of the training images. Like cropping, it is off, as it may change the target.
    """

    root: str
    labels: str | None = None
    targets: str | int | Sequence[str | int] | None = None
    decimal: Literal["comma", "point"] | None = None
    path_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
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
        root, path = self._root_and_table()
        table = read_image_table(path, self.path_column, self.encoding)
        rows = ImageRows(table, root, self.path_column, self.split_column, self.group_column, self.verbatim_labels)
        columns = self._target_columns(table, rows)
        values: dict[str, tuple[int, tuple[str, ...]]] = {}
        for (line, cells), numbers in zip(
            table.rows, number_cells.read_numbers(table, columns, self.decimal), strict=True
        ):
            if not all(map(math.isnan, numbers)):
                image, cells_read = rows.add(line, cells), tuple(map(repr, numbers))
                earlier, known = values.setdefault(image, (line, cells_read))
                if known != cells_read:
                    raise table.error(line, rows.path, f"{image} has other numbers in row {earlier}. Keep one row.")
        if not values:
            raise UsageError(f"{path} has no number in {listing(table.titles[column] for column in columns)}.")
        if passed_over := len(table.rows) - len(values):
            terminal.say(f"Passed over: {passed_over:,} row(s) that are repeated or have no number.")
        found = rows.listing({image: numbers for image, (_, numbers) in values.items()})
        found.target_names = [table.titles[column] or f"value_{place}" for place, column in enumerate(columns, 1)]
        return found

    def assemble(self, found: Listing, store: Store, readable: Indices) -> Data:
        images = undivided(found, store, readable, classes_of([], np.zeros(len(found.images), np.int64)))
        data = self.labelled_data(store, images, [], np.array(found.labels, np.float32))
        names = (self.known and self.known.target_names) or found.target_names
        return dataclasses.replace(data, info=dataclasses.replace(data.info, multi_label=False, target_names=names))

    def _root_and_table(self) -> tuple[Path, Path]:
        given = Path(self.root).expanduser().absolute()
        if given.is_file():
            if self.labels:
                raise UsageError(
                    "data.root is a table, and data.labels names another. Make data.root the images' folder."
                )
            return given.parent, given
        root = existing_folder(self.root, "data.root")
        path = root / Path(self.labels or "labels.csv").expanduser()
        if path.is_file():
            return root, path
        if self.labels:
            raise UsageError(f"data.labels: there is no file {path}.")
        tables = sorted(one for one in root.glob("[!.]*") if one.suffix.lower() in (".csv", ".tsv", ".xlsx"))
        tables = [one for one in tables if one.suffix.lower() != ".xlsx"] or tables
        if len(tables) != 1:
            found = f"the tables {listing(one.name for one in tables)}" if tables else "no table such as labels.csv"
            raise UsageError(f"data.root: {root} has {found}. Name the one with the numbers as data.labels.")
        return root, tables[0]

    def _target_columns(self, table: Table, rows: ImageRows) -> list[int]:
        trained_on = self.known.target_names if self.known else None
        if self.targets is not None:
            columns = _columns_titled(table, [self.targets] if isinstance(self.targets, str | int) else self.targets)
        elif not any(table.titles):
            columns = [column for column in range(len(table.titles)) if column not in rows.columns]
        else:
            columns = _columns_titled(table, trained_on or _titles_of_numbers(table, rows))
        if trained_on and len(columns) != len(trained_on):
            raise UsageError(f"The model predicts {listing(trained_on)}. Name a column for each in data.targets.")
        return columns


def _columns_titled(table: Table, titles: Sequence[str | int]) -> list[int]:
    columns = [table.column("data.targets", str(title)) or 0 for title in titles]
    if not columns or len(set(columns)) < len(columns):
        raise UsageError("data.targets must name at least one column, and none twice.")
    return columns


def _titles_of_numbers(table: Table, rows: ImageRows) -> list[str]:
    others = {column: title for column, title in enumerate(table.titles) if title and column not in rows.columns}
    used = [
        title for column, title in others.items() if not _NUMBERING.fullmatch(title) and _holds_numbers(table, column)
    ]
    if not used:
        raise UsageError(
            f"{table.path} has no column of plain numbers. Set data.targets, or for classes use data=manifest."
        )
    idle = [title for title in others.values() if title not in used]
    terminal.say(
        f"Targets: {listing(used)}{f'; not used: {listing(idle)}' if idle else ''}. data.targets chooses others."
    )
    return used


def _holds_numbers(table: Table, column: int) -> bool:
    """Most of its cells, so that faulty ones and those with units are named, and do not make the column vanish."""
    filled = [cells[column] for _, cells in table.rows if not number_cells.is_missing(cells[column])]
    if all(map(_DATE.fullmatch, filled)):
        return False
    return 2 * sum(bool(number_cells.readings(cell) or _WITH_A_UNIT.fullmatch(cell)) for cell in filled) > len(filled)
