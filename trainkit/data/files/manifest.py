from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.files import label_cells, label_checks
from trainkit.data.files.image_rows import ImageRows, only_column, read_image_table
from trainkit.data.files.labelled import LabelledImages
from trainkit.data.files.listing import Listing
from trainkit.data.files.scanning import composed, existing_folder
from trainkit.data.files.table import Table
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing

_MOST_ROWS = 0.9


@dataclass(kw_only=True)
class Manifest(LabelledImages):
    """Images listed with their labels in a table: CSV, TSV, or columns between spaces.

    Args:
        labels: The table: a path from here, or from `root`.
        root: The folder that the table's paths start from. By default, the table's own.
        path_column: By default, the one with a title such as path, file or image.
        label_column: By default, label, class or the like. A list names one 0/1 column for each label.
        split_column: Holds train, val or test. By default, `split` if there is one.
        group_column: Images of one group stay in one split. By default, `group` if there is one.
        multi_label: Whether an image may have several labels, in one cell or on several rows.
        label_separator: Between the labels in a cell. By default, any of `;`, `|` and `,`.
        encoding: Of the table, such as cp1251, where it is neither Unicode nor Windows-1252.
    """

    labels: str = "labels.csv"
    root: str | None = None
    path_column: str | None = None
    label_column: str | int | Sequence[str | int] | None = None
    split_column: str | None = None
    group_column: str | None = None
    multi_label: bool | None = None
    label_separator: str | None = None
    encoding: str | None = None

    def list_files(self) -> Listing:
        root = existing_folder(self.root, "data.root") if self.root else None
        path = (root or Path.cwd()) / Path(self.labels).expanduser()
        if not path.is_file():
            raise UsageError(f"data.labels: there is no file {path}.")
        table = read_image_table(path, self.path_column, self.encoding)
        reader = _Rows(self, table, root or path.parent)
        for line, cells in table.rows:
            reader.add(line, cells)
        found = reader.listing()
        if not self.verbatim_labels:
            if not self.label_separator and not reader.has_lists:
                self._separate_tags(found, path)
            label_checks.check_names(dict(zip(found.groups, found.images, strict=False)), "group")
        return found

    def _separate_tags(self, found: Listing, path: Path) -> None:
        """Spaces may part tags, or be part of a name."""
        stated = {str(name) for name in (self.known and self.known.classes) or self.classes or ()}
        names = {name for labels in found.labels for name in labels}
        phrases = sorted(name for name in names - stated if " " in name)
        words = [word for name in names for word in name.split()]
        if found.multi_label and phrases and all(len(labels) < 2 for labels in found.labels):
            if set(phrases) <= set(label_checks.joined_tags(names | stated, " ")):
                terminal.say(f"Labels such as {phrases[0]!r} are split at their spaces.")
                found.labels = [tuple(sorted(set(" ".join(labels).split()))) for labels in found.labels]
            elif len(set(words)) < len(words):
                raise UsageError(
                    f"{path}: is {phrases[0]!r} one label or several? For several, set data.label_separator=' '; "
                    "for one, data.label_separator=';'."
                )
        elif self.multi_label is not False and not stated:
            _point_out_joined_tags(names, path, found.multi_label)


def _point_out_joined_tags(names: set[str], path: Path, multi_label: bool) -> None:
    for separator in " ", ",", "+", "/", "&":
        joined = label_checks.joined_tags(names, separator)
        parts = {part for name in names for part in label_checks.parts_of(name, separator)}
        if not joined and len(parts) < len(names):  # many names from a few words
            joined = sorted(name for name in names if len(label_checks.parts_of(name, separator)) > 1)
        if joined:
            if_one = "data.label_separator to what parts them" if multi_label else "data.multi_label=false"
            terminal.warn(
                f"{path}: {joined[0]!r} is taken for one class, but looks like several labels. If it is several, "
                f"set data.label_separator='{separator}'; if it is one, set {if_one}."
            )
            return


class _Rows:
    """Interprets a table's rows, and refuses those that could mean two things."""

    def __init__(self, source: Manifest, table: Table, root: Path) -> None:
        self._table = table
        self._verbatim = source.verbatim_labels
        self.has_lists = False
        self._rows = ImageRows(
            table, root, source.path_column, source.split_column, source.group_column, self._verbatim
        )
        first = table.rows[0][1]
        self._flags: list[int] = []
        if source.label_column is None or isinstance(source.label_column, str | int):
            title = None if source.label_column is None else str(source.label_column)
            others = [
                n
                for n in range(len(first))
                if n not in self._rows.columns and (table.titles[n] or (first[n] and not any(table.titles)))
            ]
            self._label = only_column(
                table,
                "data.label_column",
                table.column("data.label_column", title, label_cells.TITLES),
                others,
            )
        else:
            self._flags = [table.column("data.label_column", str(title)) or 0 for title in source.label_column]
            self._label = self._flags[0] if self._flags else only_column(table, "data.label_column", None, [])
        implied = bool(self._flags or source.label_separator)
        if implied and source.multi_label is False:
            raise UsageError("data.label_separator and a list in data.label_column need data.multi_label=true.")
        self._multi_label = True if implied else source.multi_label
        self._separator = source.label_separator
        reads_cells = self._multi_label and not self._flags and not self._verbatim
        self._flag_names = self._names_of_flags(source.classes) if reads_cells else []
        """For a table whose cells are rows of zeros and ones, the class of each place."""
        self._images: dict[str, tuple[int, set[str]]] = {}
        self._spellings: dict[str, tuple[int, str]] = {}

    def add(self, line: int, cells: list[str]) -> None:
        image, labels = self._rows.add(line, cells), self._labels(line, cells)
        earlier, known = self._images.setdefault(image, (line, labels))
        if known != labels and not self._multi_label:
            problem = f"{image} is {listing(known)} in row {earlier}. Correct one, or set data.multi_label=true."
            raise self._table.error(line, self._label, problem)
        known |= labels

    def listing(self) -> Listing:
        if (repeats := len(self._table.rows) - len(self._images)) and not self._multi_label:
            terminal.say(f"Passed over: {repeats} repeated row(s).")
        found = self._rows.listing({image: tuple(sorted(labels)) for image, (_, labels) in self._images.items()})
        found.multi_label = bool(self._multi_label)
        return found

    def _names_of_flags(self, classes: Sequence[str | float] | None) -> list[str]:
        """Only the whole column tells `[0, 1]` as flags from `[0, 1]` as two class numbers."""
        filled = [cells[self._label] for _, cells in self._table.rows if cells[self._label]]
        lengths = Counter(len(flags) for flags in map(label_cells.flags_in, filled) if flags)
        if not lengths:
            return []
        ((length, count),) = lengths.most_common(1)
        # A longer row repeats a value, which marks it as flags even where a few other rows are faulty.
        if count < len(filled) * (_MOST_ROWS if length > 2 else 1):
            return []
        if classes and len(classes) != length:
            raise UsageError(
                f"{self._table.path} has {length} zeros and ones in each row, but data.classes names {len(classes)}."
            )
        if not classes:
            terminal.say(f"Each label cell has a 0 or 1 for {length} classes. data.classes can name them, in order.")
        self.has_lists = True
        return [composed(str(name)) for name in classes or range(length)]

    def _flagged(self, line: int, cell: str) -> list[str]:
        flags = label_cells.flags_in(cell) or []
        if len(flags) != len(self._flag_names):
            problem = f"{cell} is not {len(self._flag_names)} zeros and ones, as the other rows are. Correct the cell."
            raise self._table.error(line, self._label, problem)
        return [name for name, is_set in zip(self._flag_names, flags, strict=True) if is_set]

    def _labels(self, line: int, cells: list[str]) -> set[str]:
        for column in self._flags:
            if cells[column].lower() not in label_cells.TRUTH:
                raise self._table.error(line, column, f"{cells[column]!r} is neither 0 nor 1.")
        if self._flags:
            return {self._table.titles[column] for column in self._flags if label_cells.TRUTH[cells[column].lower()]}
        labels = {" ".join(label.split()) for label in self._labels_in(line, cells[self._label])} - {""}
        if not labels and not self._multi_label:
            raise self._table.error(line, self._label, "the label is empty. Give one, or remove the row.")
        for label in labels:
            earlier, spelling = self._spellings.setdefault(label.casefold(), (line, label))
            if spelling != label and len(label) > 1:  # single letters may well be a set of characters
                problem = f"{label!r} differs only in case from {spelling!r} in row {earlier}. Spell them alike."
                raise self._table.error(line, self._label, problem)
        return labels

    def _labels_in(self, line: int, cell: str) -> list[str]:
        if self._flag_names and cell:
            return self._flagged(line, cell)
        try:
            labels, is_list = label_cells.labels_in(cell, self._multi_label, self._separator, self._verbatim)
        except label_cells.BadCell as problem:
            raise self._table.error(line, self._label, str(problem)) from None
        self.has_lists |= is_list
        return labels
