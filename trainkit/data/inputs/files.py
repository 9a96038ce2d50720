"""What inputs of files share: they are named, or found in folders, by patterns, or in a table's column."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainkit.data.columns.image import Image as ImageColumn
from trainkit.data.files.packed import PackedStrings
from trainkit.data.inputs.base import Item
from trainkit.data.inputs.tables import TableInput, row_items
from trainkit.data.readers.formats import TABLES
from trainkit.data.readers.in_memory import MemoryRows, is_table
from trainkit.data.readers.rows import MissingColumn
from trainkit.data.readers.scanning import Scanner
from trainkit.data.table import TypedRows, options_for
from trainkit.foundations.errors import UsageError
from trainkit.foundations.paths import local_path


class FileInput(TableInput):
    file_type = ImageColumn
    served_as = "bytes"
    further_endings: tuple[str, ...] = ()
    """Of files that a pattern also finds, though a folder does not."""

    def find(self, typed: Sequence[str], skip: Path) -> Any:
        scanner = Scanner(extensions=self.file_type.extensions)
        paths = PackedStrings(dict.fromkeys(path for name in typed for path in self._expand(name, scanner, skip)))
        scanner.report()
        if not len(paths):
            raise UsageError(f"There are no {self.file_type.noun}s in {', '.join(typed)}.")
        return paths

    def listed(self, sources: Sequence[Any]) -> Any:
        return PackedStrings(item.source for item in self.undecoded(sources) if not item.problem)

    def undecoded(self, sources: Iterable[Any]) -> Iterator[Item]:
        """The value of each is what to read."""
        for source in sources:
            is_path = isinstance(source, str | os.PathLike)
            if is_table(source) or (is_path and str(source).lower().endswith(TABLES)):
                yield from self._rows(local_path(source) if is_path else source)
            else:
                yield Item(str(source) if is_path else type(source).__name__, source)

    def _rows(self, table: Any) -> Iterator[Item]:
        """Paths start from a file's folder, as in training."""
        is_file = isinstance(table, Path)
        column = self.file_type(table.parent if is_file else Path())
        schema = {"image": column}

        def located(item: Item, name: bytes) -> Item:
            path = str(column.root / os.fsdecode(name))
            return replace(item, source=path, value=path, row=None)

        options = options_for(schema, self.read_options(table)) if is_file else None
        with self.opened(table, options) if options else nullcontext(MemoryRows(table)) as rows:
            try:
                if column.is_data(rows.header):  # its first file would be lost
                    raise MissingColumn("")
                typed = TypedRows(rows, schema)
            except MissingColumn:
                raise UsageError(f"{rows.name} has no column path. Give the files' column that header.") from None
            for item in row_items(typed, located):
                yield replace(item, problem=item.problem and item.problem.replace(", or data.root", ""))

    def _expand(self, typed: str, scanner: Scanner, skip: Path) -> Iterator[str]:
        """A name that matches nothing is passed on, to be listed among the unreadable."""
        local_path(typed)  # refuses a URL
        name = os.path.expanduser(typed)  # noqa: PTH111 (keeps the path as typed)
        matches = [] if Path(name).exists() else sorted(glob.glob(name, recursive=True))  # noqa: PTH207
        for match in matches or [name]:
            path = Path(match)
            if path.is_dir():
                skipped = _as_prefix(skip, inside=path)
                yield from (str(path / image) for image in scanner.images_under(path) if not image.startswith(skipped))
            elif match == name or self.file_type.is_file_name(match) or match.lower().endswith(self.further_endings):
                yield str(path)


def _as_prefix(folder: Path, inside: Path) -> tuple[str, ...]:
    """What the paths under `inside` start with if they are in `folder`."""
    folder, inside = folder.resolve(), inside.resolve()
    return (f"{folder.relative_to(inside)}/",) if inside in folder.parents else ()
