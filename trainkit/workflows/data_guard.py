"""Keeps a command's results from replacing the data that a model was trained or evaluated on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainkit.foundations.errors import UsageError
from trainkit.foundations.keys import Role, keys_with
from trainkit.foundations.sections import flatten

_FIND_NO_TABLES = ("folder", "masks", "manifest")
"""Other sources look through `data.root` for their tables, so any file there may be one."""


def refuse_to_replace_data(config: Mapping[str, Any], output: Path, flag: str) -> None:
    if not output.is_file():
        return
    values = flatten(config)
    paths = {key: values[key] for key in keys_with(Role.PATH) if isinstance(values.get(key), str)}
    root = Path(paths.get("data.root", "."))
    for key, stored in paths.items():
        path = root / stored  # a table may be named from the root
        if path.is_file() and path.samefile(output):
            raise UsageError(f"{flag}: {output} is the {key} that the model was trained on. Name another file.")
    finds_tables = "data.root" in paths and values.get("data._target_") not in _FIND_NO_TABLES
    if finds_tables and output.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{flag}: {output} lies in data.root, and may be the model's data. Name another file.")
