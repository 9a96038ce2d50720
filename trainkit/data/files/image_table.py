"""Images that a table lists, with a path and perhaps a split and a group in each row."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainkit.data import label_checks
from trainkit.data.columns.base import Column
from trainkit.data.columns.image import Image
from trainkit.data.columns.membership import GroupName, Identifier, SplitName
from trainkit.data.grouping import Grouping
from trainkit.data.readers.formats import DELIMITED, JSON, WORKBOOKS
from trainkit.data.readers.listing import ListedRows, Listing
from trainkit.data.readers.rows import BadRow, ReadOptions, place_of
from trainkit.data.readers.scanning import existing_folder
from trainkit.data.table import SampleTable, TableFile, TypedRows
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing


@dataclass(kw_only=True)
class ImageTable:
    """
    Args:
        root: The folder that the table's paths start from. It may also be the table itself, if they start from its
            folder.
        labels: The label table, as a path from the working directory or from `root`. By default, labels.csv or the only
            table in `root`.
        path_column: The column with the file paths. By default, one with a name such as path, file or image.
        split_column: The column that says train, val or test. By default, `split` if there is one.
        group_column: The column whose equal values keep samples in one split. By default `group`; see also `group_by`.
        encoding: The encoding of the table, such as cp1252, if it is not Unicode.
        sheet: The sheet to read, if a workbook has several with data.
    """

    root: str | None = None
    labels: str | None = None
    path_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None

    file_type = Image

    def root_and_table(self) -> tuple[Path, Path]:
        given = Path(self.root or ".").expanduser().absolute()
        if given.is_file():
            if self.labels:
                raise UsageError(
                    "data.root is a table, and data.labels names another. Make data.root the images' folder."
                )
            return given.parent, given
        root = existing_folder(str(given), "data.root")
        path = root / Path(self.labels or "labels.csv").expanduser()
        if self.labels and not path.is_file():
            raise UsageError(f"data.labels: there is no file {path}.")
        path = path if path.is_file() else _only_table(root)
        return root if self.root else path.parent, path

    def table_file(self, path: Path, root: Path, verbatim: bool, guesses_groups: bool, **targets: Column) -> TableFile:
        schema: dict[str, Column] = {
            self.file_type.noun: self.file_type(root, self.path_column),
            "split": SplitName(self.split_column, ("split", "set", "subset")),
            "group": GroupName(self.group_column, ("group", "groupid"), verbatim),
        }
        schema |= targets | ({"identifier": Identifier()} if guesses_groups and not self.group_column else {})
        sheet = None if self.sheet is None else str(self.sheet)
        return TableFile(path, schema, ReadOptions(encoding=self.encoding, sheet=sheet))


def listed(
    file: TableFile, typed: TypedRows, table: SampleTable, root: Path, target: str, merge: Callable[[Any, Any], Any]
) -> Listing:
    """A row for each image, by name, since the order of the rows must not matter.

    `merge` joins the `target`s of two rows of one image. It raises a `BadRow` that may name the `{earlier}` row.
    """
    terminal.say(str(typed.use))
    noun = next(iter(file.schema))
    table = SampleTable(table.arrow.rename_columns({noun: "image"}))
    for warning in filter(None, (binding.warning for binding in typed.bindings.values())):
        terminal.warn(warning)
    unit, numbers, splits, groups, targets = (
        typed.rows.unit,
        *(table[name] for name in ("row", "split", "group", target)),
    )

    def refuse(row: int, column: str, problem: str) -> UsageError:
        return UsageError(
            f"{place_of(str(file.path), unit, numbers[row])}, column {typed.use.used[column][0]}: {problem}"
        )

    firsts: dict[str, int] = {}
    of_groups: dict[str, int] = {}
    for row, image in enumerate(table["image"]):
        first, of_group = firsts.setdefault(image, row), of_groups.setdefault(groups[row], row)
        earlier = f"{unit} {numbers[first]}"
        if (splits[first], groups[first]) != (splits[row], groups[row]):
            raise refuse(row, noun, f"{image} is in {earlier} too, in another split or group.")
        if groups[row] and splits[of_group] != splits[row]:
            there = f"{splits[of_group]} in {unit} {numbers[of_group]}"
            raise refuse(
                row, "group", f"the group {groups[row]!r} is in {splits[row]} here and in {there}. Keep it in one."
            )
        try:
            targets[first] = targets[row] if first == row else merge(targets[first], targets[row])
        except BadRow as problem:
            raise refuse(row, target, f"{image} {str(problem).replace('{earlier}', earlier)}") from None
    if len(firsts) < len(table):
        terminal.say(f"{len(table) - len(firsts):,} row(s) repeat a file, and are joined with its first.")
    place = table.arrow.column_names.index(target)
    merged = SampleTable(table.arrow.set_column(place, target, pa.array(targets, table.arrow[target].type)))
    merged = merged.take([firsts[image] for image in sorted(firsts)])
    found = Listing(root, merged, ListedRows(file, unit, np.array(merged["row"], np.int64)))
    if column := next((name for name in ("group", "identifier") if name in merged), None):
        found.grouping = Grouping(typed.use.used[column][0], merged[column], is_guess=column == "identifier")
    return found


def check_groups(found: Listing) -> None:
    """A group in two spellings would be on both sides of the split."""
    if "group" in found.table:
        firsts = {group: row for row, group in reversed(list(enumerate(found.table["group"])))}
        label_checks.check_names({group: found.place(row) for group, row in reversed(firsts.items())}, "group")


def tables_in(root: Path) -> list[Path]:
    """A workbook beside a CSV file is most likely the same table."""
    files = sorted(root.glob("[!.~]*"))
    kinds = DELIMITED, WORKBOOKS, (".parquet", *JSON)
    return next(filter(None, ([one for one in files if one.suffix.lower() in kind] for kind in kinds)), [])


def _only_table(root: Path) -> Path:
    tables = tables_in(root)
    if len(tables) != 1:
        found = f"the tables {listing(one.name for one in tables)}" if tables else "no table such as labels.csv"
        raise UsageError(f"data.root: {root} has {found}. Name the one with the labels as data.labels.")
    return tables[0]
