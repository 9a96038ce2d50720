"""The columns that every table of images has: a path, and perhaps a split and a group."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from trainkit.data.files import label_cells
from trainkit.data.files.listing import Listing
from trainkit.data.files.scanning import EXTENSIONS, SPLIT_NAMES, is_image_name
from trainkit.data.files.table import Table, read_table, simplified
from trainkit.foundations.errors import UsageError, listing

_PATH_TITLES = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imageid", "img")


def read_image_table(path: Path, path_column: str | None, encoding: str | None) -> Table:
    wanted = [simplified(path_column)] if path_column else _PATH_TITLES

    def names_an_image(cells: list[str]) -> bool:
        return any(map(is_image_name, cells))

    def is_header(cells: list[str]) -> bool:
        return any(simplified(cell) in wanted for cell in cells) and not names_an_image(cells)

    return read_table(path, is_header, names_an_image, encoding)


def only_column(table: Table, key: str, named: int | None, candidates: list[int]) -> int:
    if named is None and len(candidates) != 1:
        titles = listing(filter(None, table.titles), most=20) or "none, as there is no header"
        raise UsageError(f"{table.path}: set {key} to one of the columns ({titles}).")
    return candidates[0] if named is None else named


class ImageRows:
    def __init__(
        self, table: Table, root: Path, path: str | None, split: str | None, group: str | None, verbatim: bool
    ) -> None:
        """`path`, `split` and `group` are the titles that the config gives."""
        self._table = table
        self._root = root
        self._verbatim = verbatim
        self._split = table.column("data.split_column", split, ("split", "set", "subset"))
        self._group = table.column("data.group_column", group, ("group", "groupid"))
        named = table.column("data.path_column", path, _PATH_TITLES)
        of_images = [column for column, cell in enumerate(table.rows[0][1]) if is_image_name(cell)]
        self.path = only_column(table, "data.path_column", named, of_images)
        self.columns = self.path, self._split, self._group
        self._places: dict[str, tuple[int, str | None, str]] = {}
        self._group_splits: dict[str, tuple[int, str | None]] = {}

    def add(self, line: int, cells: list[str]) -> str:
        """Returns the row's image."""
        image = self._image(line, cells[self.path])
        split = self._split_of(line, cells)
        group = self._group_of(line, cells, split)
        earlier, *place = self._places.setdefault(image, (line, split, group))
        if place != [split, group]:
            raise self._table.error(line, self.path, f"{image} is in row {earlier} too, in another split or group.")
        return image

    def listing(self, labels: Mapping[str, tuple[str, ...]]) -> Listing:
        found = Listing(self._root)
        for image, (_, split, group) in sorted(self._places.items()):  # the rows' order must not matter
            found.images.append(image)
            found.labels.append(labels[image])
            found.splits.append(split)
            found.groups += [group] if group else []
        return found

    def _image(self, line: int, cell: str) -> str:
        name = os.path.normpath(cell.replace("\\", "/"))
        spellings = [name, unicodedata.normalize("NFD", name), cell]
        spellings += [] if is_image_name(name) else [name + suffix for e in EXTENSIONS for suffix in (e, e.upper())]
        for spelling in spellings if cell else ():
            if os.path.isfile(os.path.join(self._root, spelling)):  # noqa: PTH113, PTH118 (never raises)
                return spelling
        problem = f"there is no file {name[:200]!r} in {self._root}." if cell else "the path is empty."
        raise self._table.error(line, self.path, f"{problem} Correct the row, or data.root.")

    def _split_of(self, line: int, cells: list[str]) -> str | None:
        if self._split is None:
            return None
        if cells[self._split].lower() not in SPLIT_NAMES:
            raise self._table.error(line, self._split, f"{cells[self._split]!r} is not train, val or test.")
        return SPLIT_NAMES[cells[self._split].lower()]

    def _group_of(self, line: int, cells: list[str], split: str | None) -> str:
        if self._group is None:
            return ""
        group = cells[self._group]
        if not group:
            raise self._table.error(line, self._group, "the group is empty. Give each image one.")
        if label_cells.is_spreadsheet_error(group) and not self._verbatim:
            raise self._table.error(line, self._group, f"{group} is an error, not a group. Correct the cell.")
        earlier, other = self._group_splits.setdefault(group, (line, split))
        if other != split:
            problem = f"the group {group!r} is in {split} here and in {other} in row {earlier}. Keep it in one split."
            raise self._table.error(line, self._group, problem)
        return group
