"""Files that a table lists with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainkit.data.columns.class_label import ClassLabel, is_flags
from trainkit.data.files.image_table import ImageTable, check_groups, listed
from trainkit.data.info import DataInfo
from trainkit.data.readers.listing import Listing
from trainkit.data.readers.rows import BadRow
from trainkit.data.table import refuse
from trainkit.foundations.errors import listing


@dataclass(kw_only=True)
class LabelTable(ImageTable):
    """
    Args:
        label_column: The column with the labels. By default, one with a name such as label or class. A list names a 0/1
            column for each label.
        multi_label: Whether a file may have several labels, in one cell or on several rows.
        label_separator: What separates the labels in a cell. By default, any of `;`, `|` and `,`.
        verbatim_labels: Take labels as they are written, even if they look like misspellings, missing values or split
            names.
    """

    label_column: str | int | Sequence[str | int] | None = None
    multi_label: bool | None = None
    label_separator: str | None = None
    verbatim_labels: bool = False
    continued: DataInfo | None = None

    def label_type(self) -> ClassLabel:
        return ClassLabel(
            self.label_column, self.multi_label, self.label_separator, self.verbatim_labels, takes_the_only_other=True
        )

    def list_table(self, guesses_groups: bool) -> Listing:
        root, path = self.root_and_table()
        file = self.table_file(path, root, self.verbatim_labels, guesses_groups, label=self.label_type())
        with file.open() as typed:
            found = listed(file, typed, typed.table(refuse), root, "label", self._merged)
        found.declared_classes = typed.rows.class_names.get(typed.use.used["label"][0], ())
        if not (self.verbatim_labels or self.continued):
            check_groups(found)
        return found

    def _merged(self, one: list[str], other: list[str]) -> list[str]:
        if one == other:
            return one
        if not self.label_type().multi_label or any(
            len(label) > 2 and is_flags(tuple(label)) for label in (one, other)
        ):
            raise BadRow(f"is {listing(one)} in {{earlier}}. Correct one, or set data.multi_label=true.")
        return sorted({*one, *other})
