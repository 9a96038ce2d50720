"""Per-sample values from an evaluation, as an `.npz` file that loads without pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trainkit.foundations import files


def _by_field(columns: Mapping[str, Any]) -> dict[str, Any]:
    """A column of named tuples, such as a detector's boxes, becomes one for each field."""
    split: dict[str, Any] = {}
    for key, column in columns.items():
        fields = getattr(column[0], "_fields", ()) if isinstance(column, list) and column else ()
        split |= {f"{key}/{field}": [getattr(row, field) for row in column] for field in fields} or {key: column}
    return split


def write_collection(path: Path, columns: Mapping[str, Any]) -> None:
    """A column whose samples differ in shape is stored as `key/0`, `key/1` and so on."""
    arrays: dict[str, Any] = {}
    for key, column in _by_field(columns).items():
        if not isinstance(column, list):
            arrays[key] = np.asarray(column)
            continue
        rows = [np.asarray(row) for row in column]
        rows = [row.astype(str) if row.dtype == object else row for row in rows]
        if len({row.shape for row in rows}) == 1:
            arrays[key] = np.stack(rows)
        else:
            arrays |= {f"{key}/{position}": row for position, row in enumerate(rows)}
    with files.atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)
