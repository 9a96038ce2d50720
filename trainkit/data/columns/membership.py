"""The optional columns that say where a sample belongs: its split and its group."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa

from trainkit.data.columns.base import Binding, Cells, Column, as_name
from trainkit.data.columns.class_label import is_spreadsheet_error
from trainkit.data.readers.rows import BadRow, Rows
from trainkit.data.splits import SPLIT_NAMES


@dataclass(frozen=True)
class SplitName(Column):
    given: str | None = None
    usual: Sequence[str] = ("split",)

    arrow_type = pa.string()

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        column = rows.find("data.split_column", self.given, self.usual)
        if column is None:
            return None

        def parse(cells: Cells) -> str:
            name = as_name(cells.get(column), column)
            if name.lower() not in SPLIT_NAMES:
                raise BadRow(f"{name!r} is not train, val or test. Correct it, or rename the column.", column)
            return SPLIT_NAMES[name.lower()]

        return Binding([column], parse)


@dataclass(frozen=True)
class GroupName(Column):
    given: str | None = None
    usual: Sequence[str] = ()
    verbatim: bool = False

    arrow_type = pa.string()

    def bind(self, rows: Rows, taken: Collection[str]) -> Binding | None:
        column = rows.find("data.group_column", self.given, self.usual)
        if column is None:
            return None

        def parse(cells: Cells) -> str:
            cell = cells.get(column)
            group = as_name(str(cell) if isinstance(cell, float) and cell == cell else cell, column)
            if not group:
                raise BadRow("the group is empty. Give each row one.", column)
            if is_spreadsheet_error(group) and not self.verbatim:
                raise BadRow(f"{group} is an error, not a group. Correct the cell.", column)
            return group

        return Binding([column], parse)
