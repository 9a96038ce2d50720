"""The user's own columns beside the results of `eval --save` and `audit`."""

from collections.abc import Sequence

from trainkit.data.spelling import simplified
from trainkit.foundations.row_files import Row


def with_cells(rows: Sequence[Row], cells: Sequence[Row]) -> list[Row]:
    """Results keep their names. A column that has one of those gets `data_` in front, unless it only repeats it."""
    results = {name for row in rows for name in row}
    columns = dict.fromkeys(name for own in cells for name in own)
    taken = set(map(simplified, results))  # `data.exclude` finds its columns in any spelling
    names: dict[str, str] = {}
    for column in columns:
        if column in results and all(row.get(column) == own.get(column) for row, own in zip(rows, cells, strict=True)):
            continue
        name = column
        while simplified(name) in taken or (name != column and name in columns):
            name = f"data_{name}"
        names[column] = name
    return [
        {**row, **{name: own.get(column) for column, name in names.items()}}
        for row, own in zip(rows, cells, strict=True)
    ]
